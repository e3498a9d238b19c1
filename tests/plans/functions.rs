//! Machine code with frame rules, for `tests/subjects/toy/generated.c`. The rules are true unless a lie has been planted.
//!
//! The numbers stand for the values of that file's enumerations.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};

/// The callee-saved registers, by their numbers in instructions and in DWARF.
const SAVED: [(u8, u8); 6] = [(3, 3), (5, 6), (12, 12), (13, 13), (14, 14), (15, 15)];
const RBP: (u8, u8) = SAVED[1];
const RSP: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lie {
    FrameSize,
    SavedSlot,
    SaveLeftOut,
    ArgumentsLeftOut,
    FramePointerNotSet,
    ReturnAddressSlot,
    StagingBuffer,
    FarAway,
    ShortSymbol,
    NoRules,
}

impl Lie {
    pub fn rule(self) -> &'static str {
        match self {
            Self::StagingBuffer | Self::FarAway => "misplaced-code",
            Self::ShortSymbol | Self::NoRules => "bad-image",
            _ => "wrong-frames",
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Plain,
    WithStackArguments,
    BehindABranch,
    InALoop,
    /// Only a function with a frame pointer does this.
    AfterAlloca,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub lie: Option<Lie>,
    consumer: u8,
    timing: u8,
    has_frame_pointer: bool,
    saved: Vec<(u8, u8)>,
    saves_by_moves: bool,
    locals: u16,
    calls: Vec<Call>,
    /// The rules follow each instruction, and not only the calls.
    is_precise: bool,
    leaves_early: bool,
    victim: Index,
}

pub fn functions(is_false: bool) -> impl Strategy<Value = Function> {
    use Lie::*;
    let lies = &[
        FrameSize,
        SavedSlot,
        SaveLeftOut,
        ArgumentsLeftOut,
        FramePointerNotSet,
        ReturnAddressSlot,
        StagingBuffer,
        FarAway,
        ShortSymbol,
        NoRules,
    ];
    let calls = &[Call::Plain, Call::WithStackArguments, Call::BehindABranch, Call::InALoop, Call::AfterAlloca];
    let frame = (any::<bool>(), subsequence(&SAVED[..], 0..=6).prop_shuffle(), any::<bool>(), 0..300_u16);
    let rest = (vec(select(&calls[..]), 1..4), any::<bool>(), any::<bool>(), any::<Index>());
    (select(&lies[..]), 0..4_u8, 0..4_u8, frame, rest).prop_map(move |(lie, consumer, timing, frame, rest)| {
        let ((has_frame_pointer, saved, saves_by_moves, locals), (calls, is_precise, leaves_early, victim)) =
            (frame, rest);
        let lie = is_false.then_some(lie);
        Function {
            lie,
            consumer,
            timing,
            has_frame_pointer,
            saved,
            saves_by_moves,
            locals,
            calls,
            is_precise,
            leaves_early,
            victim,
        }
        .fit_for_its_lie()
    })
}

#[derive(Default)]
struct Assembler {
    code: Vec<u8>,
    rules: Vec<u8>,
    /// How much of the code the rules have advanced over.
    described: usize,
    is_precise: bool,
}

impl Assembler {
    fn emit(&mut self, bytes: &[u8]) {
        self.code.extend(bytes);
    }

    /// Adds a rule that holds from here on. Imprecise rules of the prologue hold from the start.
    fn rule(&mut self, operation: u8, operands: &[u32]) {
        if self.is_precise {
            let distance = self.code.len() - std::mem::replace(&mut self.described, self.code.len());
            self.rules.extend([0x02, distance as u8]);
        }
        self.rules.push(operation);
        for &operand in operands {
            self.rules.extend([operand as u8 | 0x80, (operand >> 7) as u8]);
        }
    }

    fn push_or_pop(&mut self, opcode: u8, register: u8) {
        self.code.extend((register >= 8).then_some(0x41));
        self.code.push(opcode | register & 7);
    }

    /// An instruction with a register and `offset(%rsp)` as its operands.
    fn on_stack(&mut self, opcode: u8, register: u8, offset: u32) {
        self.emit(&[0x48 | (register >> 3) << 2, opcode, 0x84 | (register & 7) << 3, 0x24]);
        self.emit(&offset.to_le_bytes());
    }

    /// Emits a short jump, and gives the place from which it counts.
    fn jump(&mut self, opcode: u8) -> usize {
        self.emit(&[opcode, 0]);
        self.code.len()
    }

    fn land(&mut self, jump: usize, target: usize) {
        self.code[jump - 1] = target.wrapping_sub(jump) as u8;
    }
}

const DEFINE_OFFSET: u8 = 0x0e;
const DEFINE: u8 = 0x0c;
const SAVED_AT: u8 = 0x05;
const STORE: u8 = 0x89;
const LOAD: u8 = 0x8b;

impl Function {
    fn fit_for_its_lie(mut self) -> Self {
        match self.lie {
            Some(Lie::SavedSlot | Lie::SaveLeftOut) if !self.saved.contains(&SAVED[0]) => self.saved.push(SAVED[0]),
            Some(Lie::FramePointerNotSet) => (self.has_frame_pointer, self.calls) = (true, vec![Call::Plain]),
            Some(Lie::ArgumentsLeftOut) => (self.has_frame_pointer, self.calls[0]) = (false, Call::WithStackArguments),
            Some(Lie::ShortSymbol) => self.consumer |= 2,
            Some(Lie::NoRules) => (self.consumer, self.has_frame_pointer) = (2, false),
            // A relative pointer does not reach so far.
            Some(Lie::StagingBuffer) if self.consumer == 1 => self.consumer = 0,
            _ => {}
        }
        self.saved.retain(|&register| register != RBP || !self.has_frame_pointer);
        self
    }

    fn tells(&self, lie: Lie) -> bool {
        self.lie == Some(lie)
    }

    /// As `struct record`.
    pub fn record(&self) -> Vec<u8> {
        let Assembler { mut code, mut rules, .. } = self.assemble();
        let mishaps = [Lie::StagingBuffer, Lie::FarAway, Lie::ShortSymbol, Lie::NoRules];
        let mishap = mishaps.iter().position(|&lie| self.tells(lie)).map_or(0, |index| index + 1);
        let [mishap, code_size, rules_size] = [mishap, code.len(), rules.len()].map(|it| u8::try_from(it).unwrap());
        code.resize(255, 0);
        rules.resize(255, 0);
        [vec![self.consumer, self.timing, mishap, code_size, rules_size], code, rules].concat()
    }

    fn assemble(&self) -> Assembler {
        let mut it = Assembler { is_precise: self.is_precise, ..Assembler::default() };
        if self.leaves_early {
            // test %rdi, %rdi; jnz on; ret
            it.emit(&[0x48, 0x85, 0xff, 0x75, 1, 0xc3]);
        }
        let (frame, locals) = self.prologue(&mut it);
        it.is_precise = true;
        self.calls.iter().for_each(|&call| self.call(call, frame, &mut it));
        self.epilogue(frame, locals, &mut it);
        it
    }

    /// Gives the size of the whole frame, and of the part that is not pushed. The callback is kept at its bottom.
    fn prologue(&self, it: &mut Assembler) -> (u32, u32) {
        let error = if self.tells(Lie::FrameSize) { 16 } else { 0 };
        if self.has_frame_pointer {
            it.push_or_pop(0x50, RBP.0);
            it.rule(SAVED_AT, &[RBP.1.into(), 2]);
            it.emit(if self.tells(Lie::FramePointerNotSet) { &[0x48, 0x31, 0xed] } else { &[0x48, 0x89, 0xe5] });
            it.rule(DEFINE, &[RBP.1.into(), 16 + error]);
        }
        let first_slot = 2 + u32::from(self.has_frame_pointer);
        let frame = (8 * (first_slot + self.saved.len() as u32 + 1 + u32::from(self.locals))).next_multiple_of(16);
        let locals = frame - 8 * (first_slot - 1 + if self.saves_by_moves { 0 } else { self.saved.len() as u32 });
        self.saved.iter().filter(|_| !self.saves_by_moves).for_each(|&(register, _)| it.push_or_pop(0x50, register));
        it.emit(&[&[0x48, 0x81, 0xec][..], &locals.to_le_bytes()].concat());
        if !self.has_frame_pointer {
            it.rule(DEFINE, &[RSP.into(), frame + error]);
        }
        for (index, &(register, number)) in self.saved.iter().enumerate() {
            let (slot, is_victim) = (first_slot + index as u32, index == self.victim.index(self.saved.len()));
            if self.saves_by_moves {
                it.on_stack(STORE, register, frame - 8 * slot);
            }
            if !(is_victim && self.tells(Lie::SaveLeftOut)) {
                it.rule(SAVED_AT, &[number.into(), slot + u32::from(is_victim && self.tells(Lie::SavedSlot))]);
            }
            // lea 1(%rdi), %register
            it.emit(&[0x48 | (register >> 3) << 2, 0x8d, 0x47 | (register & 7) << 3, 1]);
        }
        if self.tells(Lie::ReturnAddressSlot) {
            it.rule(SAVED_AT, &[16, 2]);
        }
        // mov %rdi, (%rsp)
        it.emit(&[0x48, 0x89, 0x3c, 0x24]);
        (frame, locals)
    }

    fn call(&self, call: Call, frame: u32, it: &mut Assembler) {
        let call_callback = |it: &mut Assembler, offset: u8| it.emit(&[0xff, 0x54, 0x24, offset]);
        match call {
            Call::WithStackArguments => {
                let is_described = !self.has_frame_pointer && !self.tells(Lie::ArgumentsLeftOut);
                let said = frame + if self.tells(Lie::FrameSize) { 16 } else { 0 };
                // push $1; push %rax
                it.emit(&[0x6a, 1, 0x50]);
                is_described.then(|| it.rule(DEFINE_OFFSET, &[said + 16]));
                call_callback(it, 16);
                it.emit(&[0x48, 0x83, 0xc4, 16]);
                is_described.then(|| it.rule(DEFINE_OFFSET, &[said]));
            }
            Call::BehindABranch => {
                // test %rsp, %rsp; jz past
                it.emit(&[0x48, 0x85, 0xe4]);
                let past = it.jump(0x74);
                call_callback(it, 0);
                it.land(past, it.code.len());
            }
            Call::InALoop => {
                // movb $2, 8(%rsp); again: call; decb 8(%rsp); jnz again
                it.emit(&[0xc6, 0x44, 0x24, 8, 2]);
                let again = it.code.len();
                call_callback(it, 0);
                it.emit(&[0xfe, 0x4c, 0x24, 8]);
                let back = it.jump(0x75);
                it.land(back, again);
            }
            Call::AfterAlloca if self.has_frame_pointer => {
                // mov (%rsp), %rax; and $-64, %rsp; call *%rax; lea -frame(%rbp), %rsp
                it.emit(&[0x48, 0x8b, 0x04, 0x24, 0x48, 0x83, 0xe4, 0xc0, 0xff, 0xd0, 0x48, 0x8d, 0xa5]);
                it.emit(&16_u32.wrapping_sub(frame).to_le_bytes());
            }
            Call::Plain | Call::AfterAlloca => call_callback(it, 0),
        }
    }

    fn epilogue(&self, frame: u32, locals: u32, it: &mut Assembler) {
        for (index, &(register, _)) in self.saved.iter().enumerate().filter(|_| self.saves_by_moves) {
            it.on_stack(LOAD, register, frame - 8 * (2 + u32::from(self.has_frame_pointer) + index as u32));
        }
        it.emit(&[&[0x48, 0x81, 0xc4][..], &locals.to_le_bytes()].concat());
        let pushed =
            self.saved.iter().rev().filter(|_| !self.saves_by_moves).chain(self.has_frame_pointer.then_some(&RBP));
        pushed.for_each(|&(register, _)| it.push_or_pop(0x58, register));
        it.emit(&[0xc3]);
    }
}
