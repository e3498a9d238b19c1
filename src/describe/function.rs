//! One function of a description.

use std::ops::Range;

/// A function's name and addresses, and if you like its lines.
#[derive(Clone, Debug)]
#[must_use]
pub struct Function {
    pub(super) name: String,
    pub(super) code: Range<u64>,
    pub(super) files: Vec<String>,
    /// Sorted by offset.
    pub(super) lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub offset: u32,
    /// An index into the function's files.
    pub file: usize,
    pub number: u32,
}

impl Function {
    /// The function called `name`, whose machine code is at `code`. A mangled name is shown demangled.
    pub fn new(name: impl Into<String>, code: Range<u64>) -> Self {
        Self { name: name.into(), code, files: Vec::new(), lines: Vec::new() }
    }

    /// Adds lines of `file`, in any order, each as an offset into the function and a line's number.
    ///
    /// A line holds up to the next offset, and the first also for the prologue before it, which a debugger's breakpoint
    /// on the function then skips. Line 0 marks code that has none. Call it again for another file.
    pub fn lines(mut self, file: impl Into<String>, lines: impl IntoIterator<Item = (u32, u32)>) -> Self {
        self.lines.extend(lines.into_iter().map(|(offset, number)| Line { offset, file: self.files.len(), number }));
        self.lines.sort_by_key(|line| line.offset);
        self.files.push(file.into());
        self
    }

    pub(super) fn size(&self) -> u64 {
        self.code.end - self.code.start
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let Self { name, code, .. } = self;
        if [name].into_iter().chain(&self.files).any(|text| text.is_empty() || text.contains('\0')) {
            return Err(format!("the function {name:?}, or one of its files, has a name that is empty or holds a NUL"));
        }
        if code.start == 0 || code.is_empty() {
            return Err(format!("`{name}` has no code: its range is {:#x}..{:#x}", code.start, code.end));
        }
        match self.lines.last().filter(|line| u64::from(line.offset) >= self.size()) {
            Some(line) => Err(format!("`{name}` has {} bytes, and a line at offset {}", self.size(), line.offset)),
            None => Ok(()),
        }
    }
}
