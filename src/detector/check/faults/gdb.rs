//! The words that explain the faults of the GDB JIT interface.

use super::Fault;
use super::wording::{Circumstances, Explanation, say};
use crate::detector::check::rule::Cause;
use crate::detector::trace::{Address, Damage, Flaw};

/// How many functions a message names.
const NAMED: usize = 8;

const FIX_LISTENER: &str = "pass the listener to registerJITEventListener, which reports frees as well, or call \
                            notifyFreeingObject(key) before the code is freed";
const FIX_LATE_NOTICE: &str = "move the call of notifyFreeingObject ahead of the free, or use a key that cannot recur, \
                               such as a counter";
const FIX_UNREGISTER: &str = "unregister the entry before its image or its code is freed";
const FIX_LATE_WITHDRAWAL: &str = "the entry is unregistered, but too late: do that first, and free afterwards";
const FIX_ENTRY: &str = "leave the entry as it is until it has been unlinked and the hook has returned";
const FIX_LENT_IMAGE: &str = "the list borrows the image's buffer and does not copy it: keep the buffer until the \
                              entry is unregistered, or give the entry a copy of its own";
const FIX_LOCK: &str = "hold one lock, the same for every thread, from the first change to the list until the hook has \
                        returned";
const FIX_LINKS: &str = "update next_entry, prev_entry and first_entry together, and unlink an entry before freeing it";
const FIX_ANNOUNCE: &str = "after every change to the list, set relevant_entry and action_flag and call \
                            __jit_debug_register_code, which must not be inlined";
const FIX_ANNOUNCE_EACH: &str = "call the hook once for each entry, with relevant_entry set to it, since debuggers \
                                 read no other";
const FIX_AUTO_REGISTER: &str = ". If LLVM's debug object plugin has listed them, turn its AutoRegisterCode on: one \
                                 call after a batch announces only the last";
const FIX_ATTACHED: &str = "the engine has the listener, and this free still did not reach it. Keep the listener \
                            registered until the code is gone, have any listener in between pass frees on, and do not \
                            remove a tracker while its code is being emitted";
const EFFECT_WALK: &str = "a debugger that attaches misses code, hangs or reads garbage, and the JIT may crash when \
                           it next unlinks an entry";

impl Fault {
    pub fn explain(&self, seen: Circumstances) -> Explanation {
        let fix_listener = if seen.listener_is_attached { FIX_ATTACHED } else { FIX_LISTENER };
        let fix_leak = |keyed: bool| if keyed { fix_listener } else { FIX_UNREGISTER };
        match self {
            Self::KeyReused { key, cause, old, new } => {
                let (reason, effect, fix) = match cause {
                    Cause::MissingFree => (
                        "its first owner never called notifyFreeingObject",
                        format!("{old}'s entry stays listed without its image, and debuggers misname what follows"),
                        fix_listener,
                    ),
                    Cause::LateFree => (
                        "its first owner called notifyFreeingObject only after the key had been reused",
                        format!("the late free takes the entry of {new}, which is still live"),
                        FIX_LATE_NOTICE,
                    ),
                };
                let effect = format!(
                    "LLVM with assertions aborts here with \"Second attempt to perform debug registration\"; \
                     without them, {effect}"
                );
                let message = format!("key {key} was registered while still in use");
                Explanation { reason: Some(reason), ..say(message, &effect, fix) }
            }
            Self::KeyFreed { key, cause, name, raced } => {
                let (reason, fix) = match cause {
                    Cause::MissingFree => ("no call of notifyFreeingObject followed", fix_listener),
                    Cause::LateFree => ("notifyFreeingObject was called only after the free", FIX_LATE_NOTICE),
                };
                let who = if *raced { "another thread loaded meanwhile" } else { "no other thread loaded meanwhile" };
                let effect = format!(
                    "{who}. A load that is given the same address aborts with \"Second attempt to perform debug \
                     registration\" in an LLVM with assertions; without them, debuggers lose or misname its code"
                );
                let message = format!("the memory of key {key} was freed while {name} was registered under it");
                Explanation { reason: Some(reason), ..say(message, &effect, fix) }
            }
            Self::Stale { name, damage, lasting, keyed, withdrawn } => {
                let what = match damage {
                    Damage::ImageChanged => "its image was changed or freed",
                    Damage::ImageFreed => "its image was freed",
                    Damage::ImageUnmapped => "its image was unmapped",
                    Damage::CodeUnmapped => "its code was unmapped",
                    Damage::EntryChanged => "its symfile_addr or symfile_size was changed",
                    Damage::EntryFreed => "the entry itself was freed",
                };
                let effect = if *lasting {
                    format!("debuggers go on taking that memory for {name}, and one that attaches reads garbage")
                } else {
                    "a debugger that attaches meanwhile reads garbage, and code that lands there is misnamed".to_owned()
                };
                let fix = match damage {
                    Damage::ImageChanged | Damage::ImageFreed => FIX_LENT_IMAGE,
                    // Here it is the listener's destructor that has withdrawn it.
                    Damage::CodeUnmapped if *keyed => fix_listener,
                    _ if *withdrawn => FIX_LATE_WITHDRAWAL,
                    Damage::EntryChanged | Damage::EntryFreed => FIX_ENTRY,
                    Damage::ImageUnmapped | Damage::CodeUnmapped => FIX_UNREGISTER,
                };
                say(format!("{name} was still registered when {what}"), &effect, fix)
            }
            Self::Overlap { at, old, new, keyed } if old == new => say(
                format!("{new} was registered at {at} again, and the entry of its earlier code is still listed"),
                "debuggers may describe the new code by the old entry, and breakpoints in it may never fire",
                fix_leak(*keyed),
            ),
            Self::Overlap { at, old, new, keyed } => say(
                format!("{new} was registered at {at}, over the code of {old}, which is still listed"),
                &format!("debuggers may call {new} \"{old}\", and breakpoints in it may never fire"),
                fix_leak(*keyed),
            ),
            Self::DuplicateImage { name } => say(
                format!("the image of {name} is listed twice"),
                "debuggers load it twice, and each breakpoint in it gets two locations",
                "register each image once, and unregister it before the same code is loaded again",
            ),
            Self::ListenerDestroyed { method } => say(
                format!("{method} was called on LLVM's GDB listener after its destructor had run"),
                "the listener uses its freed map, so the program may hang or crash as it exits",
                "static objects die in the reverse of the order in which they were made, so ask for the listener \
                 before making whatever owns the engine, or destroy the engine before exit",
            ),
            Self::ForkLocked { holder } => say(
                format!("a forked child blocked on a registration lock that thread {holder} held at the fork"),
                "no thread of the child will ever unlock it, so the child hangs at its first use of the JIT",
                "use pthread_atfork to hold the lock across the fork or to reset it in the child, or fork only while \
                 no other thread is using the JIT",
            ),
            Self::ListRace => say(
                "two threads were changing the list at the same moment".to_owned(),
                "now and then an entry is lost or a link dangles, and the JIT or the debugger crashes",
                FIX_LOCK,
            ),
            Self::NotifyRace => say(
                "one thread was at the hook while another was using the descriptor".to_owned(),
                "debuggers read only relevant_entry, so they miss one thread's code and see the other's twice",
                FIX_LOCK,
            ),
            Self::Broken(flaw) => say(describe(flaw), EFFECT_WALK, FIX_LINKS),
            Self::UnreadableEntry { entry } => say(
                format!("the hook was told of an entry at {entry}, where there is no memory"),
                "debuggers report an error and learn nothing of the code",
                "set relevant_entry to the new entry before calling the hook",
            ),
            Self::UnreadableImage { image, size } => say(
                format!("an entry claims an image of {size} bytes at {image}, and that memory is not all there"),
                "debuggers fail to load the image, or run out of memory trying",
                "set symfile_addr and symfile_size to the image before calling the hook",
            ),
            Self::NeverLinked { name } => {
                say(format!("{name} was announced but cannot be reached from first_entry"), EFFECT_WALK, FIX_LINKS)
            }
            Self::NeverUnlinked { entry } => {
                say(format!("entry {entry} was withdrawn but is still in the list"), EFFECT_WALK, FIX_LINKS)
            }
            Self::DuplicateRegister { name } => say(
                format!("{name} was announced again while it was still registered"),
                "gdb loads it twice, and keeps one copy after it is withdrawn",
                "call the hook once for each change, and set relevant_entry first",
            ),
            Self::UnknownUnregister { entry } => say(
                format!("entry {entry} was withdrawn, but it is not registered"),
                "gdb complains that it cannot find the entry, and the one that was meant stays loaded",
                "withdraw each entry once, and set relevant_entry to it first",
            ),
            Self::JoinedSilently { names, hook_is_called } => {
                let (named, more) = names.split_at(names.len().min(NAMED));
                let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
                let fix = if *hook_is_called { FIX_ANNOUNCE_EACH } else { FIX_ANNOUNCE };
                let in_llvm = if seen.has_jit_loader { FIX_AUTO_REGISTER } else { "" };
                say(
                    format!("{}{more} joined the list and the hook was never told", named.join(", ")),
                    "a debugger that is already attached never learns of this code",
                    &[fix, in_llvm].concat(),
                )
            }
            Self::LeftSilently { name } => say(
                format!("{name} left the list and the hook was never told"),
                "a debugger that is already attached keeps its names and breakpoints over whatever comes next",
                "after unlinking an entry, set relevant_entry to it and action_flag to 2, and call the hook",
            ),
            Self::HookNeverCalled { entry } => say(
                format!("the descriptor announces entry {entry}, and the hook was never called"),
                "a debugger that is already attached never learns of any code",
                "keep the compiler from dropping the calls of __jit_debug_register_code: mark it noinline, and give it \
                 a body such as __asm__ volatile(\"\" ::: \"memory\")",
            ),
            Self::BadVersion(version) => say(
                format!("the descriptor's version is {version}, not 1"),
                "gdb refuses the descriptor",
                "initialise version to 1 statically, since debuggers read it before the program runs",
            ),
            Self::BadAction(action) => say(
                format!("the hook was called with action_flag {action}"),
                "gdb stops with an error, and lldb learns nothing",
                "set action_flag to 1 to register and to 2 to unregister",
            ),
            Self::MalformedImage { image, why } => say(
                format!("the image at {image} is cut short or is malformed ELF: {why}"),
                "debuggers reject the image, and its code has no names",
                "finish the image before registering it, and give its whole length in symfile_size",
            ),
            Self::HookMismatch { hook, descriptor } => say(
                format!("the descriptor in {descriptor} was written, but the hook in {hook} was called"),
                "a debugger pairs each hook with the descriptor in the same file, so it never sees this code",
                "let one file define both symbols, or give each file's pair hidden visibility",
            ),
            Self::UnreadDescriptor { descriptor, instead: Some(instead) } => say(
                format!(
                    "code was registered in the descriptor in {descriptor}, and debuggers read the one in {instead}"
                ),
                "neither gdb nor lldb learns of this code, so its frames have no names",
                "let the library use the executable's two symbols, or give its own pair hidden visibility so that gdb \
                 reads that too",
            ),
            Self::UnreadDescriptor { descriptor, instead: None } => say(
                format!("code was registered in one descriptor in {descriptor}, and gdb may read another there"),
                "a debugger reads one descriptor in a file, so it misses this code or else the other's: gdb up to 15 \
                 misses this, and with a later gdb or with lldb it can be either",
                "have the JITs share one pair under one lock, or put each in a library of its own",
            ),
            Self::ShadowedSymbols { file } => say(
                format!("{file} exports the hook and the descriptor, and its symbol table lacks one of them"),
                "debuggers read only the symbol table of a file that has one, so they never learn of this code",
                "keep both symbols when stripping, or strip the whole symbol table",
            ),
            Self::SplitDescriptor { first, second } => say(
                format!("both {first} and {second} have a descriptor in use"),
                "lldb reads only the first that it finds, and misses the other's code; gdb reads both",
                "debug with gdb, or have the JITs share one descriptor under one lock",
            ),
            Self::Frames(fault) => fault.explain(seen),
            Self::Perf(fault) => fault.explain(),
            Self::Dump { path, fault } => fault.explain(path),
            Self::Description(fault) => fault.explain(),
            Self::TestLeak { test, name, keyed } => say(
                format!("test {test} left {name} registered, and its code is gone"),
                "any later test whose code lands there, or that gets the same key, runs into it",
                fix_leak(*keyed),
            ),
        }
    }
}

fn describe(flaw: &Flaw) -> String {
    match *flaw {
        Flaw::BackLink { entry, expected, found } => {
            format!("entry {entry} has prev_entry {found}, where {expected} belongs")
        }
        Flaw::Cycle { entry, to } => format!("the list has a cycle: entry {entry} leads back to {to}"),
        Flaw::Wild { entry: Address::NULL, to } => format!("first_entry is {to}, which is not an entry"),
        Flaw::Wild { entry, to } => format!("entry {entry} has next_entry {to}, which is not an entry"),
        Flaw::Freed { entry } => format!("the list leads to entry {entry}, which has been freed or overwritten"),
        Flaw::CutOff { entry } => format!("announced entry {entry} was lost: nothing in the list leads to it"),
        Flaw::Endless { entries } => {
            format!("the list runs on through over {entries} entries that were never announced")
        }
    }
}
