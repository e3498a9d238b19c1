//! Turns a stopped thread's registers into frames.

use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, Unwinder as _};

use super::Binary;
use crate::detector::arch::{Registers, UnwindCache, UnwindTables};
use crate::detector::target::Memory;
use crate::detector::trace::{Address, Frame, Stack};

/// ORC puts some 40 frames of its own between the hook and its caller.
const MAX_FRAMES: usize = 128;

/// Stacks are shared between events until this many different ones have been seen.
const REMEMBERED_STACKS: usize = 4096;

/// How much of a stack is copied at a time.
const CHUNK: usize = 4096;

#[derive(Clone, Default)]
struct SectionData(Option<Arc<Binary>>, Range<usize>);

impl Deref for SectionData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |binary| &binary.bytes()[self.1.clone()])
    }
}

/// Unwinds the threads of one address space, for as long as its modules stay the same.
pub struct Unwinder {
    tables: UnwindTables<SectionData>,
    cache: UnwindCache,
    modules: Vec<(Range<u64>, u64, Arc<Binary>)>,
    stacks: HashMap<Vec<u64>, Stack>,
}

impl Unwinder {
    /// Takes each module with its bias.
    pub fn new<'a>(loaded: impl Iterator<Item = (&'a Arc<Binary>, u64)>) -> Self {
        let (mut tables, mut modules) = (UnwindTables::new(), Vec::new());
        for (binary, bias) in loaded {
            let section = |name: &str| {
                binary
                    .section(name)
                    .map(|(addresses, bytes)| (addresses, SectionData(Some(binary.clone()), bytes)))
                    .unzip()
            };
            let (eh_frame_svma, eh_frame) = section(".eh_frame");
            let (eh_frame_hdr_svma, eh_frame_hdr) = section(".eh_frame_hdr");
            let span = binary.span();
            let sections = ExplicitModuleSectionInfo {
                base_svma: span.start,
                text_svma: section(".text").0,
                eh_frame_svma,
                eh_frame,
                eh_frame_hdr_svma,
                eh_frame_hdr,
                ..Default::default()
            };
            let span = span.start.wrapping_add(bias)..span.end.wrapping_add(bias);
            tables.add_module(framehop::Module::new(String::new(), span.clone(), span.start, sections));
            modules.push((span, bias, Arc::clone(binary)));
        }
        Self { tables, cache: UnwindCache::new(), modules, stacks: HashMap::new() }
    }

    /// The stack of the thread that has these registers.
    pub fn unwind(&mut self, registers: &Registers, memory: &dyn Memory) -> Stack {
        let (mut chunk, mut start, mut length) = ([0; CHUNK], 0, 0);
        let mut word = |address: u64| {
            if address < start || address - start >= (length as u64).saturating_sub(7) {
                // A frame's saved registers lie just below its return address, which is read first.
                start = address.saturating_sub(64).max(registers.sp().0.min(address));
                length = memory.read_some(Address(start), &mut chunk);
            }
            let bytes = chunk[..length].get((address - start) as usize..).and_then(|rest| rest.first_chunk());
            bytes.map(|bytes| u64::from_le_bytes(*bytes)).ok_or(())
        };
        let mut frames =
            self.tables.iter_frames(registers.pc().0, registers.for_unwinding(), &mut self.cache, &mut word);
        let addresses: Vec<u64> = std::iter::from_fn(|| frames.next().ok().flatten())
            .map(|frame| frame.address_for_lookup())
            .take(MAX_FRAMES)
            .collect();

        if let Some(stack) = self.stacks.get(&addresses) {
            return stack.clone();
        }
        if self.stacks.len() == REMEMBERED_STACKS {
            self.stacks.clear();
        }
        let stack = Stack::new(addresses.iter().map(|&address| self.frame(address)).collect());
        self.stacks.insert(addresses, stack.clone());
        stack
    }

    pub fn frame(&self, address: u64) -> Frame {
        match self.modules.iter().find(|(span, ..)| span.contains(&address)) {
            Some((_, bias, binary)) => {
                Frame { module: Some(Arc::clone(&binary.module)), address: address.wrapping_sub(*bias) }
            }
            None => Frame { module: None, address },
        }
    }
}
