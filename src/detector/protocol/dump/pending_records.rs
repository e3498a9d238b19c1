//! The line and unwind records of a jitdump, which perf gives to the next load whatever they say of themselves.

use std::ops::Range;

use addr2line::gimli::{self, BaseAddresses, EhFrame, EhFrameHdr, EhFrameOffset, LittleEndian, UnwindSection};

use crate::detector::trace::{Address, DumpFlaw, RulesFlaw};

/// Writers move rows by up to this much, for the ELF header that some versions of perf put ahead of the code.
const ROW_SHIFT: u64 = 0x80;

pub struct Lines {
    /// The code that they are meant for.
    pub code: Address,
    pub rows: Vec<Address>,
}

pub struct Rules {
    /// An `.eh_frame`, and then its `.eh_frame_hdr`.
    pub bytes: Vec<u8>,
    pub header_size: usize,
    /// How much of them perf maps, behind the code.
    pub mapped: u64,
}

/// A load as perf maps it.
struct Mapped {
    name: String,
    code: Range<Address>,
    rules: Range<Address>,
}

#[derive(Default)]
pub struct PendingRecords {
    lines: Option<Lines>,
    rules: Option<Rules>,
    previous: Option<Mapped>,
}

impl PendingRecords {
    /// Gives the flaw if they take the place of another function's.
    pub fn add_lines(&mut self, lines: Lines) -> Option<DumpFlaw> {
        let lost = self.left_over().filter(|_| self.lines.as_ref().is_some_and(|old| old.code != lines.code));
        self.lines = Some(lines).filter(|lines| !lines.rows.is_empty());
        lost
    }

    pub fn add_rules(&mut self, rules: Rules) {
        self.rules = Some(rules);
    }

    /// The flaw of lines that no load follows.
    pub fn left_over(&self) -> Option<DumpFlaw> {
        self.lines.as_ref().map(|lines| DumpFlaw::LinesAstray { meant: lines.code, given_to: None })
    }

    pub fn pair(&mut self, name: &str, code: &Range<Address>) -> [Option<DumpFlaw>; 3] {
        let astray = self.lines.take().filter(|lines| !lines.fit(code));
        let astray = astray.map(|lines| DumpFlaw::LinesAstray { meant: lines.code, given_to: Some(name.to_owned()) });

        let (rules, place) = (self.rules.take(), code.start.span((code.end.0 - code.start.0).next_multiple_of(8)).end);
        let unusable = rules.as_ref().and_then(|rules| rules.flaw(code, place));
        let unusable = unusable.map(|why| DumpFlaw::UnusableRules { name: name.to_owned(), why });

        let own =
            Mapped { name: name.to_owned(), code: code.clone(), rules: place.span(rules.map_or(0, |it| it.mapped)) };
        let collision =
            self.previous.as_ref().and_then(|previous| previous.covers(&own).or_else(|| own.covers(previous)));
        self.previous = Some(own);
        [astray, unusable, collision]
    }
}

impl Lines {
    fn fit(&self, code: &Range<Address>) -> bool {
        let end = if self.code == code.start { code.end.span(ROW_SHIFT).end } else { code.end };
        let rows = if self.code == code.start { &self.rows[..] } else { &self.rows[..1] };
        rows.iter().any(|row| (code.start..end).contains(row))
    }
}

impl Mapped {
    /// Code that is in the way of the other's code too has been replaced.
    fn covers(&self, other: &Self) -> Option<DumpFlaw> {
        let is_covered = !self.rules.is_empty() && (self.code.end..self.rules.end).contains(&other.code.start);
        is_covered.then(|| DumpFlaw::RulesOverCode { name: self.name.clone(), other: other.name.clone() })
    }
}

impl Rules {
    /// perf puts them at `place`. A header by itself says that the code keeps a frame pointer.
    fn flaw(&self, code: &Range<Address>, place: Address) -> Option<RulesFlaw> {
        let (frames, header) = self.bytes.split_at(self.bytes.len() - self.header_size);
        if frames.is_empty() {
            return None;
        }
        let bases =
            BaseAddresses::default().set_eh_frame(place.0).set_eh_frame_hdr(place.offset(frames.len() as u64).0);
        let header = EhFrameHdr::new(header, LittleEndian).parse(&bases, size_of::<u64>() as u8).ok();
        let Some(table) = header.as_ref().and_then(gimli::ParsedEhFrameHdr::table) else {
            return Some(RulesFlaw::NoHeaderAtEnd);
        };
        let (frames, mut entries) = (EhFrame::new(frames, LittleEndian), table.iter(&bases));
        let is_for_code = |(start, fde): (gimli::Pointer, gimli::Pointer)| {
            let offset = EhFrameOffset(fde.pointer().wrapping_sub(place.0) as usize);
            match frames.fde_from_offset(&bases, offset, EhFrame::cie_from_offset) {
                Ok(fde) => {
                    fde.initial_address() < code.end.0
                        && code.start < Address(fde.initial_address()).span(fde.len()).end
                }
                // V8 declares a pointer to a handler's data and omits it, which only gimli minds.
                Err(gimli::Error::CannotParseOmitPointerEncoding) => code.contains(&Address(start.pointer())),
                Err(_) => false,
            }
        };
        if !std::iter::from_fn(|| entries.next().ok()?).any(is_for_code) {
            return Some(RulesFlaw::NoneForCode);
        }
        (self.mapped < self.bytes.len() as u64).then_some(RulesFlaw::NotMapped)
    }
}
