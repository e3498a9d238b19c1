//! Makes an image of an object that a linker of the caller's has loaded.

#![expect(unsafe_code, reason = "reads a loaded section")]

use std::{ptr, slice};

use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, SectionIndex, elf};

use super::frame_rules::{self, Rules};
use crate::arch;
use crate::elf::{Header, Section, code_ranges, loaded_ranges, relocated, sections_mut};

const TABLE: &str = ".eh_frame";

/// An object that says where its sections are.
pub struct Object {
    pub image: Vec<u8>,
    /// Its relocated `.eh_frame`, with the address that it has been relocated for.
    pub table: (u64, Vec<u8>),
    is_table_loaded: bool,
}

impl Object {
    /// # Safety
    ///
    /// If its `.eh_frame` has an address, the section must be readable there.
    pub unsafe fn new(mut image: Vec<u8>, addresses: &[u64]) -> Result<Self, String> {
        let header = Header::parse(&*image).and_then(|header| header.sections(LE, &*image).map(|_| header));
        if header.map_err(|why| format!("it is not a whole 64-bit ELF object: {why}"))?.e_machine(LE) != arch::MACHINE {
            return Err(format!("it is an object for another machine than {}", arch::NAME));
        }
        crate::elf::place(&mut image, addresses)?;
        let code = code_ranges(&image).next().ok_or("none of its sections of code has an address")?;
        let nearby = loaded_ranges(&image).map(|it| it.start).filter(|start| start.abs_diff(code.start) < 1 << 30);
        let lowest = nearby.min().unwrap_or(code.start);

        let Some((_, section)) = table_header(&mut image) else {
            return Ok(Self { image, table: Default::default(), is_table_loaded: false });
        };
        let (address, size) = (section.sh_addr(LE), section.sh_size(LE) as usize);
        if address != 0 {
            // SAFETY: the caller guarantees that the section is there.
            let table = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), size) };
            return Ok(Self { image, table: (address, table.to_vec()), is_table_loaded: true });
        }
        // Any address will do that is in no section, and from which a relative pointer reaches the code.
        section.sh_addr.set(LE, lowest.checked_sub(size as u64).unwrap_or(code.end));
        let table = relocated(&image, TABLE).ok_or("its .eh_frame cannot be read")?;
        Ok(Self { image, table, is_table_loaded: false })
    }

    /// Fails if only the caller's linker could have relocated these rules, as when they name another file's symbol.
    pub fn check(&self, rules: &[Rules<'_>]) -> Result<(), String> {
        let loaded = super::extents::join(loaded_ranges(&self.image));
        let is_loaded =
            |address: u64| super::extents::holding(&loaded, &(address..address.saturating_add(1))).is_some();
        let mut pointers = rules.iter().flat_map(|rules| rules.personality.into_iter().chain(rules.lsda));
        if self.is_table_loaded || pointers.all(|pointer| is_loaded(pointer.pointer())) {
            return Ok(());
        }
        Err("its frame rules point outside its loaded sections, so load and relocate its .eh_frame too".to_owned())
    }

    /// The image, with `records` in place of its `.eh_frame`. Their pointers must be absolute.
    pub fn with_frame_rules(mut image: Vec<u8>, records: &[u8]) -> Vec<u8> {
        let start = image.len().next_multiple_of(8);
        let Some((index, section)) = table_header(&mut image) else { return image };
        section.sh_flags.set(LE, Default::default());
        section.sh_addr.set(LE, 0);
        section.sh_offset.set(LE, start as u64);
        section.sh_size.set(LE, (records.len() + frame_rules::TERMINATOR.len()) as u64);
        for relocations in sections_mut(&mut image).into_iter().flatten() {
            if relocations.sh_type(LE) == elf::SHT_RELA && relocations.info_link(LE) == index {
                relocations.sh_size.set(LE, 0);
            }
        }
        image.resize(start, 0);
        image.extend(records.iter().chain(&frame_rules::TERMINATOR));
        image
    }
}

fn table_header(image: &mut [u8]) -> Option<(SectionIndex, &mut Section)> {
    let sections = Header::parse(&*image).ok()?.sections(LE, &*image).ok()?;
    let (index, _) = sections.section_by_name(LE, TABLE.as_bytes())?;
    Some((index, sections_mut(image)?.get_mut(index.0)?))
}
