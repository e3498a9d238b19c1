//! The reader of core files.

#![no_main]

use std::io::Write;
use std::path::Path;

use jitsan::detector::target::{CoreFile, Memory, Target};
use jitsan::detector::trace::Address;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let Ok(core) = CoreFile::open(file, Path::new("/nonexistent")) else { return };
    let process = core.process();
    let _ = (core.executable(process), core.vdso(process), core.command(process));

    let edges = core.mappings(process).unwrap().into_iter().flat_map(|it| [it.start, it.end.wrapping_sub(8)]);
    for at in edges.map(Address).chain(core.threads().iter().map(|thread| thread.registers.pc())).take(64) {
        let mut buffer = [0; 16];
        let length = core.read_some(at, &mut buffer);
        assert_eq!(core.byte(at), (length > 0).then_some(buffer[0]), "two reads of one address differ");
        assert!(length == 0 || !core.is_unmapped(at));
    }
});
