//! Here the `use` line is the only mention of jitsan.

use melior_user::run_tests;

#[rustfmt::skip]
use jitsan as _;

fn main() {
    run_tests();
}
