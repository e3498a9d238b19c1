//! Stacks: the files behind them, unwinding, names and lines.

mod binary;
mod code;
mod debug_file;
mod debuginfod;
mod frame_flow;
mod frame_rules;
mod frame_state;
mod linkage;
mod mapped;
mod names;
mod truncation;
mod unwind;

pub use self::binary::{Binaries, Binary, Symbol};
pub use self::debug_file::Debugger;
pub use self::frame_flow::{CallState, FrameFlow, Proof};
pub use self::frame_rules::{FrameRules, Row, Saved};
pub use self::frame_state::Value;
pub use self::names::{Symbolizer, locations};
pub use self::unwind::{ResumePoint, Unwinder, Walk};
