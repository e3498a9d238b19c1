//! A thread's hardware watchpoints.
//!
//! They trap before their instruction, and again at each try. So the thread is stepped without them, and a store is
//! reported once that is done. An exclusive store would never succeed so, since each trap makes it fail. Its loop runs
//! on to hardware breakpoints at its exits.

use std::ffi::c_int;

use nix::unistd::Pid;
use yaxpeax_arm::armv8::a64::Opcode;

use super::decode::{decode, fetch, flow_of, register};
use super::registers::{Registers, read_set, write_set};
use crate::detector::arch::terms::{Destination, Flow, ReadWord, Watch};
use crate::detector::trace::Address;

/// Arm's own cores have four, and six breakpoints.
pub const WATCHPOINT_SLOTS: usize = 4;

const NT_ARM_HW_BREAK: c_int = 0x402;
const NT_ARM_HW_WATCH: c_int = 0x403;

/// Which bytes a slot is for, what it waits for, and that it is on in user mode.
const EIGHT_BYTE_STORES: u64 = 0xff << 5 | 2 << 3 | 0b101;
const EXECUTION: u64 = 0xf << 5 | 0b101;

/// The architecture promises progress only to an exclusive pair within 128 bytes.
const LONGEST_PAIR: u64 = 32;

#[derive(Default)]
pub struct DebugRegisters {
    wanted: Vec<Watch>,
    /// How many slots of each kind are on.
    used: [usize; 2],
    /// The store that has trapped, and has yet to be made.
    store: Option<Watch>,
    detour: Option<Detour>,
}

/// How the thread is getting past its instruction.
enum Detour {
    Step,
    /// The loop's exits, each with whether it lies behind the store, and the register that says if that has failed.
    Exclusive {
        exits: Vec<(Address, bool)>,
        status: u16,
    },
}

impl DebugRegisters {
    pub fn set(&mut self, tid: Pid, watches: Vec<Watch>) -> nix::Result<()> {
        if watches == self.wanted {
            return Ok(());
        }
        self.wanted.clear();
        self.detour.take_if(|detour| matches!(detour, Detour::Exclusive { .. }));
        self.load(tid, &watches)?;
        self.wanted = watches;
        Ok(())
    }

    fn load(&mut self, tid: Pid, watches: &[Watch]) -> nix::Result<()> {
        let (mut stores, mut instructions) = (Vec::new(), Vec::new());
        for watch in watches {
            match *watch {
                Watch::Store(word) => stores.push([word.0, EIGHT_BYTE_STORES]),
                Watch::Run(instruction) => instructions.push([instruction.0, EXECUTION]),
            }
        }
        for ((set, mut slots), used) in
            [(NT_ARM_HW_WATCH, stores), (NT_ARM_HW_BREAK, instructions)].into_iter().zip(&mut self.used)
        {
            let count = slots.len();
            *used = count.max(*used);
            slots.resize(*used, [0, 0]);
            if !slots.is_empty() {
                // The first word only tells a reader how many slots there are.
                write_set(
                    tid,
                    set,
                    &Vec::from_iter([0].iter().chain(slots.as_flattened()).flat_map(|it| it.to_le_bytes())),
                )?;
            }
            *used = count;
        }
        Ok(())
    }

    /// Also clears the slots that an earlier tracer has left on, which outlive it.
    pub fn wipe(&mut self, tid: Pid) {
        for (set, used) in [NT_ARM_HW_WATCH, NT_ARM_HW_BREAK].into_iter().zip(&mut self.used) {
            let state = read_set::<{ 8 + 16 * WATCHPOINT_SLOTS }>(tid, set).unwrap_or([0; _]);
            // A slot is an address, and then its control word.
            let last_on = state[8..].chunks(16).rposition(|slot| slot[8] & 1 != 0);
            *used = last_on.map_or(0, |index| index + 1);
        }
        // It fails only if the thread has been killed, or can have no watchpoints.
        let _ = self.load(tid, &[]);
        *self = Self::default();
    }

    pub fn fired(&mut self, tid: Pid, address: Address, registers: &Registers) -> Option<Watch> {
        if let Some(Detour::Exclusive { exits, status }) = self.detour.take() {
            let (store, is_behind) = (self.store.take(), exits.contains(&(registers.pc(), true)));
            if is_behind && registers.raw.regs[usize::from(status)] as u32 != 0 {
                // A weak compare-and-swap tries again by some way of its own, and would fail each time that it trapped.
                self.wipe(tid);
                return None;
            }
            self.restore(tid);
            return store.filter(|_| is_behind);
        }
        if address == registers.pc() {
            self.store = None;
            return Some(Watch::Run(address));
        }
        // The address may be any that the instruction stores to.
        let distance =
            |watch: &&Watch| if let Watch::Store(word) = watch { word.0.abs_diff(address.0) } else { u64::MAX };
        self.store = self.wanted.iter().min_by_key(distance).copied();
        None
    }

    pub fn make_way(&mut self, tid: Pid, registers: &Registers, word: ReadWord<'_>) -> bool {
        if self.store.is_none() && !self.wanted.contains(&Watch::Run(registers.pc())) {
            return false;
        }
        let detour = self.store.and_then(|_| exclusive_loop(registers.pc(), word)).unwrap_or(Detour::Step);
        let meanwhile = match &detour {
            Detour::Step => Vec::new(),
            Detour::Exclusive { exits, .. } => exits.iter().map(|&(exit, _)| Watch::Run(exit)).collect(),
        };
        // If there are too few slots for that, the thread stays unwatched until it reaches one that has been set.
        let _ = self.load(tid, &meanwhile);
        matches!(self.detour.insert(detour), Detour::Step)
    }

    pub fn restore(&mut self, tid: Pid) {
        // They have been accepted before.
        let _ = self.load(tid, &self.wanted.clone());
    }

    pub fn stepped(&mut self) -> Option<Option<Watch>> {
        self.detour.take_if(|detour| matches!(detour, Detour::Step)).map(|_| self.store.take())
    }
}

/// The loop around the instruction at `store`, if that is an exclusive store. The branch after it belongs to the loop.
fn exclusive_loop(store: Address, word: ReadWord<'_>) -> Option<Detour> {
    use Opcode::*;
    let instruction = |at: u64| decode(fetch(Address(at), word)?);
    let stores = |it: &_| matches!(it, STXR | STLXR | STXP | STLXP | STXRB | STLXRB | STXRH | STLXRH);
    let status = register(instruction(store.0).filter(|it| stores(&it.opcode))?.operands[0])?;
    let loads = |it: &_| matches!(it, LDXR | LDAXR | LDXP | LDAXP | LDXRB | LDAXRB | LDXRH | LDAXRH);
    let mut before = (1..LONGEST_PAIR).map(|count| store.0.wrapping_sub(4 * count));
    let body = before.find(|&at| instruction(at).is_some_and(|it| loads(&it.opcode)))?..store.0 + 8;

    let mut exits = vec![(Address(body.end), true)];
    for at in body.clone().step_by(4) {
        if let Flow::Branch(to) | Flow::Jump(Some(Destination::Direct(to))) = flow_of(&instruction(at)?, at, |_| None)
            && !body.contains(&to)
            && exits.iter().all(|&(exit, _)| exit.0 != to)
        {
            exits.push((Address(to), at > store.0));
        }
    }
    Some(Detour::Exclusive { exits, status })
}
