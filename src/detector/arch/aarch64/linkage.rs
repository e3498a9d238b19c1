//! How code refers to symbols.

use object::elf::{self, RelocationType};

use super::instructions::{data_addresses, destinations};
use crate::detector::arch::terms::Destination;

pub const DYNAMIC_LINKER: &str = "/lib/ld-linux-aarch64.so.1";

pub const ADDRESS_RELOCATIONS: &[RelocationType] = &[elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_ABS64];
pub const CALL_RELOCATIONS: &[RelocationType] = &[elf::R_AARCH64_JUMP_SLOT];
pub const COPY_RELOCATIONS: &[RelocationType] = &[elf::R_AARCH64_COPY];

/// Instructions are aligned, so here they are simply read.
pub fn code_may_lead_to(code: &[u8], start: u64, address: u64) -> bool {
    destinations(code, start).any(|to| to == Destination::Direct(address))
        || data_addresses(code, start).any(|named| named == address)
}
