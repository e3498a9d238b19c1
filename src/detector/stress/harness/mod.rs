//! The harnesses. Nothing outside this folder asks which one it has.

mod capture;
mod catch2;
mod ctest;
mod doctest;
mod gtest;
mod interface;
mod json_events;
mod libtest;
mod listed;
mod python;
pub(super) mod tool;
mod whole;
mod xml;
mod xml_events;

use memchr::memmem;

pub use self::capture::capture;
pub use self::interface::{
    Abilities, Driver, Expansion, Harness, Inquiry, Launcher, Listing, Member, Order, Prepare, Reader, Request,
};

/// In the order in which they are tried on a command.
pub const HARNESSES: &[&dyn Harness] = &[
    &libtest::Libtest,
    &libtest::Nextest,
    &gtest::GoogleTest,
    &doctest::Doctest,
    &catch2::Catch2,
    &ctest::Ctest,
    &python::Pytest,
    &python::Unittest,
    UNKNOWN,
];

/// It serves any command that no other harness knows.
pub const UNKNOWN: &dyn Harness = &whole::WholeCommand;

/// It serves any command for which the user says how to list the tests.
pub const LISTED: &dyn Harness = &listed::Listed;

pub fn harness_named(name: &str) -> Option<&'static dyn Harness> {
    let mut all = HARNESSES.iter().copied().chain([LISTED]);
    all.find(|harness| harness.name() == name || harness.aliases().contains(&name))
}

/// Whether a program has some text. Stripping leaves the names of the settings that a harness reads.
///
/// The text is given with spaces in it, which are dropped, so that a program with this very code in it does not match.
fn has_text(program: &[u8], spaced: &str) -> bool {
    memmem::find(program, std::hint::black_box(spaced).replace(' ', "").as_bytes()).is_some()
}
