//! The source lines in an image's DWARF.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{ColumnType, DwarfSections, EndianSlice, LittleEndian, UnitRef};

pub struct Row {
    pub file: Rc<str>,
    pub line: u32,
    pub column: u32,
}

/// Each row holds from its address on.
#[derive(Default)]
pub struct Lines(BTreeMap<u64, Row>);

impl Lines {
    /// It keeps what it has read up to a flaw.
    pub fn of(image: &[u8]) -> Self {
        let (mut lines, contents) = (Self::default(), |name| crate::elf::relocated(image, name).unwrap_or_default().1);
        let Ok(sections) = DwarfSections::load(|id| Ok::<_, std::convert::Infallible>(contents(id.name())));
        let dwarf = sections.borrow(|section| EndianSlice::new(section, LittleEndian));
        let mut headers = dwarf.units();
        while let Some(unit) = headers.next().ok().flatten().and_then(|header| dwarf.unit(header).ok()) {
            lines.add(unit.unit_ref(&dwarf));
        }
        lines
    }

    fn add(&mut self, unit: UnitRef<'_, EndianSlice<'_, LittleEndian>>) -> Option<()> {
        let (mut rows, mut files) = (unit.line_program.clone()?.rows(), BTreeMap::new());
        while let Some((header, row)) = rows.next_row().ok()? {
            let Some((line, file)) = row.line().zip(row.file(header)).filter(|_| !row.end_sequence()) else { continue };
            let file = files.entry(row.file_index()).or_insert_with(|| {
                let parts = file.directory(header).into_iter().chain([file.path_name()]);
                let parts = unit.comp_dir.into_iter().chain(parts.filter_map(|part| unit.attr_string(part).ok()));
                Rc::from(PathBuf::from_iter(parts.map(|part| part.to_string_lossy().into_owned())).to_string_lossy())
            });
            let column = if let ColumnType::Column(column) = row.column() { column.get() as u32 } else { 0 };
            self.0.insert(row.address(), Row { file: Rc::clone(file), line: line.get() as u32, column });
        }
        Some(())
    }

    /// perf ends the lines at the last row, so that one is repeated at the end of the code.
    pub fn within(&self, code: &Range<u64>) -> impl Iterator<Item = (u64, &Row)> {
        let rows = self.0.range(code.clone()).map(|(&address, row)| (address, row));
        let end = rows.clone().next_back().map(|(_, row)| (code.end, row));
        rows.chain(end)
    }
}
