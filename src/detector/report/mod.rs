//! Shows verdicts to people and to programs. It decides nothing.

mod consumers;
mod event;
mod finding;
pub mod html;
mod inspection;
mod junit;
mod known;
mod merge;
mod merge_runs;
mod narrowing;
mod notes;
mod repository;
mod run;
mod sarif;
mod stack;
pub mod stress;
mod stress_text;
mod styles;
mod suppression_file;
mod terminal;
mod threads;
mod timeline;
mod words;

pub use self::finding::Finding;
pub use self::inspection::{Inspection, Listing};
pub use self::repository::Repository;
pub use self::run::Report;
pub use self::timeline::{Timeline, TimelineBuilder};
pub use self::words::{Inert, counted, file_name, signal_name, some_of};
