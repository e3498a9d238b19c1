//! The calls that have been inlined.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, DebuggingInformationEntry, constants};

use super::lines::Files;
use super::{Bytes, Position, Ranges, Unit};
use crate::elf::demangle;

/// An entry leads to its name in two steps at most. The limit is for DWARF whose references form a cycle.
const REFERENCE_LIMIT: usize = 8;

#[derive(Clone)]
pub struct Call {
    pub callee: Arc<str>,
    /// Where the call was written.
    pub site: Option<Arc<Position>>,
}

/// The calls at each depth, from those in a function's own body inwards.
pub struct Inlining(Box<[Ranges<Call>]>);

impl Inlining {
    pub fn of<'a>(units: &'a [Unit<'a>]) -> Self {
        let mut reader = Reader { units, depths: Vec::new(), names: HashMap::new() };
        for &unit in units {
            reader.add_calls(unit);
        }
        Self(reader.depths.into_iter().map(Ranges::from_iter).collect())
    }

    /// The innermost comes first.
    pub fn calls_at(&self, address: u64) -> impl Iterator<Item = &Call> {
        self.0.iter().rev().filter_map(move |depth| depth.at(address)).map(|(_, call)| call)
    }
}

struct Reader<'a> {
    units: &'a [Unit<'a>],
    depths: Vec<Vec<(Range<u64>, Call)>>,
    names: HashMap<Option<DebugInfoOffset>, Arc<str>>,
}

impl<'a> Reader<'a> {
    fn add_calls(&mut self, unit: Unit<'a>) -> Option<()> {
        // For each call that encloses the entry, its depth in the tree.
        let (mut entries, mut files, mut enclosing) = (unit.entries(), Files::new(unit), Vec::new());
        while let Some(entry) = entries.next_dfs().ok()? {
            enclosing.retain(|&depth| depth < entry.depth());
            if entry.tag() != constants::DW_TAG_inlined_subroutine {
                continue;
            }
            let number = |name| entry.attr(name).and_then(|it| it.udata_value()).unwrap_or(0);
            let [file, line, column] =
                [constants::DW_AT_call_file, constants::DW_AT_call_line, constants::DW_AT_call_column].map(number);
            let site =
                unit.line_program.as_ref().and_then(|program| files.position(program.header(), file, line, column));
            let (units, origin) = (self.units, reference(unit, entry));
            let callee =
                self.names.entry(origin).or_insert_with(|| name_at(units, origin).unwrap_or("??".into()).into());
            let call = Call { callee: Arc::clone(callee), site: site.map(Arc::new) };

            self.depths.resize_with(self.depths.len().max(enclosing.len() + 1), Vec::new);
            let mut ranges = unit.die_ranges(entry).ok()?;
            while let Some(range) = ranges.next().ok()? {
                self.depths[enclosing.len()].push((range.begin..range.end, call.clone()));
            }
            enclosing.push(entry.depth());
        }
        Some(())
    }
}

/// The entry that says more about the same function. It may be in another unit.
fn reference(unit: Unit<'_>, entry: &DebuggingInformationEntry<Bytes<'_>>) -> Option<DebugInfoOffset> {
    match entry.attr_value(constants::DW_AT_abstract_origin).or(entry.attr_value(constants::DW_AT_specification))? {
        AttributeValue::UnitRef(offset) => offset.to_debug_info_offset(&unit.header),
        AttributeValue::DebugInfoRef(offset) => Some(offset),
        _ => None,
    }
}

fn name_at(units: &[Unit<'_>], mut offset: Option<DebugInfoOffset>) -> Option<String> {
    for _ in 0..REFERENCE_LIMIT {
        let unit = units[units.partition_point(|unit| unit.header.debug_info_offset() <= offset).checked_sub(1)?];
        let entry = unit.entry(offset?.to_unit_offset(&unit.header)?).ok()?;
        match entry.attr_value(constants::DW_AT_linkage_name).or(entry.attr_value(constants::DW_AT_name)) {
            Some(name) => return Some(demangle(unit.attr_string(name).ok()?.slice())),
            None => offset = reference(unit, &entry),
        }
    }
    None
}
