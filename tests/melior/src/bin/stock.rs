//! Without a `use`, the dependency is not linked.

fn main() {
    melior_user::run_tests();
}
