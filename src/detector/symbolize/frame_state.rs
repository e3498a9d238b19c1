//! What a function's registers and stack hold at some instruction, in terms of what they held at its entry.

use addr2line::gimli::Register;

use crate::detector::arch::{
    CALLEE_SAVED, ENTRY_FRAME_SIZE, Effect, HAS_LINK_REGISTER, REGISTER_COUNT, RETURN_ADDRESS, STACK_POINTER,
};

const WORD: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// What this register held at the entry, plus so much.
    Initial(Register, i64),
    /// The function has worked it out, or has read it from some other memory than its frame.
    Computed,
    /// It may be anything.
    Unknown,
}

impl Value {
    /// Its offset from the canonical frame address, if it points into the stack.
    pub fn frame_offset(self) -> Option<i64> {
        if let Self::Initial(STACK_POINTER, offset) = self { Some(offset.wrapping_sub(ENTRY_FRAME_SIZE)) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameState {
    registers: [Value; REGISTER_COUNT],
    /// The words that hold a value which the caller wants back, or a pointer into the stack, by their frame offsets.
    slots: Vec<(i64, Value)>,
    /// A bit for each register whose initial value may have gone to some place that is not tracked.
    escaped: u32,
    /// The function has called another, which is taken to have returned, and to have kept the stack pointer.
    pub has_called: bool,
}

impl FrameState {
    pub fn at_entry() -> Self {
        let registers = std::array::from_fn(|number| Value::Initial(Register(number as u16), 0));
        let mut state = Self { registers, slots: Vec::new(), escaped: 0, has_called: false };
        if !HAS_LINK_REGISTER {
            let return_address = std::mem::replace(&mut state.registers[usize::from(RETURN_ADDRESS.0)], Value::Unknown);
            state.slots.push((-ENTRY_FRAME_SIZE, return_address));
        }
        state
    }

    /// Whether the stack pointer and the return address are as at the entry.
    pub fn can_return(&self) -> bool {
        let is_on_top = self.slots_of(RETURN_ADDRESS).any(|slot| slot == -ENTRY_FRAME_SIZE);
        self.is_unchanged(STACK_POINTER)
            && if HAS_LINK_REGISTER { self.is_unchanged(RETURN_ADDRESS) } else { is_on_top }
    }

    pub fn value_of(&self, register: Register) -> Value {
        self.registers.get(usize::from(register.0)).copied().unwrap_or(Value::Unknown)
    }

    pub fn is_unchanged(&self, register: Register) -> bool {
        self.value_of(register) == Value::Initial(register, 0)
    }

    /// The frame offsets of the words that hold the initial value of `register`.
    pub fn slots_of(&self, register: Register) -> impl Iterator<Item = i64> {
        self.slots.iter().filter(move |&&(_, value)| value == Value::Initial(register, 0)).map(|&(offset, _)| offset)
    }

    pub fn has_escaped(&self, register: Register) -> bool {
        self.escaped >> register.0 & 1 != 0
    }

    fn escape(&mut self, value: Value) {
        if let Value::Initial(register, _) = value {
            self.escaped |= 1 << register.0;
        }
    }

    pub fn apply(&mut self, effect: Effect) {
        let (to, value) = match effect {
            Effect::Copy { to, from, plus } => match self.value_of(from) {
                Value::Initial(register, offset) => (to, Value::Initial(register, offset.wrapping_add(plus))),
                other => (to, other),
            },
            Effect::Load { to, base, offset } => (to, self.load(self.value_of(base), offset)),
            Effect::Store { base, offset, size, from } => {
                let value = from.map_or(Value::Computed, |from| self.value_of(from));
                return self.store(self.value_of(base), offset, size, value);
            }
            Effect::Read(register) => return self.escape(self.value_of(register)),
            // An aligned or lowered stack pointer still points into the frame.
            Effect::Write(STACK_POINTER) => (STACK_POINTER, Value::Unknown),
            Effect::Write(register) => (register, Value::Computed),
        };
        self.registers[usize::from(to.0)] = value;
    }

    fn load(&self, base: Value, offset: i64) -> Value {
        match (base, base.frame_offset()) {
            (_, Some(start)) => {
                let slot = self.slots.iter().find(|&&(place, _)| place == start.wrapping_add(offset));
                slot.map_or(Value::Unknown, |&(_, value)| value)
            }
            (Value::Unknown, None) => Value::Unknown,
            _ => Value::Computed,
        }
    }

    /// A store through any other pointer than one into the frame is taken to miss the saved registers.
    fn store(&mut self, base: Value, offset: i64, size: i64, value: Value) {
        let Some(start) = base.frame_offset().map(|start| start.wrapping_add(offset)) else {
            return self.escape(value);
        };
        self.slots.retain(|&(place, _)| !(1 - WORD..size).contains(&place.wrapping_sub(start)));
        let is_kept = |register| register == RETURN_ADDRESS || CALLEE_SAVED.contains(&register);
        if matches!(value, Value::Initial(register, 0) if is_kept(register)) || value.frame_offset().is_some() {
            self.slots.push((start, value));
        }
    }

    /// The function is about to call another, which overwrites whatever lies below the stack pointer.
    pub fn enter_call(&mut self) {
        if let Some(bottom) = self.value_of(STACK_POINTER).frame_offset() {
            self.slots.retain(|&(place, _)| place >= bottom);
        }
    }

    pub fn return_from_call(&mut self) {
        self.has_called = true;
        for register in
            (0..REGISTER_COUNT as u16).map(Register).filter(|it| *it != STACK_POINTER && !CALLEE_SAVED.contains(it))
        {
            let value = std::mem::replace(&mut self.registers[usize::from(register.0)], Value::Unknown);
            self.escape(value);
        }
    }

    /// Keeps only what also holds in `other`, and says whether that has changed anything.
    pub fn join(&mut self, other: &Self) -> bool {
        let before = self.clone();
        self.slots.retain(|slot| other.slots.contains(slot));
        for number in (0..REGISTER_COUNT).filter(|&number| before.registers[number] != other.registers[number]) {
            self.registers[number] = Value::Unknown;
            // Unless it has been saved by now, the value may yet be saved without that being seen.
            for value in [before.registers[number], other.registers[number]] {
                if self.slots.iter().all(|&(_, saved)| saved != value) {
                    self.escape(value);
                }
            }
        }
        self.escaped |= other.escaped;
        self.has_called |= other.has_called;
        *self != before
    }
}
