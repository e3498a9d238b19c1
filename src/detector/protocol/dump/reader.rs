//! Reads a jitdump as `perf inject --jit` does, as it grows. The bytes may be anything.
//!
//! linux-perf-data parses the fields. It trusts sizes and counts, and takes a load's code and an unwind record's parts
//! from other places than perf does, so those are dealt with here.

use std::io::{self, BufRead, Read};
use std::mem::discriminant;

use linux_perf_data::Endianness;
use linux_perf_data::jitdump::{
    JitCodeDebugInfoRecord, JitCodeLoadRecord, JitCodeMoveRecord, JitCodeUnwindingInfoRecord, JitDumpHeader,
    JitDumpRecordHeader, JitDumpRecordType as Kind,
};
use linux_perf_data::linux_perf_event_reader::RawData;

use super::pending_records::{Lines, PendingRecords, Rules};
use crate::detector::trace::{Address, DumpFlaw, Load};

/// The file begins with one of these, by its byte order.
pub const MAGICS: [&[u8; 4]; 2] = [b"DTiJ", b"JiTD"];

/// A larger record is passed over.
pub const RECORD_LIMIT: u64 = 32 << 20;
const NAME_LIMIT: usize = 512;

/// This many zeros are taken for the end of the records.
const PADDING: u64 = 16 << 20;

const HEADER: u64 = JitDumpHeader::SIZE as u64;
const PREFIX: u64 = JitDumpRecordHeader::SIZE as u64;

/// The flag for times that are by the CPU's own counter. perf refuses any other.
const COUNTER: u64 = 1;

/// perf passes over kinds of record that it does not know. One with a larger number than this is not a record at all.
const KINDS: u32 = 256;

/// A row of a line record has an address, a line, a column and at least a NUL.
const SHORTEST_ROW: usize = 17;

#[derive(Default)]
pub struct Reader {
    /// Everything before this has been read.
    pub offset: u64,
    /// It is known once the header has been read.
    order: Option<Endianness>,
    pub is_counter: bool,
    /// perf reads no further.
    is_stopped: bool,
    /// Only zeros follow, as in a file that has been made long in advance.
    is_at_padding: bool,
    /// Where the record is that closes the dump.
    closed_at: Option<u64>,
    pending_records: PendingRecords,
    /// These three gather until they are taken. Each kind of flaw has its first example, and its count.
    pub records: u64,
    pub oversized: u64,
    pub flaws: Vec<(DumpFlaw, u64)>,
}

impl Reader {
    /// Reads the whole records in `input`, which begins at [`offset`](Self::offset) in a file of `length` bytes.
    ///
    /// `each` gets every load, with the bytes that perf takes for its code, and whether its time is by the CPU's counter.
    pub fn read(
        &mut self,
        mut input: impl BufRead,
        length: u64,
        mut each: impl FnMut(Load, &[u8], bool),
    ) -> io::Result<()> {
        let mut body = Vec::new();
        while !self.is_stopped {
            let left = length.saturating_sub(self.offset);
            let size = match self.order {
                None => self.header(&mut input, left)?,
                Some(order) => self.record(&mut input, left, order, &mut body, &mut each)?,
            };
            let Some(size) = size else { break };
            self.offset += size;
        }
        Ok(())
    }

    /// What is wrong with the way in which the file ends, if nothing more is to come.
    pub fn flaw_at_end(&self, length: u64) -> Option<DumpFlaw> {
        match length.saturating_sub(self.offset) {
            _ if self.is_stopped => None,
            _ if self.order.is_none() => Some(DumpFlaw::NoHeader),
            left if left > 0 && !self.is_at_padding => Some(DumpFlaw::CutShort { offset: self.offset, left }),
            _ => self.pending_records.left_over(),
        }
    }

    fn note(&mut self, flaw: DumpFlaw) {
        match self.flaws.iter_mut().find(|(first, _)| discriminant(first) == discriminant(&flaw)) {
            Some((_, count)) => *count += 1,
            None => self.flaws.push((flaw, 1)),
        }
    }

    fn stop(&mut self, flaw: DumpFlaw) -> Option<u64> {
        self.note(flaw);
        self.is_stopped = true;
        None
    }

    /// This and [`record`](Self::record) give the size of what they have read, unless that is not all there.
    fn header(&mut self, input: &mut impl BufRead, left: u64) -> io::Result<Option<u64>> {
        let mut bytes = [0; HEADER as usize];
        if left < HEADER {
            return Ok(None);
        }
        input.read_exact(&mut bytes)?;
        let order = match MAGICS.iter().position(|magic| bytes.starts_with(*magic)) {
            None => return Ok(self.stop(DumpFlaw::Magic)),
            Some(0) => Endianness::LittleEndian,
            Some(_) => Endianness::BigEndian,
        };
        // perf makes do with a size that is too small, and the parser wants all of a larger one at hand.
        let size = number(&bytes[8..12], order).max(HEADER);
        bytes[8..12].fill(0);
        bytes[if order == Endianness::LittleEndian { 8 } else { 11 }] = HEADER as u8;
        let header = JitDumpHeader::parse(RawData::Single(&bytes)).map_err(io::Error::other)?;
        if header.version > 1 {
            return Ok(self.stop(DumpFlaw::Version(header.version)));
        } else if header.flags & !COUNTER != 0 {
            return Ok(self.stop(DumpFlaw::Flags(header.flags)));
        } else if size > left {
            return Ok(None);
        }
        skip(input, size - HEADER)?;
        (self.order, self.is_counter) = (Some(order), header.flags == COUNTER);
        Ok(Some(size))
    }

    fn record(
        &mut self,
        input: &mut impl BufRead,
        left: u64,
        order: Endianness,
        body: &mut Vec<u8>,
        each: &mut impl FnMut(Load, &[u8], bool),
    ) -> io::Result<Option<u64>> {
        let (mut bytes, offset) = ([0; PREFIX as usize], self.offset);
        let present = &mut bytes[..left.min(PREFIX) as usize];
        input.read_exact(present)?;
        self.is_at_padding =
            present.iter().all(|&byte| byte == 0) && left >= PREFIX && has_only_zeros(&mut input.take(PADDING))?;
        if left < PREFIX || self.is_at_padding {
            return Ok(None);
        }
        let prefix = JitDumpRecordHeader::parse(order, RawData::Single(&bytes))?;
        let size = u64::from(prefix.total_size);
        if MAGICS.iter().any(|magic| bytes.starts_with(*magic)) {
            return Ok(self.stop(DumpFlaw::SecondHeader { offset }));
        } else if size < PREFIX || prefix.record_type.0 >= KINDS {
            return Ok(self.stop(DumpFlaw::NoRecord { offset }));
        } else if size > left {
            return Ok(None);
        } else if let Some(offset) = self.closed_at.filter(|_| prefix.record_type == Kind::JIT_CODE_LOAD) {
            return Ok(self.stop(DumpFlaw::LoadsAfterClose { offset }));
        }

        self.records += 1;
        if size == PREFIX {
            // perf takes its failure to read no bytes for the end of the file.
            self.closed_at.get_or_insert(offset);
        } else if size > RECORD_LIMIT {
            (self.oversized, self.pending_records) = (self.oversized + 1, PendingRecords::default());
            skip(input, size - PREFIX)?;
        } else {
            body.resize((size - PREFIX) as usize, 0);
            input.read_exact(body)?;
            if self.body(&prefix, order, body, each).is_none() {
                self.note(DumpFlaw::Malformed { offset });
            }
        }
        Ok(Some(size))
    }

    /// `None` if the fields do not fit.
    fn body(
        &mut self,
        prefix: &JitDumpRecordHeader,
        order: Endianness,
        body: &[u8],
        each: &mut impl FnMut(Load, &[u8], bool),
    ) -> Option<()> {
        let (data, time) = (RawData::Single(body), prefix.timestamp);
        match prefix.record_type {
            Kind::JIT_CODE_LOAD => {
                let it = JitCodeLoadRecord::parse(order, data).ok()?;
                let (name, bytes) = (it.function_name.as_slice(), &body[body.len() - it.code_bytes.len()..]);
                let name = String::from_utf8_lossy(&name[..name.len().min(NAME_LIMIT)]).into_owned();
                let code = Address(it.code_addr).span(bytes.len() as u64);
                self.pending_records.pair(&name, &code).into_iter().flatten().for_each(|flaw| self.note(flaw));
                let load = Load {
                    pid: it.pid,
                    tid: it.tid,
                    process: it.pid,
                    index: it.code_index,
                    time,
                    code,
                    name: Some(name),
                };
                each(load, bytes, self.is_counter);
            }
            Kind::JIT_CODE_MOVE => {
                let it = JitCodeMoveRecord::parse(order, data).ok()?;
                let code = Address(it.new_code_addr).span(it.code_size);
                let load =
                    Load { pid: it.pid, tid: it.tid, process: it.pid, index: it.code_index, time, code, name: None };
                each(load, &[], self.is_counter);
            }
            Kind::JIT_CODE_DEBUG_INFO => {
                if number(body.get(8..16)?, order) > (body.len() / SHORTEST_ROW) as u64 {
                    return None;
                }
                let it = JitCodeDebugInfoRecord::parse(order, data).ok()?;
                let rows = it.entries.iter().map(|row| Address(row.code_addr)).collect();
                let lost = self.pending_records.add_lines(Lines { code: Address(it.code_addr), rows });
                if let Some(flaw) = lost {
                    self.note(flaw);
                }
            }
            Kind::JIT_CODE_UNWINDING_INFO => {
                let it = JitCodeUnwindingInfoRecord::parse(order, data).ok()?;
                let bytes = [it.eh_frame_hdr.as_slice(), it.eh_frame.as_slice()].concat();
                self.pending_records.add_rules(Rules {
                    bytes,
                    header_size: it.eh_frame_hdr.len(),
                    mapped: it.mapped_size,
                });
            }
            _ => {}
        }
        Some(())
    }
}

fn number(bytes: &[u8], order: Endianness) -> u64 {
    let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
    if order == Endianness::BigEndian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
}

fn skip(input: &mut impl BufRead, length: u64) -> io::Result<u64> {
    io::copy(&mut input.take(length), &mut io::sink())
}

fn has_only_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = input.fill_buf()?;
        if bytes.is_empty() || bytes.iter().any(|&byte| byte != 0) {
            return Ok(bytes.is_empty());
        }
        let length = bytes.len();
        input.consume(length);
    }
}
