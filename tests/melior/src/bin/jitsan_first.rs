//! The order of the imports decides the order of the archives in the link.

use jitsan as _;
use melior_user::run_tests;

fn main() {
    run_tests();
    assert_eq!(jitsan::mlir::engines_created(), 5);
}
