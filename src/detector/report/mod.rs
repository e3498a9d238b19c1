//! Shows verdicts to people and to programs. It decides nothing.

mod event;
mod finding;
pub mod html;
mod junit;
mod known;
mod merge;
mod notes;
mod run;
mod seen;
mod stack;
pub mod stress;
mod stress_text;
mod terminal;
mod timeline;
mod words;

pub use self::finding::Finding;
pub use self::run::Report;
pub use self::seen::{Interface, Seen};
pub use self::timeline::{Timeline, TimelineBuilder};
pub use self::words::{Inert, counted, file_name, signal_name};
