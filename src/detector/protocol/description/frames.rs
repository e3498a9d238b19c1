//! Holds frame rules against what a function's instructions do. Rules need be right only at calls.

use std::ops::Range;

use super::Description;
use crate::detector::arch::{
    CALLEE_SAVED, ENTRY_FRAME_SIZE, Effect, EffectDecoder, FRAME_POINTER, HAS_LINK_REGISTER, Prologue, RETURN_ADDRESS,
    STACK_POINTER, register_name,
};
use crate::detector::symbolize::{CallState, FrameFlow, FrameRules, Proof, Row, Saved, Value};
use crate::detector::target::Memory;
use crate::detector::trace::{Address, CallSite, Mistake, Untruth};

/// No more than this is read of one function, or of all those of one description.
const FUNCTION_LIMIT: u64 = 256 << 10;
const DESCRIPTION_LIMIT: u64 = 64 << 20;

/// Memory that begins with this many equal bytes has yet to be written.
const FILLER: usize = 8;

/// A function that had not been written when it was registered, or that did not agree with its description.
pub(super) struct OpenFunction {
    pub code: Range<Address>,
    untruth: Option<Untruth>,
}

pub(super) fn first_look(description: &Description, memory: &dyn Memory) -> Vec<OpenFunction> {
    // A symbol needs a look of its own only where it has code without rules.
    let is_covered =
        |code: &Range<Address>| rules_at(description, code.start).is_some_and(|it| it.code.end >= code.end);
    let symbols = description
        .functions
        .iter()
        .map(|function| &function.code)
        .filter(|code| !description.has_stray_rules && !is_covered(code));
    let (mut open, mut allowance) = (Vec::new(), DESCRIPTION_LIMIT);
    for code in description.rules.iter().map(|rules| &rules.code).chain(symbols) {
        let Some(left) = allowance.checked_sub(length_of(code)) else { break };
        allowance = left;
        let untruth = read(code, memory).map(|bytes| examine(&bytes, code.start, description));
        if untruth != Some(None) {
            open.push(OpenFunction { code: code.clone(), untruth: untruth.flatten() });
        }
    }
    open
}

impl OpenFunction {
    /// Whether its fault shows only on a stack that has a frame of it.
    pub fn has_bad_frame(&self) -> bool {
        matches!(self.untruth, Some(Untruth::WrongRule { .. } | Untruth::NoRules { .. }))
    }

    pub fn lacks_rules(&self) -> bool {
        matches!(self.untruth, Some(Untruth::NoRules { .. }))
    }

    /// For a function that is running, or is known in no other state.
    pub fn only_look(&self, description: &Description, memory: &dyn Memory) -> Option<Untruth> {
        examine(&read(&self.code, memory)?, self.code.start, description)
    }

    /// If the two looks disagree, one of them has seen other code in the same place, and nothing shows which.
    pub fn second_look(self, description: &Description, memory: &dyn Memory) -> Option<Untruth> {
        let Some(bytes) = read(&self.code, memory) else { return self.untruth };
        let now = examine(&bytes, self.code.start, description)?;
        self.untruth.is_none_or(|then| is_same(&then, &now)).then_some(now)
    }
}

/// A call's target may have been relocated or patched in between.
fn is_same(one: &Untruth, other: &Untruth) -> bool {
    match (one, other) {
        (Untruth::WrongRule { call, mistake }, Untruth::WrongRule { call: its_call, mistake: its_mistake }) => {
            (call.at, mistake) == (its_call.at, its_mistake)
        }
        (Untruth::NoRules { call }, Untruth::NoRules { call: its_call }) => call.at == its_call.at,
        _ => one == other,
    }
}

fn length_of(code: &Range<Address>) -> u64 {
    code.end.0.saturating_sub(code.start.0).min(FUNCTION_LIMIT)
}

/// `None` if there is no code there.
fn read(code: &Range<Address>, memory: &dyn Memory) -> Option<Vec<u8>> {
    let mut start = [0; FILLER];
    if length_of(code) >= FILLER as u64
        && (!memory.read(code.start, &mut start) || start.iter().all(|&byte| byte == start[0]))
    {
        return None;
    }
    let mut bytes = vec![0; length_of(code) as usize];
    let length = memory.read_some(code.start, &mut bytes);
    bytes.truncate(length);
    Some(bytes)
}

fn rules_at(description: &Description, at: Address) -> Option<&FrameRules> {
    let below = &description.rules[..description.rules.partition_point(|rules| rules.code.start <= at)];
    below.last().filter(|rules| rules.code.contains(&at))
}

/// The first thing that is wrong with the description of the function that has these bytes.
fn examine(bytes: &[u8], entry: Address, description: &Description) -> Option<Untruth> {
    let flow = FrameFlow::of(bytes, entry);
    if flow.is_unbalanced {
        return None;
    }
    let function = description
        .functions
        .binary_search_by_key(&entry, |it| it.code.start)
        .ok()
        .map(|index| &description.functions[index]);
    let site = |call: &CallState| CallSite {
        at: call.at,
        start: entry,
        function: function.map(|function| function.name.clone()),
        instruction: EffectDecoder::new(bytes, entry.0).text(call.at.0),
    };
    let own_rules = rules_at(description, entry).filter(|rules| rules.code.start == entry);
    let says_it_is_called = own_rules.is_some_and(|rules| says_it_is_called(rules, bytes));
    for call in &flow.calls {
        let inside = Address(call.returns_to.0.wrapping_sub(1));
        match rules_at(description, inside) {
            // After a call that never returns, the reading may have run on into the next function.
            Some(rules) if rules.code.start != entry => {}
            Some(rules) => {
                if let Some(mistake) = rules.row_at(inside).and_then(|row| mistake(row, call, &flow, says_it_is_called))
                {
                    return Some(Untruth::WrongRule { call: site(call), mistake });
                }
            }
            None if stops_a_debugger(call, Prologue::of(bytes)) => return Some(Untruth::NoRules { call: site(call) }),
            None => {}
        }
    }

    let function = function.filter(|_| own_rules.is_some())?;
    let is_named = |at: &Address| {
        let below = &description.named[..description.named.partition_point(|code| code.start <= *at)];
        below.last().is_some_and(|code| code.contains(at))
    };
    let beyond = flow.returns.iter().map(|&(at, _)| at).filter(|at| is_named(&entry) && !is_named(at)).max()?;
    let size = function.code.end.0 - entry.0;
    Some(Untruth::ShortSymbol { function: function.name.clone(), size, beyond: beyond.0 - entry.0 })
}

/// Whether the rules begin as at a function's entry, and first change once the code has moved the stack pointer.
///
/// Those of a cold part of a function, which is entered by a jump, may change after a `nop`.
fn says_it_is_called(rules: &FrameRules, bytes: &[u8]) -> bool {
    let Some(first) = rules.rows.first() else { return false };
    // Rules that never change are held only against a function whose very first instruction makes a frame.
    let end = rules.rows.get(1).map_or(first.start.saturating_add(1), |second| second.start);
    let (mut decoder, mut at) = (EffectDecoder::new(bytes, first.start), first.start);
    while at < end
        && let Some((_, next, effects)) = decoder.decode(at)
    {
        if effects.iter().any(|effect| matches!(effect, Effect::Copy { to: STACK_POINTER, .. })) {
            return first.frame == Some((STACK_POINTER, ENTRY_FRAME_SIZE));
        }
        at = next;
    }
    false
}

fn mistake(row: &Row, call: &CallState, flow: &FrameFlow, says_it_is_called: bool) -> Option<Mistake> {
    let (state, (base, said)) = (&call.state, row.frame?);
    let return_slot = match row.return_address {
        Saved::At(slot) => Some(slot),
        Saved::Unchanged if HAS_LINK_REGISTER => None,
        _ => return None,
    };
    let needed = if base == STACK_POINTER && state.has_called { Proof::All } else { Proof::Frame };
    if call.proof < needed && (state.has_called || !says_it_is_called) {
        return None;
    }

    let frame_mistake = |truth| Some(Mistake::Frame { base: register_name(base), said, truth });
    match (state.value_of(base), state.value_of(base).frame_offset()) {
        (_, Some(offset)) if offset.wrapping_add(said) != 0 => return frame_mistake(Some(offset.wrapping_neg())),
        (_, Some(_)) => {}
        (Value::Unknown, None) => return None,
        (Value::Computed, None) if state.has_escaped(STACK_POINTER) => return None,
        (Value::Computed, None) => return frame_mistake(None),
        // Other rules may be meant for code that runs in its caller's frame.
        _ => return frame_mistake(None).filter(|_| says_it_is_called),
    }

    let Some(return_slot) = return_slot else {
        // The call itself overwrites the link register.
        let truth = Some(state.slots_of(RETURN_ADDRESS).next()?);
        return Some(Mistake::Saved { register: register_name(RETURN_ADDRESS), said: None, truth });
    };
    if state.slots_of(RETURN_ADDRESS).all(|slot| slot != return_slot) {
        return Some(Mistake::ReturnAddress { said: return_slot, truth: state.slots_of(RETURN_ADDRESS).next()? });
    }
    CALLEE_SAVED.into_iter().zip(row.saved).filter(|&(register, _)| !state.has_escaped(register)).find_map(
        |(register, rule)| {
            let (slot, is_unchanged) = (state.slots_of(register).next(), state.is_unchanged(register));
            let said = match rule {
                Saved::At(said)
                    if said < 0
                        && state.slots_of(register).all(|slot| slot != said)
                        && (slot.is_some() || is_unchanged) =>
                {
                    Some(said)
                }
                // In some calling conventions it is an argument, which a function may spill and need not give back.
                Saved::Unchanged
                    if !is_unchanged
                        && state.value_of(register) != Value::Unknown
                        && slot.is_some()
                        && flow.restores(register) =>
                {
                    None
                }
                _ => return None,
            };
            Some(Mistake::Saved { register: register_name(register), said, truth: slot })
        },
    )
}

/// Without rules, gdb takes the frame to be what the function's first instructions make it.
fn stops_a_debugger(CallState { state, proof, .. }: &CallState, prologue: Prologue) -> bool {
    const FRAME_RECORD: i64 = -2 * ENTRY_FRAME_SIZE;
    let (stack, frame) = (state.value_of(STACK_POINTER).frame_offset(), state.value_of(FRAME_POINTER));
    let has_record = state.slots_of(FRAME_POINTER).any(|slot| slot == FRAME_RECORD);
    let is_understood = match prologue {
        Prologue::None => stack == Some(-ENTRY_FRAME_SIZE),
        Prologue::SavesLinkRegister => true,
        Prologue::PushesFramePointer => stack == Some(FRAME_RECORD),
        Prologue::SetsFramePointer => {
            has_record && (frame.frame_offset() == Some(FRAME_RECORD) || frame == Value::Unknown)
        }
    };
    *proof > Proof::None && !is_understood
}
