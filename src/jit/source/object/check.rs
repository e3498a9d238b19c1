//! Checks what JITLink only asserts of an object, or takes on trust.

use std::collections::HashMap;

use object::read::elf::{Rela, SectionHeader, Sym};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex, elf};

use super::{Object, SIZE_LIMIT, Symbol, is_loaded, target_of, unwind_tables};
use crate::arch;
use crate::elf::Section;

const NATIVE_TLS: &str = "it uses native thread-local storage; compile it with clang's -femulated-tls, or give its IR";

/// What is wrong, if anything. An error says that the object cannot be read at all.
type Verdict = object::Result<Option<&'static str>>;

fn is_alignment(alignment: u64) -> bool {
    alignment.is_power_of_two() && alignment < SIZE_LIMIT
}

impl Object<'_> {
    pub(super) fn check(&self) -> Verdict {
        let sections = self.sections.enumerate().map(|(index, section)| self.check_section(index, section));
        let symbols = self.symbols.enumerate().map(|(index, symbol)| self.check_symbol(index, symbol));
        if let Some(problem) = sections.chain(symbols).find_map(Result::transpose) {
            return problem.map(Some);
        }
        let sections = self.sections.iter().flat_map(|it| [it.sh_size(LE), it.sh_addralign(LE)]);
        let commons =
            self.symbols.iter().filter(|it| it.is_common(LE)).flat_map(|it| [it.st_size(LE), it.st_value(LE)]);
        let total = sections.chain(commons).fold(0, u64::saturating_add);
        Ok((total >= SIZE_LIMIT).then_some("it needs 2 GiB or more, which is the limit for one module"))
    }

    fn check_section(&self, index: SectionIndex, section: &Section) -> Verdict {
        let (name, data) = (self.sections.section_name(LE, section)?, section.data(LE, self.bytes)?);
        if name == b".eh_frame" && !self.has_sound_unwind_table(index, data) {
            return Ok(Some("its unwind tables are damaged"));
        }
        if !is_alignment(section.sh_addralign(LE).max(1)) {
            return Ok(Some("a section's alignment is not a power of two up to 1 GiB"));
        }
        if section.sh_flags(LE).contains(elf::SHF_TLS) {
            return Ok(Some(NATIVE_TLS));
        }
        let Some((relocations, _)) = section.rela(LE, self.bytes)? else { return Ok(None) };
        let target = self.sections.section(section.info_link(LE))?;
        if !is_loaded(target) {
            return Ok(None);
        }
        let room = target.data(LE, self.bytes)?.len() as u64;
        for relocation in relocations {
            let (symbol, offset) = (target_of(relocation), relocation.r_offset(LE));
            let (before, width) = arch::relocation_extent(relocation.r_type(LE, false));
            if symbol.0 == 0 && width > 0 {
                return Ok(Some("a relocation has no symbol"));
            }
            if symbol.0 != 0 && self.symbols.symbol(symbol)?.st_type() == elf::STT_TLS {
                return Ok(Some(NATIVE_TLS));
            }
            if offset < before || offset.saturating_add(width) > room {
                return Ok(Some("a relocation lies outside its section"));
            }
        }
        Ok(None)
    }

    fn check_symbol(&self, index: SymbolIndex, symbol: &Symbol) -> Verdict {
        if str::from_utf8(self.symbols.symbol_name(LE, symbol)?).is_err() {
            return Ok(Some("a symbol's name is not UTF-8"));
        }
        if symbol.is_common(LE) && !is_alignment(symbol.st_value(LE)) {
            return Ok(Some("a common symbol's alignment is not a power of two up to 1 GiB"));
        }
        let Some(home) = self.symbols.symbol_section(LE, symbol, index)? else { return Ok(None) };
        let (home, end) = (self.sections.section(home)?, symbol.st_value(LE).saturating_add(symbol.st_size(LE)));
        Ok((is_loaded(home) && end > home.sh_size(LE)).then_some("a symbol lies outside its section"))
    }

    fn has_sound_unwind_table(&self, index: SectionIndex, table: &[u8]) -> bool {
        let relocations: HashMap<_, _> = self.relocations_of(index.0).map(|it| (it.r_offset(LE), it)).collect();
        let room_at = |offset: u64| {
            let relocation = relocations.get(&offset)?;
            let symbol = self.symbols.symbol(target_of(relocation)).ok()?;
            let start = symbol.st_value(LE).checked_add_signed(relocation.r_addend(LE))?;
            self.home(target_of(relocation))?.1.sh_size(LE).checked_sub(start)
        };
        unwind_tables::is_sound(table, room_at)
    }
}
