//! Writes the DWARF for functions that have lines.

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Range, RangeList, Sections,
};
use gimli::{Encoding, Format, LittleEndian, constants};

use super::function::{Function, Line};
use crate::elf::demangle;

const ENCODING: Encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };

/// The name and the contents of each section. Its addresses are absolute, so it needs no relocations.
pub fn sections(functions: &[Function]) -> gimli::write::Result<Vec<(&'static str, Vec<u8>)>> {
    let functions = Vec::from_iter(functions.iter().filter(|function| !function.lines.is_empty()));
    let Some(main_file) = functions.first().map(|function| function.files[0].as_str()) else { return Ok(Vec::new()) };
    let mut dwarf = DwarfUnit::new(ENCODING);
    let unit = &mut dwarf.unit;
    unit.line_program = LineProgram::new(ENCODING, Default::default(), text(""), None, text(main_file), None);

    let mut ranges = Vec::new();
    for function in functions {
        add_lines(&mut unit.line_program, function);
        let (begin, length) = (Address::Constant(function.code.start), function.size());
        let entry = unit.add(unit.root(), constants::DW_TAG_subprogram);
        let entry = unit.get_mut(entry);
        entry.set(constants::DW_AT_name, AttributeValue::String(demangle(function.name.as_bytes()).into()));
        entry.set(constants::DW_AT_external, AttributeValue::FlagPresent);
        entry.set(constants::DW_AT_low_pc, AttributeValue::Address(begin));
        entry.set(constants::DW_AT_high_pc, AttributeValue::Udata(length));
        ranges.push(Range::StartLength { begin, length });
    }
    let ranges = unit.ranges.add(RangeList(ranges));
    let root = unit.get_mut(unit.root());
    root.set(constants::DW_AT_name, AttributeValue::String(main_file.into()));
    // lldb shows no function of a language that it does not know.
    root.set(constants::DW_AT_language, AttributeValue::Language(constants::DW_LANG_C));
    root.set(constants::DW_AT_low_pc, AttributeValue::Address(Address::Constant(0)));
    root.set(constants::DW_AT_ranges, AttributeValue::RangeListRef(ranges));

    let (mut sections, mut written) = (Sections::new(EndianVec::new(LittleEndian)), Vec::new());
    dwarf.write(&mut sections)?;
    sections.for_each_mut(|id, section| {
        written.push((id.name(), section.take()));
        Ok::<_, gimli::write::Error>(())
    })?;
    Ok(written)
}

fn add_lines(program: &mut LineProgram, function: &Function) {
    let files = function.files.iter().map(|file| program.add_file(text(file), program.default_directory(), None));
    let files = Vec::from_iter(files);
    let prologue = function.lines.first().filter(|first| first.offset > 0).map(|&first| Line { offset: 0, ..first });
    program.begin_sequence(Some(Address::Constant(function.code.start)));
    for line in prologue.iter().chain(&function.lines) {
        let row = program.row();
        (row.address_offset, row.file, row.line) = (line.offset.into(), files[line.file], line.number.into());
        program.generate_row();
    }
    program.end_sequence(function.size());
}

fn text(text: &str) -> LineString {
    LineString::String(text.into())
}
