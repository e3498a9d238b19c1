//! The detector's readers of unwind tables, and of the code that they are held against.

#![no_main]

use jitsan::detector::protocol::unwind::table;
use jitsan::detector::symbolize::FrameFlow;
use jitsan::detector::target::Memory;
use jitsan::detector::trace::{Address, Unit};

const START: u64 = 0x1000;

/// Whole pages, as a process has.
struct Pages(Vec<u8>);

impl Memory for Pages {
    fn read_some(&self, at: Address, buffer: &mut [u8]) -> usize {
        let rest = at.0.checked_sub(START).and_then(|offset| self.0.get(offset as usize..)).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        length
    }

    fn is_gone(&self) -> bool {
        false
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let flow = FrameFlow::of(bytes, Address(START));
    assert!(flow.calls.iter().all(|call| call.at < call.returns_to && call.returns_to.0 <= START + bytes.len() as u64));

    let mut pages = Pages(bytes.to_vec());
    pages.0.resize(bytes.len().next_multiple_of(4096), 0);
    // The first FDE of a compiler's table is at 24.
    for (offset, unit) in [(0, Unit::Section), (24, Unit::Section), (24, Unit::Fde)] {
        let reading = table::read(&pages, Address(START + offset), unit);
        assert!(
            reading.table.code.iter().all(|code| code.start < code.end) && reading.table.size <= pages.0.len() as u64
        );
        let loss = reading.footprint.and_then(|footprint| footprint.loss(&pages));
        assert_eq!(loss, None, "an unchanged table would be called stale");
    }
});
