//! One function's frame rules, in the form in which perf takes them.
//!
//! perf maps them just behind the function, where they must not cover another. They are written anew, since pointers
//! to a personality routine or to a handler's data would lead nowhere there.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EndianSlice, LittleEndian, Reader, UnwindSection, constants};

/// Functions are kept this far apart for a jitdump. That is enough for one with some fifty epilogues.
pub const ROOM: u32 = 512;

/// Pointers have four bytes, and are relative to themselves, or in a search table to its header.
const RELATIVE: u8 = constants::DW_EH_PE_pcrel.0 | constants::DW_EH_PE_sdata4.0;
const FROM_HEADER: u8 = constants::DW_EH_PE_datarel.0 | constants::DW_EH_PE_sdata4.0;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// A CIE or an FDE, with its length and its padding.
pub fn record(parts: &[&[u8]]) -> Vec<u8> {
    let mut body = parts.concat();
    body.resize((body.len() + 4).next_multiple_of(8) - 4, constants::DW_CFA_nop.0);
    [&(body.len() as u32).to_le_bytes(), &body[..]].concat()
}

pub struct Table<'a> {
    bytes: &'a [u8],
    /// By where their code starts.
    entries: HashMap<u64, gimli::FrameDescriptionEntry<Bytes<'a>>>,
}

impl<'a> Table<'a> {
    pub fn new((address, bytes): (u64, &'a [u8])) -> Self {
        let (table, bases) = (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address));
        let (mut records, mut entries) = (table.entries(&bases), HashMap::new());
        while let Ok(Some(record)) = records.next() {
            if let CieOrFde::Fde(partial) = record {
                entries.extend(partial.parse(EhFrame::cie_from_offset).map(|fde| (fde.initial_address(), fde)));
            }
        }
        Self { bytes, entries }
    }

    /// An `.eh_frame` and then its `.eh_frame_hdr`, with the size of that. There are none unless they end by `room_end`.
    pub fn for_perf(&self, code: &Range<u64>, room_end: u64) -> Option<(Vec<u8>, usize)> {
        let fde = self.entries.get(&code.start)?;
        let (cie, size) = (fde.cie(), i32::try_from(code.end - code.start).ok()?);
        let has_data = cie.augmentation().is_some();
        let body = |offset: usize, length: usize| {
            Some(Bytes::new(self.bytes.get(offset + 8..offset + 4 + length)?, LittleEndian))
        };

        // After the version and the augmentation come two factors and the register of the return address.
        let mut rest = body(cie.offset(), cie.entry_len())?;
        let version = rest.read_u8().ok()?;
        rest.read_null_terminated_slice().ok()?;
        let factors = rest;
        (0..3).try_for_each(|_| rest.skip_leb128()).ok()?;
        let factors = &factors.slice()[..factors.len() - rest.len()];
        let cie_bytes =
            record(&[&[0, 0, 0, 0, version], b"zR\0", factors, &[1, RELATIVE], instructions(rest, has_data)?]);

        let mut rest = body(fde.offset(), fde.entry_len())?;
        let is_short =
            |it: gimli::DwEhPe| [constants::DW_EH_PE_sdata4, constants::DW_EH_PE_udata4].contains(&it.format());
        rest.skip(if cie.fde_address_encoding().is_some_and(is_short) { 8 } else { 16 }).ok()?;
        let (fde_at, code_at) = (cie_bytes.len() as i32, -(size.checked_add(7)? & !7));
        let fields = [fde_at + 4, code_at - (fde_at + 8), size].map(i32::to_le_bytes);
        let mut bytes =
            [cie_bytes, record(&[fields.as_flattened(), &[0], instructions(rest, has_data)?]), vec![0; 4]].concat();

        let header_at = bytes.len() as i32;
        bytes.extend([1, RELATIVE, constants::DW_EH_PE_udata4.0, FROM_HEADER]);
        bytes.extend([-header_at - 4, 1, code_at - header_at, fde_at - header_at].map(i32::to_le_bytes).as_flattened());
        let header_size = bytes.len() - header_at as usize;
        (code.start + u64::from(code_at.unsigned_abs()) + bytes.len() as u64 <= room_end)
            .then_some((bytes, header_size))
    }
}

/// What follows a record's augmentation data, if it `has_data`.
fn instructions(mut rest: Bytes<'_>, has_data: bool) -> Option<&[u8]> {
    let length = if has_data { rest.read_uleb128().ok()? } else { 0 };
    rest.slice().get(length as usize..)
}
