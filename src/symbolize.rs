//! Names the JIT code at an address of this process, for which `std::backtrace` prints `<unknown>`.
//!
//! It knows all that the JIT layer has loaded, all that has been [described](crate::describe), and every ELF image in the
//! [global registry](crate::Registry::global). `docs/describe.md` has a panic hook and a crash handler.

use std::fmt;

use crate::code_index::{self, Image};
use crate::dwarf::Position;
use crate::registry;

/// What is at an address in JIT code.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol {
    /// The functions that have been inlined there, innermost first, and then the one that holds the code.
    pub frames: Vec<Frame>,
    /// Where that last function starts.
    pub start: usize,
}

/// One function, and how far it has got. Its text is a `String`, or in a signal handler a `&str`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame<Text = String> {
    /// Its name, demangled.
    pub function: Text,
    /// The name of the JIT layer's module, or of the description. A bare image has none.
    pub module: Option<Text>,
    /// The source file, if the code has lines.
    pub file: Option<Text>,
    /// The line in that file, or 0.
    pub line: u32,
    /// The column in that line, or 0.
    pub column: u32,
}

impl<'a, Text: From<&'a str>> Frame<Text> {
    fn new(image: &'a Image, (function, position): (&'a str, Option<&'a Position>)) -> Self {
        let (line, column) = position.map_or((0, 0), |it| (it.line, it.column));
        let (module, file) = (image.module.as_deref().map(Text::from), position.map(|it| Text::from(&it.file)));
        Self { function: function.into(), module, file, line, column }
    }
}

/// As in `twice at double.c:3`, or without lines as in `twice in double.ll`.
impl<Text: fmt::Display> fmt::Display for Frame<Text> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, &self.module) {
            (Some(file), _) => write!(f, "{} at {file}:{}", self.function, self.line),
            (None, Some(module)) => write!(f, "{} in {module}", self.function),
            (None, None) => self.function.fmt(f),
        }
    }
}

/// The function, the module, the file and the line at `address`, if JIT code is there.
///
/// A return address lies just past its call, and maybe on the next line, so subtract 1 from it. The first call for a
/// module reads all its DWARF, and later ones only search.
///
/// ```
/// let image = jitsan::image::for_function("add", 0x7000_0000..0x7000_0020);
/// let registration = jitsan::Registry::global().register(image)?;
/// assert_eq!(jitsan::symbolize(0x7000_0010).unwrap().frames[0].function, "add");
/// drop(registration);
/// assert_eq!(jitsan::symbolize(0x7000_0010), None);
/// # Ok::<(), jitsan::registry::RegistryFull>(())
/// ```
pub fn symbolize(address: usize) -> Option<Symbol> {
    registry::index_global_entries();
    code_index::with_image_at(address as u64, |image| {
        let (start, frames) = image.names().frames_at(address as u64)?;
        Some(Symbol { frames: frames.map(|frame| Frame::new(image, frame)).collect(), start: start as usize })
    })
}

/// The form of [`symbolize()`] that a signal handler may call. Make it beforehand.
#[derive(Clone, Copy, Debug)]
pub struct SignalSafe(());

impl SignalSafe {
    /// Reads the names and the lines of all JIT code now, and those of later code as that is loaded.
    ///
    /// It also has libgcc index the unwind tables of later code, so that walking the stack does not allocate either.
    pub fn prepare() -> Self {
        registry::index_global_entries();
        code_index::read_eagerly();
        Self(())
    }

    /// What [`prepare`](Self::prepare) has returned, if it has been called. A signal handler may call this too.
    pub fn get() -> Option<Self> {
        code_index::is_eager().then_some(Self(()))
    }

    /// Calls `visit` with each frame at `address`, innermost first, and returns how many there were.
    ///
    /// It takes no lock and does not allocate, and may interrupt a thread that is loading or freeing code. Other threads
    /// that do so wait until it has returned, so `visit` must not load or free code itself, nor fork.
    pub fn symbolize(self, address: usize, mut visit: impl FnMut(Frame<&str>)) -> usize {
        let visit_all = |image: &Image| {
            let (_, frames) = image.names_if_read()?.frames_at(address as u64)?;
            Some(frames.map(|frame| visit(Frame::new(image, frame))).count())
        };
        code_index::with_image_at(address as u64, visit_all).unwrap_or(0)
    }
}
