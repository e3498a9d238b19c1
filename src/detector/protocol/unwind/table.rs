//! Reads an unwind table as an unwinder would. The bytes come from the program and may be anything.

use std::collections::HashMap;
use std::ops::Range;

use addr2line::gimli::{self, BaseAddresses, EhFrame, EhFrameOffset, UnwindContext, UnwindSection};
use xxhash_rust::xxh3::Xxh3;

use crate::detector::symbolize::FrameRules;
use crate::detector::target::{Cached, Memory};
use crate::detector::trace::{Address, Loss, Table, TableFlaw, Unit};

/// No more than this is read of one table.
pub const TABLE_LIMIT: u64 = 64 << 20;

/// A record starts with its length, which is 0 in a terminator, and then has 0 if it is a CIE.
const WORD: u64 = 4;

/// Two of GNU's instructions, which the unwinders know and gimli does not.
const GNU_INSTRUCTIONS: [u8; 2] = [0x2d, 0x2f];

/// The bytes that an unwinder relies on for as long as a table is registered.
#[derive(Clone)]
pub struct Footprint {
    /// The table's records, and any CIEs outside them.
    parts: Vec<Range<Address>>,
    fingerprint: u64,
    terminator: Option<Address>,
}

impl Footprint {
    /// The work of checking it, in units of about one system call.
    pub fn cost(&self) -> u64 {
        self.parts.iter().map(|part| 1 + (part.end.0 - part.start.0) / 4096).sum()
    }

    pub fn loss(&self, memory: &dyn Memory) -> Option<Loss> {
        match fingerprint(memory, &self.parts) {
            None => Some(Loss::TableUnmapped),
            Some(now) if now != self.fingerprint => Some(Loss::TableChanged),
            Some(_) => self.terminator.filter(|&at| word(memory, at) != Some(0)).map(|_| Loss::Terminator),
        }
    }
}

fn fingerprint(memory: &dyn Memory, parts: &[Range<Address>]) -> Option<u64> {
    let mut hasher = Xxh3::new();
    parts.iter().try_for_each(|part| bytes(memory, part).map(|bytes| hasher.update(&bytes)))?;
    Some(hasher.digest())
}

pub fn word(memory: &dyn Memory, at: Address) -> Option<u32> {
    let mut word = [0; WORD as usize];
    memory.read(at, &mut word).then(|| u32::from_le_bytes(word))
}

fn bytes(memory: &dyn Memory, range: &Range<Address>) -> Option<Vec<u8>> {
    memory.bytes(range.start, range.end.0 - range.start.0)
}

pub struct Reading {
    pub table: Table,
    /// There is none for a table with a flaw.
    pub footprint: Option<Footprint>,
    /// In the order of their addresses.
    pub rules: Vec<FrameRules>,
}

/// Why a record is not one.
enum Refusal {
    /// It is no CIE, and no FDE of any CIE.
    Shapeless(&'static str),
    Malformed(String),
    Unsupported,
}

struct Reader<'a> {
    memory: Cached<'a>,
    cies: HashMap<Address, Vec<u8>>,
    /// How many more bytes may be read or parsed.
    allowance: u64,
    context: UnwindContext<usize>,
}

/// Reads the `unit` at `start`.
pub fn read(memory: &dyn Memory, start: Address, unit: Unit) -> Reading {
    let mut reader = Reader {
        memory: Cached::new(memory),
        cies: HashMap::new(),
        allowance: 4 * TABLE_LIMIT,
        context: UnwindContext::new(),
    };
    let starts_with_cie = word(memory, start).is_some_and(|it| it != 0) && word(memory, start.offset(WORD)) == Some(0);
    let (mut table, mut rules) = (Table { start, unit, starts_with_cie, ..Table::default() }, Vec::new());
    let (mut terminator, mut fdes) = (None, 0);
    while unit == Unit::Section || table.size == 0 {
        let at = start.offset(table.size);
        if word(&reader.memory, at) == Some(0) {
            terminator = Some(at);
            break;
        }
        let is_64_bit = unit == Unit::Fde && word(&reader.memory, at) == Some(u32::MAX);
        if table.size > TABLE_LIMIT || reader.allowance == 0 || is_64_bit {
            table.is_partial = true;
            break;
        }
        let offset = table.size;
        let found = reader.record(at).and_then(|record| {
            let size = record.len() as u64;
            let found = reader.rules(at, record);
            table.size += if matches!(found, Err(Refusal::Shapeless(_))) { 0 } else { size };
            found
        });
        match found {
            Ok(found) => {
                fdes += usize::from(found.is_some());
                // A linker leaves 0 in the FDE of a function that it has discarded.
                rules.extend(found.filter(|FrameRules { code, .. }| code.start != Address::NULL && !code.is_empty()));
            }
            Err(Refusal::Unsupported) => table.is_partial = true,
            Err(Refusal::Shapeless(_)) if fdes > 0 => table.flaw = Some(TableFlaw::Unterminated),
            Err(Refusal::Shapeless(why)) => table.flaw = Some(TableFlaw::Malformed { offset, why: why.to_owned() }),
            Err(Refusal::Malformed(why)) => table.flaw = Some(TableFlaw::Malformed { offset, why }),
        }
        if table.flaw.is_some() {
            break;
        }
    }
    table.is_empty = terminator == Some(start);
    rules.sort_unstable_by_key(|rules| rules.code.start);
    table.code = rules.iter().map(|rules| rules.code.clone()).collect();

    let own = start..start.offset(table.size);
    let outside =
        reader.cies.iter().filter(|(at, _)| !own.contains(at)).map(|(&at, cie)| at..at.offset(cie.len() as u64));
    let parts: Vec<_> = outside.chain([own.clone()]).collect();
    let fingerprint = fingerprint(&reader.memory, &parts).filter(|_| table.flaw.is_none() && table.size > 0);
    let footprint = fingerprint.map(|fingerprint| Footprint { parts, fingerprint, terminator });
    Reading { table, footprint, rules }
}

impl Reader<'_> {
    /// The whole of the record at `at`.
    fn record(&mut self, at: Address) -> Result<Vec<u8>, Refusal> {
        let length = u64::from(word(&self.memory, at).ok_or(Refusal::Shapeless("there is no memory there"))?);
        let end = at.0.checked_add(WORD + length).filter(|_| (2 * WORD..TABLE_LIMIT).contains(&length));
        let end = Address(end.ok_or(Refusal::Shapeless("no record can have its length"))?);
        self.allowance = self.allowance.saturating_sub(length);
        bytes(&self.memory, &(at..end)).ok_or(Refusal::Shapeless("the record runs past the end of its memory"))
    }

    fn cie(&mut self, at: Address, record: Vec<u8>) -> Result<(), Refusal> {
        match record[WORD as usize..] {
            [0, 0, 0, 0, 1 | 3 | 4, ..] => self.cies.insert(at, record),
            [0, 0, 0, 0, ..] => return Err(Refusal::Shapeless("the CIE's version is not 1, 3 or 4")),
            _ => return Err(Refusal::Shapeless("the FDE does not point to a CIE")),
        };
        Ok(())
    }

    /// The rules in the record at `at`, if it is an FDE.
    fn rules(&mut self, at: Address, mut record: Vec<u8>) -> Result<Option<FrameRules>, Refusal> {
        let pointer = &mut record[WORD as usize..2 * WORD as usize];
        let distance = i32::from_le_bytes([pointer[0], pointer[1], pointer[2], pointer[3]]);
        if distance == 0 {
            return self.cie(at, record).map(|()| None);
        }
        let home = Address(at.offset(WORD).0.wrapping_sub_signed(distance.into()));
        if !self.cies.contains_key(&home) {
            let cie = self.record(home).map_err(|_| Refusal::Shapeless("the FDE does not point to a CIE"))?;
            self.cie(home, cie)?;
        }

        // gimli wants the two in one section, and the CIE may be far away.
        let cie = &self.cies[&home];
        self.allowance = self.allowance.saturating_sub(cie.len() as u64);
        pointer.copy_from_slice(&(cie.len() as u32 + WORD as u32).to_le_bytes());
        parse(&[cie, &record[..]].concat(), cie.len(), at, &mut self.context).map(Some).map_err(|error| match error {
            gimli::Error::UnknownCallFrameInstruction(code) if GNU_INSTRUCTIONS.contains(&code.0) => {
                Refusal::Unsupported
            }
            gimli::Error::UnknownCallFrameInstruction(_) | gimli::Error::UnexpectedEof(_) => {
                Refusal::Malformed(error.to_string())
            }
            _ => Refusal::Unsupported,
        })
    }
}

/// The rules of the FDE at `offset` in `section`, which is at `at` in the program.
fn parse(section: &[u8], offset: usize, at: Address, context: &mut UnwindContext<usize>) -> gimli::Result<FrameRules> {
    let section = crate::arch::eh_frame(section);
    let bases = BaseAddresses::default().set_eh_frame(at.0.wrapping_sub(offset as u64));
    let fde = section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset)?;
    for mut instructions in [fde.cie().instructions(&section, &bases), fde.instructions(&section, &bases)] {
        while instructions.next()?.is_some() {}
    }
    Ok(FrameRules::new(&fde, &section, &bases, context))
}
