//! Turns a stopped thread's registers into frames.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Deref, Range};
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};

use super::{Binary, Row};
use crate::detector::arch::{self, HAS_LINK_REGISTER, Registers, SIGNAL_RETURN, UnwindCache, UnwindTables};
use crate::detector::target::Memory;
use crate::detector::trace::{Address, Frame, MAX_FRAMES, Stack, StackEnd};

/// Stacks are shared between events until this many different ones have been seen.
const REMEMBERED_STACKS: usize = 4096;

/// How much of a stack is copied at a time.
const CHUNK: usize = 4096;

#[derive(Clone, Default)]
enum SectionData {
    #[default]
    Absent,
    InFile(Arc<Binary>, Range<usize>),
}

impl Deref for SectionData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Absent => &[],
            Self::InFile(binary, place) => &binary.bytes()[place.clone()],
        }
    }
}

pub struct Walk {
    /// Innermost first.
    pub points: Vec<ResumePoint>,
    pub end: StackEnd,
}

/// A frame, by the address of the instruction that it goes on with.
#[derive(Clone, Copy)]
pub enum ResumePoint {
    /// The thread was stopped there, or a signal interrupted it there.
    Interrupted(Address),
    AfterCall(Address),
}

impl ResumePoint {
    pub fn address(self) -> Address {
        let (Self::Interrupted(address) | Self::AfterCall(address)) = self;
        address
    }

    /// An address inside the instruction that the frame is at.
    pub fn inside(self) -> Address {
        Address(self.address().0 - u64::from(matches!(self, Self::AfterCall(_))))
    }
}

/// Unwinds the threads of one address space.
#[derive(Default)]
pub struct Unwinder {
    tables: UnwindTables<SectionData>,
    cache: UnwindCache,
    /// `start -> (end, bias, file)`.
    modules: BTreeMap<u64, (u64, u64, Arc<Binary>)>,
    stacks: HashMap<Vec<u64>, Stack>,
    /// Whether each return address is that of a signal's handler.
    signal_returns: HashMap<u64, bool, foldhash::fast::FixedState>,
    rows: HashMap<u64, Option<Row>, foldhash::fast::FixedState>,
}

impl Unwinder {
    pub fn add(&mut self, binary: &Arc<Binary>, bias: u64) {
        let section = |name: &str| {
            binary
                .section(name)
                .map(|(addresses, bytes)| (addresses, SectionData::InFile(binary.clone(), bytes)))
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
        self.tables.add_module(framehop::Module::new(String::new(), span.clone(), span.start, sections));
        self.modules.insert(span.start, (span.end, bias, Arc::clone(binary)));
        self.forget_addresses();
    }

    pub fn remove(&mut self, binary: &Binary, bias: u64) {
        let start = binary.span().start.wrapping_add(bias);
        self.tables.remove_module(start);
        self.modules.remove(&start);
        self.forget_addresses();
    }

    fn forget_addresses(&mut self) {
        self.stacks.clear();
        self.signal_returns.clear();
        self.rows.clear();
    }

    /// The frames of the thread that has these registers, innermost first. JIT code is unwound by its frame pointers.
    pub fn walk(&mut self, registers: &Registers, memory: &dyn Memory) -> Vec<ResumePoint> {
        self.walk_with(registers, memory, |_| None).points
    }

    /// The same, with `jit_rules` for the code in no file that has any.
    pub fn walk_with(
        &mut self,
        registers: &Registers,
        memory: &dyn Memory,
        mut jit_rules: impl FnMut(Address) -> Option<Row>,
    ) -> Walk {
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
        let (mut points, mut saved) = (vec![ResumePoint::Interrupted(registers.pc())], registers.for_unwinding());
        let mut frame = FrameAddress::InstructionPointer(registers.pc().0);
        while points.len() < MAX_FRAMES {
            let at = frame.address_for_lookup();
            let is_in_file = self.module_at(at).is_some();
            let row = if is_in_file { self.file_rules(at) } else { jit_rules(Address(at)) };
            let caller = match row.filter(Row::is_plain) {
                Some(row) => match row.unwind(&saved, frame.is_return_address(), |at| word(at).ok()) {
                    Some((caller, registers)) => {
                        saved = registers;
                        caller
                    }
                    None if is_in_file => break,
                    None => return Walk { points, end: StackEnd::BadRules },
                },
                None => match self.tables.unwind_frame(frame, &mut saved, &mut self.cache, &mut word) {
                    Ok(Some(caller)) => caller,
                    Ok(None) if is_in_file => break,
                    Ok(None) | Err(_) => return Walk { points, end: StackEnd::NoRules },
                },
            };
            let Some(after_call) = FrameAddress::from_return_address(caller) else { break };
            if self.is_signal_return(caller, memory)
                && let Some((pc, interrupted)) = arch::interrupted(&saved, |at| word(at).ok())
            {
                (frame, saved) = (FrameAddress::InstructionPointer(pc), interrupted);
                points.push(ResumePoint::Interrupted(Address(pc)));
            } else {
                frame = after_call;
                points.push(ResumePoint::AfterCall(Address(caller)));
            }
        }
        Walk { points, end: StackEnd::Outermost }
    }

    /// framehop cannot read the rules of a function that signs its return address, so on such a CPU they are read here.
    fn file_rules(&mut self, address: u64) -> Option<Row> {
        if !HAS_LINK_REGISTER {
            return None;
        }
        if self.rows.len() == REMEMBERED_STACKS {
            self.rows.clear();
        }
        let (_, (_, bias, binary)) = self.modules.range(..=address).next_back()?;
        self.rows.entry(address).or_insert_with(|| binary.row_at(address.wrapping_sub(*bias))).clone()
    }

    fn is_signal_return(&mut self, address: u64, memory: &dyn Memory) -> bool {
        if self.signal_returns.len() == REMEMBERED_STACKS {
            self.signal_returns.clear();
        }
        *self.signal_returns.entry(address).or_insert_with(|| memory.holds(Address(address), SIGNAL_RETURN))
    }

    /// The stack of the thread that has these registers.
    pub fn unwind(&mut self, registers: &Registers, memory: &dyn Memory) -> Stack {
        let addresses: Vec<u64> = self.walk(registers, memory).into_iter().map(|point| point.inside().0).collect();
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

    /// The bias and the file of the module at `address`.
    fn module_at(&self, address: u64) -> Option<(u64, &Binary)> {
        let (_, (end, bias, binary)) = self.modules.range(..=address).next_back()?;
        (address < *end && binary.occupies(address.wrapping_sub(*bias))).then_some((*bias, binary))
    }

    pub fn frame(&self, address: u64) -> Frame {
        match self.module_at(address) {
            Some((bias, binary)) => {
                Frame { module: Some(Arc::clone(&binary.module)), address: address.wrapping_sub(bias) }
            }
            None => Frame { module: None, address },
        }
    }
}
