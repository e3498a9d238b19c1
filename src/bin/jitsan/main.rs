//! The `jitsan` command.

fn main() {}
