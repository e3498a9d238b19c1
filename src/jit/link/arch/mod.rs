//! What linking needs of a CPU. Each is a folder with the same two modules.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/runtime.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/runtime.rs")]
pub mod runtime;
#[cfg_attr(target_arch = "aarch64", path = "aarch64/trampoline.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/trampoline.rs")]
pub mod trampoline;
