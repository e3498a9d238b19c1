//! The terms in which each CPU describes its instructions and its traps.

use gimli::Register as DwarfRegister;

use crate::detector::trace::Address;

/// Where a call or a jump goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Direct(u64),
    /// The address of the word that holds the destination.
    Through(u64),
}

/// What one instruction does to the flow of control.
pub enum Flow {
    /// It goes on to the next.
    Next,
    /// These two have no destination if it is taken from a register.
    Call(Option<Destination>),
    Jump(Option<Destination>),
    /// It may jump there, or go on.
    Branch(u64),
    Return,
    Trap,
}

/// Registers are whole, and memory is addressed by one register and an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Copy {
        to: DwarfRegister,
        from: DwarfRegister,
        plus: i64,
    },
    Load {
        to: DwarfRegister,
        base: DwarfRegister,
        offset: i64,
    },
    /// There is no `from` unless one whole register is stored.
    Store {
        base: DwarfRegister,
        offset: i64,
        size: i64,
        from: Option<DwarfRegister>,
    },
    /// Its value goes somewhere else, in some other way.
    Read(DwarfRegister),
    /// It gets a value in some other way.
    Write(DwarfRegister),
}

/// How a function begins, as far as gdb can tell without frame rules.
#[derive(Clone, Copy)]
#[expect(dead_code, reason = "each CPU has some of them")]
pub enum Prologue {
    None,
    PushesFramePointer,
    SetsFramePointer,
    SavesLinkRegister,
}

/// A jump that takes the place of a function's first instructions.
pub struct Detour {
    /// Where the jump goes in the function, and its bytes.
    pub at: Address,
    pub jump: Vec<u8>,
    /// Those instructions for their new place, and then a jump back.
    pub moved: Vec<u8>,
}

/// The program's memory. Each function says whether it could.
pub struct Access<'a> {
    pub read: &'a dyn Fn(Address, &mut [u8]) -> bool,
    pub write: &'a dyn Fn(Address, &[u8]) -> bool,
}

/// What the hardware can stop a thread for, with nothing written into the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// The thread has stored to this aligned word.
    Store(Address),
    /// It is about to run this instruction.
    Run(Address),
}

/// Which calls trap.
#[derive(Clone, Copy)]
pub enum Condition<'a> {
    /// The first or the second argument is a path that has one of `marks` in it. Those have at most 16 bytes, so that
    /// short jumps will do. The code reads no further than the path's NUL.
    PathHas { marks: &'a [&'a str], is_second: bool },
    /// The low half of the first argument has this value, which is below 128.
    FirstArgumentIs(u8),
    /// The filter's mask has the bit for the first argument, modulo 64. It has none at first.
    FirstArgumentInMask,
    /// The arguments of `mmap` ask for the start of a file, to be executed.
    MapsFileAsCode,
}

/// Reads a word of the program's memory.
pub type ReadWord<'a> = &'a dyn Fn(Address) -> Option<Address>;
