//! Throws that find no handler. `_Unwind_RaiseException` returns only then, so no other throw is stopped.

use super::unwinder::WatchedUnwinder;
use crate::detector::arch::{self, Flow};
use crate::detector::symbolize::{Binary, FrameFlow, ResumePoint, Row};
use crate::detector::trace::{Address, FramesObservation, MAX_FRAMES, Site, Stack};
use crate::detector::watch::{Call, Context, Stopped};

pub const RAISE: &str = "_Unwind_RaiseException";

/// The places at which that function returns to its caller. To enter a handler, it first changes the stack pointer.
pub fn failure_exits(binary: &Binary) -> Vec<u64> {
    let Some(function) = binary.function(RAISE) else { return Vec::new() };
    let code = binary.code(&function);
    let shared = arch::normal_exits(code, function.start);
    if shared.is_empty() {
        FrameFlow::of(code, Address(function.start)).returns.iter().map(|(at, _)| at.0).collect()
    } else {
        shared
    }
}

impl WatchedUnwinder {
    /// A thread has stopped at one of the [`failure_exits`], with the stack as the unwinder has found it.
    pub fn throw_failed(&mut self, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let space = &mut *context.space;
        let (unwinder, memory) = space.unwinder();
        // At a `ret` the function's own frame is gone, and its rules need not say so.
        let is_returning = memory
            .bytes(stop.registers.pc(), arch::LONGEST_INSTRUCTION)
            .is_some_and(|code| matches!(arch::flows(&code, 0).next(), Some((Flow::Return, _))));
        let caller = Call::entered(memory, stop.registers).filter(|_| is_returning).map(|call| call.in_caller());
        let walk =
            unwinder.walk_with(caller.as_ref().unwrap_or(stop.registers), memory, |at| self.rules_at(at).cloned());
        let addresses = Vec::from_iter(walk.points.into_iter().skip(caller.is_none().into()).map(ResumePoint::inside));
        let stack = Stack::new(addresses.iter().map(|at| unwinder.frame(at.0)).collect());

        // What lies past a frame that cannot be followed here may be junk.
        let is_followed =
            |at: &Address| space.module_at(*at).is_some() || self.rules_at(*at).is_some_and(Row::is_plain);
        let known = addresses.iter().position(|at| !is_followed(at)).map_or(addresses.len(), |last| last + 1);
        let followed = &addresses[..known];
        let jit_frames = Vec::from_iter(followed.iter().copied().filter(|&at| space.is_jit_code(at)));
        let dead_end = match followed {
            [.., from, to] if jit_frames.last() == Some(from) && !space.is_code(*to) => Some(to.offset(1)),
            [.., last] if followed.len() < MAX_FRAMES && self.rules_at(*last).is_some_and(Row::is_plain) => {
                Some(Address::NULL)
            }
            _ => None,
        };
        if !jit_frames.is_empty() {
            let site = Site { stack, ..stop.site(space) };
            self.emit(FramesObservation::ThrowFailed { site, jit_frames, dead_end }, context);
        }
    }
}
