//! How a file's symbols are bound and used, which only `doctor` asks.

use memchr::memmem;
use object::read::elf::{Dyn, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, SymbolIndex, elf};

use super::Binary;

impl Binary {
    /// Whether the dynamic linker can give other files this one's `name`.
    pub fn exports(&self, name: &str) -> bool {
        self.main.find(elf::SHT_DYNSYM, name).iter().any(|(_, symbol)| !symbol.is_undefined(LE) && !symbol.is_local())
    }

    /// Whether it uses some other file's `name` if there is one, and can do without.
    pub fn imports_weakly(&self, name: &str) -> bool {
        self.main.find(elf::SHT_DYNSYM, name).iter().any(|(_, symbol)| symbol.is_undefined(LE) && symbol.is_weak())
    }

    /// The version under which it exports or imports `name`, such as `LLVM_22.1`.
    pub fn version_of(&self, name: &str) -> Option<Vec<u8>> {
        let &(index, _) = self.main.find(elf::SHT_DYNSYM, name).first()?;
        let versions = self.main.sections().versions(LE, self.bytes()).ok()??;
        Some(versions.version(versions.version_index(LE, SymbolIndex(index)).index()).ok()??.name().to_vec())
    }

    /// Whether it or its debug file has a full symbol table.
    pub fn has_local_symbols(&self) -> bool {
        self.tables().any(|(file, kind)| kind == elf::SHT_SYMTAB && !file.symbols(kind).is_empty())
    }

    /// Whether it has symbols in the compressed form that Fedora uses.
    pub fn has_mini_debug_info(&self) -> bool {
        self.section(".gnu_debugdata").is_some()
    }

    pub fn needs_libraries(&self) -> bool {
        let entries = self.segments().iter().filter_map(|segment| segment.dynamic(LE, self.bytes()).ok()?);
        entries.flatten().any(|entry| entry.d_tag(LE) == elf::DT_NEEDED)
    }

    /// False only if no bytes of its code or data could be a way to `address`. Nothing is disassembled.
    pub fn may_refer_to(&self, address: u64) -> bool {
        const SHORT_JUMP: u8 = 0xeb;
        let sections = self.main.sections();
        let mut loaded = sections.iter().filter(|section| section.sh_flags(LE).contains(elf::SHF_ALLOC));
        loaded.any(|section| {
            let bytes = section.data(LE, self.bytes()).unwrap_or_default();
            let lands = |end: usize, step: i64| section.sh_addr(LE).wrapping_add_signed(end as i64 + step) == address;
            let is_relative = |(at, &[before, a, b, c, d]): (usize, &[u8; 5])| {
                // A call, a jump, a conditional jump, or an operand that is relative to the instruction pointer.
                let takes_four = matches!(before, 0xe8 | 0xe9 | 0x80..=0x8f) || before & 0xc7 == 0x05;
                let step = i32::from_le_bytes([a, b, c, d]);
                // Padding ends in four zeros.
                (takes_four && step != 0 && lands(at + 5, step.into()))
                    || (before == SHORT_JUMP && lands(at + 2, a.cast_signed().into()))
            };
            let is_code = section.sh_flags(LE).contains(elf::SHF_EXECINSTR);
            let is_absolute = || memmem::find(bytes, &address.to_le_bytes()[..if is_code { 4 } else { 8 }]).is_some();
            section.sh_type(LE) != elf::SHT_DYNSYM
                && ((is_code && bytes.array_windows().enumerate().any(is_relative)) || is_absolute())
        })
    }
}
