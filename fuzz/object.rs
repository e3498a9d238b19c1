//! The JIT layer's reader of object files. It is included by path, so that fuzzing it needs no LLVM.

#![no_main]

#[path = "../src/arch.rs"]
mod arch;
#[expect(dead_code)]
#[path = "../src/elf.rs"]
mod elf;
#[expect(dead_code)]
#[path = "../src/jit/source/object.rs"]
mod object_file;
#[path = "../src/jit/source/unwind_tables.rs"]
mod unwind_tables;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let claims_no_code = unwind_tables::claims_only(bytes, 0x1000, &[]);
    assert!(!claims_no_code || unwind_tables::claims_only(bytes, 0x1000, std::slice::from_ref(&(0..0x1000))));
    let Ok(object) = object_file::Object::parse(bytes) else { return };
    let addresses = vec![0x7fff_0000_0000; object.section_count()];
    assert!(object.tables().all(|table| table.section < object.section_count()));
    assert!(object.functions(&addresses).all(|(_, code)| code.start <= code.end));
    assert!(object.imports().all(|import| !import.name.is_empty()));
    assert!(object.exports().all(|export| !export.name.is_empty()));
    let copies = [object.for_linker(|name| name.len().is_multiple_of(2)), object.for_debuggers(&addresses)];
    assert_eq!(copies.map(|copy| copy.len()), [bytes.len(); 2]);
});
