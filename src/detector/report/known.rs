//! Tells the faults that are LLVM's own from those of its users.

use super::event::NamedEvent;
use crate::detector::check::{Cause, Fault, Rule};
use crate::detector::trace::{Damage, Location};

const NEVER_UNREGISTERS: &str = "LLVM's JITLink debug support never unregisters code (LLVM 19 to 23). Way out: call \
                                 jitsan::enableDebuggerSupport from jitsan.hpp in its place, keep the code loaded, or \
                                 suppress this";
const UNLOCKED_HOOK: &str = "LLVM's JITLoaderGDB calls the hook after it has unlocked (LLVM 19 to 23). Way out: call \
                             jitsan::enableDebuggerSupport from jitsan.hpp in place of LLVM's, link on one thread at a \
                             time, or suppress this with `notify-race:JITLoaderGDB`";
const TWO_LOCKS: &str = "LLVM's GDB listener and its JITLoaderGDB guard one list with two mutexes. Way out: take both \
                         from jitsan.hpp, hold one lock of your own around both, or suppress this with \
                         `*:JITLoaderGDB`";
const REMOVED_DURING_EMIT: &str = "with compile threads, RTDyldObjectLinkingLayer lets lookup return before it has \
                                   filed the memory manager, and a tracker that is removed in that gap gets no free \
                                   notice (LLVM 19 to 23). Way out: wrap the memory manager in \
                                   jitsan::SelfUnregistering from jitsan.hpp, use no compile threads, or suppress this \
                                   with `*:onObjEmit`";

/// Where LLVM's two engines tell their listeners of a load.
const LAYER_NOTIFIES: &str = "RTDyldObjectLinkingLayer::onObjEmit";
const MCJIT_NOTIFIES: &str = "MCJIT::notifyObjectLoaded";

/// Unoptimised, a writer has a few frames of its own inside its entry point.
const DEPTH: usize = 12;

fn is_in(frame: &Location, function: &str) -> bool {
    frame.function.as_ref().is_some_and(|name| name.contains(function))
}

/// Whether a load has come from an engine that the listener is registered with.
pub(super) fn is_through_attached_listener(load: &NamedEvent) -> bool {
    load.stack.iter().take(DEPTH).any(|frame| is_in(frame, LAYER_NOTIFIES) || is_in(frame, MCJIT_NOTIFIES))
}

/// Whether a table has come from RuntimeDyld's memory manager.
pub(super) fn is_through_runtime_dyld(registration: &NamedEvent) -> bool {
    registration
        .stack
        .iter()
        .take(DEPTH)
        .any(|frame| is_in(frame, "RTDyldMemoryManager") || is_in(frame, "RuntimeDyld"))
}

/// Whether the layer itself has loaded under a key, and has then freed it other than by removing its tracker.
fn is_removed_during_emit(load: &NamedEvent, freed: &NamedEvent) -> bool {
    let in_listener =
        |at: &&Location| ["__jit_debug", "NotifyDebugger", "GDBJITRegistration"].iter().any(|it| is_in(at, it));
    let caller = load.stack.iter().filter(|at| at.function.is_some()).find(|at| !in_listener(at));
    caller.is_some_and(|caller| is_in(caller, LAYER_NOTIFIES))
        && !freed.stack.iter().any(|frame| is_in(frame, "handleRemoveResources"))
}

/// Which of LLVM's two writers of the list a thread is in.
#[derive(PartialEq)]
enum Writer {
    JitLoader,
    Listener,
}

fn writer(event: &NamedEvent) -> Option<Writer> {
    let innermost = event.stack.first()?;
    let own_frames = event.stack.iter().take(DEPTH).take_while(|at| at.module == innermost.module);
    let has = |parts: &[&str]| {
        own_frames.clone().flat_map(|at| &at.function).any(|name| parts.iter().any(|part| name.contains(part)))
    };
    // A stripped LLVM has no name for its listener, but it has no third writer either.
    let in_llvm = innermost.module.as_ref().is_some_and(|path| path.contains("libLLVM"));
    if has(&["registerJITLoaderGDB"]) {
        Some(Writer::JitLoader)
    } else {
        (in_llvm || has(&["GDBJITRegistrationListener"])).then_some(Writer::Listener)
    }
}

/// `suppressions` are the narrowest lines for the finding. Any wider one would hide the next leak too.
pub(super) fn fault_of_llvm(fault: &Fault, events: &[NamedEvent], suppressions: &[String]) -> Option<String> {
    Some(match (which(fault, events)?, suppressions) {
        (NEVER_UNREGISTERS, [only]) => format!("{NEVER_UNREGISTERS} with `{only}`"),
        (NEVER_UNREGISTERS, _) => format!("{NEVER_UNREGISTERS} with the lines from --write-suppressions"),
        (other, _) => other.to_owned(),
    })
}

fn which(fault: &Fault, events: &[NamedEvent]) -> Option<&'static str> {
    use Writer::{JitLoader, Listener};
    match (fault, events) {
        (Fault::KeyFreed { cause: Cause::MissingFree, .. }, [load, freed, ..]) => {
            return is_removed_during_emit(load, freed).then_some(REMOVED_DURING_EMIT);
        }
        // LLVM maps the images that it makes, so one on the heap is a buffer that the program has lent it.
        (Fault::Stale { damage: Damage::ImageFreed, .. }, _) => return None,
        _ => {}
    }
    match (fault.rule(), &events.iter().map(writer).collect::<Vec<_>>()[..]) {
        (Rule::StaleEntry | Rule::CodeOverlap | Rule::TestLeak, [Some(JitLoader), ..]) => Some(NEVER_UNREGISTERS),
        (Rule::NotifyRace, [Some(JitLoader), Some(JitLoader)]) => Some(UNLOCKED_HOOK),
        (Rule::ListRace | Rule::NotifyRace, [Some(JitLoader), Some(Listener)] | [Some(Listener), Some(JitLoader)]) => {
            Some(TWO_LOCKS)
        }
        _ => None,
    }
}
