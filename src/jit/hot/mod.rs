//! Finds out which unoptimised code is hot, and has that compiled again.

pub mod background;
mod heat;

pub use self::heat::{ENTRY, Heat, SITE_SIZE, Shape, Tiering};
