//! The line table.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{ColumnType, LineProgramHeader};

use super::{Bytes, Ranges, Unit};

/// A place in the source. A column of 0 means the whole line.
pub struct Position {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

pub type Lines = Ranges<Position>;

impl Lines {
    pub fn of<'a>(units: &'a [Unit<'a>]) -> Self {
        let mut lines = Vec::new();
        for &unit in units {
            add_lines(unit, &mut lines);
        }
        Self::from_iter(lines)
    }
}

fn add_lines(unit: Unit<'_>, lines: &mut Vec<(Range<u64>, Position)>) -> Option<()> {
    let (mut rows, mut files, mut previous) = (unit.line_program.clone()?.rows(), Files::new(unit), None);
    while let Some((header, row)) = rows.next_row().ok()? {
        if let Some((start, position)) = previous.take() {
            lines.push((start..row.address(), position));
        }
        if !row.end_sequence() {
            let column = if let ColumnType::Column(column) = row.column() { column.get() } else { 0 };
            let position = files.position(header, row.file_index(), row.line().map_or(0, NonZeroU64::get), column);
            previous = position.map(|position| (row.address(), position));
        }
    }
    Some(())
}

/// The paths of a unit's files, each of which is put together once.
pub(super) struct Files<'a> {
    unit: Unit<'a>,
    paths: HashMap<u64, Arc<str>>,
}

impl<'a> Files<'a> {
    pub fn new(unit: Unit<'a>) -> Self {
        Self { unit, paths: HashMap::new() }
    }

    /// Line 0 is DWARF's way to say that code has no position.
    pub fn position(
        &mut self,
        header: &LineProgramHeader<Bytes<'a>>,
        index: u64,
        line: u64,
        column: u64,
    ) -> Option<Position> {
        let (unit, file) = (self.unit, header.file(index).filter(|_| line != 0)?);
        let path = self.paths.entry(index).or_insert_with(|| {
            let parts =
                file.directory(header).filter(|_| file.directory_index() != 0).into_iter().chain([file.path_name()]);
            let parts = unit.comp_dir.into_iter().chain(parts.filter_map(|part| unit.attr_string(part).ok()));
            Arc::from(PathBuf::from_iter(parts.map(|part| part.to_string_lossy().into_owned())).to_string_lossy())
        });
        Some(Position { file: Arc::clone(path), line: line as u32, column: column as u32 })
    }
}
