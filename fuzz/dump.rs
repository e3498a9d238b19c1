//! The detector's reader of jitdumps.

#![no_main]

use jitsan::detector::protocol::dump::reader::Reader;

/// Reads a file that has each of these lengths in turn, and gives all that comes of it.
fn read(bytes: &[u8], lengths: &[usize]) -> String {
    let (mut reader, mut loads) = (Reader::default(), Vec::new());
    for &length in lengths {
        let rest = &bytes[reader.offset as usize..length];
        reader.read(rest, length as u64, |load, code, _| loads.push((load, code.len()))).expect("memory can be read");
    }
    format!("{:?}", (loads, reader.records, &reader.flaws, reader.flaw_at_end(bytes.len() as u64)))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (half, whole) = (bytes.len() / 2, bytes.len());
    assert_eq!(read(bytes, &[whole]), read(bytes, &[half, whole]), "it matters when a dump is read");
});
