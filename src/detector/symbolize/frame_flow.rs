//! Follows a function's instructions from its entry, to learn how its frame stands at each call that it makes.
//!
//! The reading assumes that the function is entered by a call, and that each of its own calls returns with the stack
//! pointer as it was. Neither always holds. A return that finds the stack as it was at the entry bears both out, for
//! the paths that lead to it, so each call says whether there is one.

use std::collections::{BTreeMap, BTreeSet};

use addr2line::gimli::Register;

use super::frame_state::FrameState;
use crate::detector::arch::{Destination, Effect, EffectDecoder, Flow, STACK_POINTER};
use crate::detector::trace::Address;

/// A function is given up once this many instructions have been read for each of its bytes.
const READS_PER_BYTE: usize = 8;

/// What a return that lies ahead proves of a call's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    None,
    /// All but the stack pointer, which is set from another register on the way.
    Frame,
    All,
}

pub struct CallState {
    pub at: Address,
    /// Unwinders look the rules up at the byte before this.
    pub returns_to: Address,
    pub state: FrameState,
    pub proof: Proof,
}

#[derive(Default)]
pub struct FrameFlow {
    pub calls: Vec<CallState>,
    /// Each `ret` that always finds the stack as it was at the entry, with a state in which it is reached.
    pub returns: Vec<(Address, FrameState)>,
    /// Some `ret` finds it otherwise, so an assumption is wrong.
    pub is_unbalanced: bool,
}

/// Instructions up to a call, a jump or a return.
struct Block {
    start: FrameState,
    next: Vec<u64>,
    sets_stack_pointer: bool,
    last: Last,
}

enum Last {
    Call(CallState),
    Return(Address, FrameState),
    Other,
}

impl FrameFlow {
    /// `code` is the function's, and is at `entry`.
    pub fn of(code: &[u8], entry: Address) -> Self {
        let (mut decoder, mut allowance) = (EffectDecoder::new(code, entry.0), READS_PER_BYTE * code.len());
        let block = |start| Block { start, next: Vec::new(), sets_stack_pointer: false, last: Last::Other };
        let (mut blocks, mut due) =
            (BTreeMap::from([(entry.0, block(FrameState::at_entry()))]), BTreeSet::from([entry.0]));
        while let Some(at) = due.pop_first() {
            let stop = blocks.range(at..).nth(1).map(|(&next, _)| next);
            let Some(current) = blocks.get_mut(&at) else { continue };
            let Some(end) = current.read(at, stop, &mut decoder, &mut allowance) else { return Self::default() };
            current.next.retain(|next| next.wrapping_sub(entry.0) < code.len() as u64);
            for next in current.next.clone() {
                match blocks.get_mut(&next) {
                    Some(known) => due.extend(known.start.join(&end).then_some(next)),
                    None => {
                        blocks.insert(next, block(end.clone()));
                        due.insert(next);
                    }
                }
            }
        }
        Self::from_blocks(blocks)
    }

    fn from_blocks(blocks: BTreeMap<u64, Block>) -> Self {
        let (proofs, mut flow, mut doubtful) = (proofs(&blocks), Self::default(), Vec::new());
        for block in blocks.into_values() {
            match block.last {
                Last::Call(call) => {
                    let proof = block.next.first().and_then(|next| proofs.get(next)).copied().unwrap_or(Proof::None);
                    flow.calls.push(CallState { proof, ..call });
                }
                Last::Return(at, state) if state.can_return() => flow.returns.push((at, state)),
                Last::Return(at, state) => {
                    flow.is_unbalanced |= state.value_of(STACK_POINTER).frame_offset().is_some();
                    doubtful.push(at);
                }
                Last::Other => {}
            }
        }
        flow.returns.retain(|(at, _)| !doubtful.contains(at));
        flow
    }

    /// Whether the function returns, and always with the caller's value in `register`.
    pub fn restores(&self, register: Register) -> bool {
        !self.returns.is_empty() && self.returns.iter().all(|(_, state)| state.is_unchanged(register))
    }
}

/// The best proof that lies ahead of each block's start.
fn proofs(blocks: &BTreeMap<u64, Block>) -> BTreeMap<u64, Proof> {
    let edges =
        BTreeSet::from_iter(blocks.iter().flat_map(|(&from, block)| block.next.iter().map(move |&to| (to, from))));
    let returns =
        blocks.iter().filter(|(_, block)| matches!(&block.last, Last::Return(_, state) if state.can_return()));
    let (mut due, mut proofs) = (Vec::from_iter(returns.map(|(&at, _)| (at, Proof::All))), BTreeMap::new());
    while let Some((at, ahead)) = due.pop() {
        let proof = if blocks[&at].sets_stack_pointer { Proof::Frame } else { ahead };
        if proofs.get(&at) < Some(&proof) {
            proofs.insert(at, proof);
            due.extend(edges.range((at, 0)..=(at, u64::MAX)).map(|&(_, from)| (from, proof)));
        }
    }
    proofs
}

impl Block {
    /// Reads the block at `at`, which ends at `stop` at the latest, and gives the state in which it is left.
    fn read(
        &mut self,
        mut at: u64,
        stop: Option<u64>,
        decoder: &mut EffectDecoder<'_>,
        allowance: &mut usize,
    ) -> Option<FrameState> {
        let mut state = self.start.clone();
        self.last = Last::Other;
        self.next = loop {
            *allowance = allowance.checked_sub(1)?;
            let Some((flow, next, effects)) = decoder.decode(at) else { break Vec::new() };
            for &effect in effects {
                self.sets_stack_pointer |= match effect {
                    Effect::Copy { to, from, .. } => to == STACK_POINTER && from != STACK_POINTER,
                    Effect::Load { to, .. } => to == STACK_POINTER,
                    _ => false,
                };
                state.apply(effect);
            }
            match flow {
                Flow::Next if Some(next) == stop => break vec![next],
                Flow::Next => at = next,
                Flow::Branch(target) => break vec![next, target],
                Flow::Jump(Some(Destination::Direct(target))) => break vec![target],
                Flow::Jump(_) | Flow::Trap => break Vec::new(),
                Flow::Call(_) => {
                    state.enter_call();
                    let (at, returns_to) = (Address(at), Address(next));
                    self.last = Last::Call(CallState { at, returns_to, state: state.clone(), proof: Proof::None });
                    state.return_from_call();
                    break vec![next];
                }
                Flow::Return => {
                    self.last = Last::Return(Address(at), state.clone());
                    break Vec::new();
                }
            }
        };
        Some(state)
    }
}
