//! Throws that find no handler. `_Unwind_RaiseException` returns only then, so no other throw is stopped.

use super::unwinder::WatchedUnwinder;
use crate::detector::symbolize::{Binary, FrameFlow, ResumePoint, Row};
use crate::detector::trace::{Address, FramesObservation, MAX_FRAMES, Site, Stack};
use crate::detector::watch::{Context, Stopped};

pub const RAISE: &str = "_Unwind_RaiseException";

/// The places at which that function returns to its caller. To enter a handler, it first changes the stack pointer.
pub fn failure_exits(binary: &Binary) -> Vec<u64> {
    let Some(function) = binary.function(RAISE) else { return Vec::new() };
    let flow = FrameFlow::of(binary.code(&function), Address(function.start));
    flow.returns.iter().map(|(at, _)| at.0).collect()
}

impl WatchedUnwinder {
    /// A thread has stopped at one of the [`failure_exits`], with the stack as the unwinder has found it.
    pub fn throw_failed(&mut self, stop: &Stopped<'_>, context: &mut Context<'_, '_>) {
        let (space, mut registers) = (&mut *context.space, *stop.registers);
        let Some(thrower) = space.target.pointer(registers.return_slot()) else { return };
        registers.return_to(Address(thrower.0.wrapping_sub(1)));
        let (unwinder, memory) = space.unwinder();
        let walk = unwinder.walk_with(&registers, memory, |at| self.rules_at(at).cloned());
        let addresses = Vec::from_iter(walk.points.into_iter().map(ResumePoint::inside));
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
