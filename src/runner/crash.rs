//! Prints the stack when the program crashes, and then lets the signal end the process.
//!
//! Naming frames takes locks and memory, which a handler may not. The process is lost already, so we try, and see to it
//! that a second fault or a deadlock still ends it by the first signal.

#![expect(unsafe_code, reason = "handles signals")]

use std::ffi::{CStr, c_int, c_void};
use std::fmt::Write;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

use nix::sys::signal::Signal;

use super::arch;
use crate::Registry;
use crate::detector::protocol::gdb::image::DebugObject;
use crate::detector::report::Inert;
use crate::detector::symbolize::demangle;
use crate::detector::trace::{Address, Location};
use crate::jit::stack;
use crate::shared_library;

const SIGNALS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP];

/// A stack that has overflowed has thousands.
const FRAME_LIMIT: usize = 64;

/// How long printing may take.
const SECONDS: u32 = 10;

/// The handler's own stack on the main thread, whose stack may be what has run out.
const STACK_SIZE: usize = 1 << 20;

/// The first signal, and the thread that has had it.
static SIGNAL: AtomicI32 = AtomicI32::new(0);
static THREAD: AtomicI32 = AtomicI32::new(0);

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, &mut usize) -> c_int, printed: &mut usize) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_interrupted: &mut c_int) -> u64;
}

/// A program may put its own handlers in place of ours, as it may under lli.
pub fn install() {
    let stack = vec![0_u8; STACK_SIZE].leak();
    // SAFETY: the stack is never freed, and the handler has the type that its flags say.
    unsafe {
        let stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: STACK_SIZE };
        libc::sigaltstack(&raw const stack, ptr::null_mut());
        SIGNALS.into_iter().for_each(|signal| handle(signal));
        // Rust ignores this one, and a C program expects it to end the process.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
    }
}

unsafe fn handle(signal: c_int) {
    // SAFETY: zeroes are an empty mask, and the handler has the type that the flags say.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
        libc::sigaction(signal, &raw const action, ptr::null_mut());
    }
}

unsafe extern "C" fn on_signal(signal: c_int, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: the kernel has passed this signal's own information and context. The other calls only end the process.
    unsafe {
        match THREAD.compare_exchange(0, libc::gettid(), Ordering::SeqCst, Ordering::SeqCst) {
            Ok(_) => {
                SIGNAL.store(signal, Ordering::SeqCst);
                handle(libc::SIGALRM);
                libc::alarm(SECONDS);
                let name = Signal::try_from(signal).map_or("a signal", Signal::as_str);
                if stack::is_guarded() {
                    say(&format!("jitsan: LLVM crashed with {name} while it was reading or compiling the program\n"));
                    libc::_exit(1);
                }
                // Only the kernel's own signals have an address.
                let fault =
                    (info.si_code > 0 && [libc::SIGSEGV, libc::SIGBUS].contains(&signal)).then(|| info.si_addr());
                let at = fault.map(|fault| format!(" at address {fault:p}")).unwrap_or_default();
                say(&format!("jitsan: the program crashed with {name}{at}\n"));
                arch::past_a_wild_call(context, fault.map(|it| it.addr() as u64), print_stack);
            }
            // The first thread is printing, and will end the process.
            Err(first) if first != libc::gettid() && signal != libc::SIGALRM => loop {
                libc::pause();
            },
            Err(_) => {}
        }
        let first = SIGNAL.load(Ordering::SeqCst);
        libc::signal(first, libc::SIG_DFL);
        libc::raise(first);
    }
}

/// Rust's standard error has a lock, which the thread may hold.
fn say(text: &str) {
    let _ = nix::unistd::write(std::io::stderr(), text.as_bytes());
}

fn print_stack(is_wild: bool) {
    const GO_ON: c_int = 0;
    const STOP: c_int = 5;

    extern "C" fn visit(frame: *mut c_void, printed: &mut usize) -> c_int {
        let mut is_interrupted = 0;
        // SAFETY: the unwinder passes a live frame.
        let pc = unsafe { _Unwind_GetIPInfo(frame, &mut is_interrupted) };
        // The handler's own frames come first.
        if pc == 0 || (*printed == 0 && is_interrupted == 0) {
            return GO_ON;
        }
        // A return address is just past its call.
        for location in locations(pc - u64::from(is_interrupted == 0)) {
            say(&line(*printed, pc, &location));
            *printed += 1;
        }
        if *printed < FRAME_LIMIT {
            return GO_ON;
        }
        say("  (the rest of the stack is left out)\n");
        STOP
    }

    if is_wild {
        say("  there is no code at that address, which was called from:\n");
    }
    // SAFETY: `visit` takes the count.
    unsafe { _Unwind_Backtrace(visit, &mut 0) };
}

fn locations(pc: u64) -> Vec<Location> {
    let read = |image: &[u8]| {
        crate::elf::code_ranges(image)
            .any(|code| code.contains(&pc))
            .then(|| DebugObject::new(image).locations(Address(pc)))
    };
    Registry::global().find_image(read).unwrap_or_else(|| vec![in_library(pc)])
}

fn in_library(pc: u64) -> Location {
    let Some(file) = shared_library::file_at(ptr::without_provenance(pc as usize)) else { return Location::default() };
    // SAFETY: the names live as long as their library.
    let text = |text: *const libc::c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    Location {
        function: text(file.dli_sname).map(|name| demangle(name.to_bytes())),
        module: text(file.dli_fname).map(|path| path.to_string_lossy().into_owned()),
        ..Location::default()
    }
}

fn line(number: usize, pc: u64, Location { function, file, line, module, .. }: &Location) -> String {
    let mut text = format!("#{number:<2} {pc:#x} in {}", function.as_deref().unwrap_or("??"));
    let _ = match (file.as_ref().zip(*line), module) {
        (Some((file, line)), _) => write!(text, " at {file}:{line}"),
        (None, Some(module)) => write!(text, " from {module}"),
        (None, None) => write!(text, " (JIT code)"),
    };
    format!("  {}\n", Inert(&text))
}
