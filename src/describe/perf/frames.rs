//! One function's frame rules, in the form in which perf takes them.
//!
//! perf maps them just behind the function, where they must not cover another. They lose their pointers to a personality
//! routine and to its data, which would lead nowhere there.

use gimli::constants;

use crate::describe::frame_rules::{Rules, TERMINATOR};

/// Pointers have four bytes, and are relative to themselves, or in a search table to its header.
const RELATIVE: u8 = constants::DW_EH_PE_pcrel.0 | constants::DW_EH_PE_sdata4.0;
const FROM_HEADER: u8 = constants::DW_EH_PE_datarel.0 | constants::DW_EH_PE_sdata4.0;

/// An `.eh_frame` and then its `.eh_frame_hdr`, with the size of that, for a function of `size` bytes.
///
/// There are none unless the function and they fit into `room` bytes.
pub fn behind_code(rules: &Rules<'_>, size: u64, room: u64) -> Option<(Vec<u8>, usize)> {
    let (cie, size) = (rules.cie(b"R", &[RELATIVE]), i32::try_from(size).ok().filter(|&size| size < 1 << 30)?);
    let (fde_at, code_at) = (cie.len() as i32, -((size + 7) & !7));
    let fde = rules.fde(&cie, [code_at - (fde_at + 8), size].map(i32::to_le_bytes).as_flattened(), &[]);
    let mut bytes = [&cie[..], &fde, &TERMINATOR].concat();

    let header_at = bytes.len() as i32;
    bytes.extend([1, RELATIVE, constants::DW_EH_PE_udata4.0, FROM_HEADER]);
    bytes.extend([-header_at - 4, 1, code_at - header_at, fde_at - header_at].map(i32::to_le_bytes).as_flattened());
    let header_size = bytes.len() - header_at as usize;
    (u64::from(code_at.unsigned_abs()) + bytes.len() as u64 <= room).then_some((bytes, header_size))
}
