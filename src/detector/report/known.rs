//! Tells the faults that are LLVM's own from those of its users.

use super::event::NamedEvent;
use crate::detector::check::Rule;

const NEVER_UNREGISTERS: &str = "LLVM's JITLink debug support never unregisters code (LLVM 19 and 22). Way out: call \
                                 jitsan::enableDebuggerSupport from jitsan.hpp in its place, keep the code loaded, or \
                                 suppress this with `stale-entry:JITLoaderGDB`";
const UNLOCKED_HOOK: &str = "LLVM's JITLoaderGDB calls the hook after it has unlocked (LLVM 19 and 22). Way out: call \
                             jitsan::enableDebuggerSupport from jitsan.hpp in place of LLVM's, link on one thread at a \
                             time, or suppress this with `notify-race:JITLoaderGDB`";
const TWO_LOCKS: &str = "LLVM's GDB listener and its JITLoaderGDB guard one list with two mutexes. Way out: take both \
                         from jitsan.hpp, hold one lock of your own around both, or suppress this with `*:JITLoaderGDB`";

/// Which of LLVM's two writers of the list a thread is in.
#[derive(PartialEq)]
enum Writer {
    JitLoader,
    Listener,
}

fn writer(event: &NamedEvent) -> Option<Writer> {
    /// Unoptimised, the writer has a few frames of its own inside its entry point.
    const DEPTH: usize = 12;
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

pub(super) fn fault_of_llvm(rule: Rule, events: &[NamedEvent]) -> Option<&'static str> {
    use Writer::{JitLoader, Listener};
    match (rule, &events.iter().map(writer).collect::<Vec<_>>()[..]) {
        (Rule::StaleEntry | Rule::CodeOverlap | Rule::TestLeak, [Some(JitLoader), ..]) => Some(NEVER_UNREGISTERS),
        (Rule::NotifyRace, [Some(JitLoader), Some(JitLoader)]) => Some(UNLOCKED_HOOK),
        (Rule::ListRace | Rule::NotifyRace, [Some(JitLoader), Some(Listener)] | [Some(Listener), Some(JitLoader)]) => {
            Some(TWO_LOCKS)
        }
        _ => None,
    }
}
