//! The kernel's interface for tracing, and what it takes to use it without the program noticing.

pub mod freeze;
pub mod launch;
pub mod refusal;
pub mod remote_syscall;
pub mod restart;
pub mod signals;
pub mod stops;
pub mod sys;
pub mod syscalls;
mod thread_id;
pub mod transfer;

pub use self::thread_id::ThreadId;
