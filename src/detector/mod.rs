//! The logic of every `jitsan` command but `run`. `docs/architecture.md` says how its parts fit together.

mod arch;
pub mod check;
pub mod doctor;
pub mod protocol;
pub mod report;
pub mod runtimes;
pub mod stress;
pub mod symbolize;
pub mod target;
pub mod trace;
pub mod watch;
