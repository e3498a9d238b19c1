//! Prints the stack when the program crashes, and then lets the signal end the process.
//!
//! The crash may have come from inside `malloc`, so nothing here allocates. The unwinder and `dladdr` still take locks of
//! their own and read a stack that may be damaged, so a second fault or a deadlock ends the process by the first signal.

#![expect(unsafe_code, reason = "handles signals")]

use std::ffi::{CStr, c_int, c_void};
use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

use nix::sys::signal::Signal;

use super::arch;
use crate::detector::report::Inert;
use crate::jit::stack;
use crate::shared_library;
use crate::symbolize::{Frame, SignalSafe};

const SIGNALS: [c_int; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP, libc::SIGXCPU];

/// A stack that has overflowed has thousands.
const FRAME_LIMIT: usize = 64;

/// The rest of a longer line is left out.
const LINE_LIMIT: usize = 1000;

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
    SignalSafe::prepare();
    let stack = vec![0_u8; STACK_SIZE].leak();
    // SAFETY: the stack is never freed, and the handler has the type that its flags say.
    unsafe {
        let stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: STACK_SIZE };
        libc::sigaltstack(&raw const stack, ptr::null_mut());
        for signal in SIGNALS {
            handle(signal);
        }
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
                stack::with_subject(|file| {
                    say(format_args!(
                        "jitsan: LLVM crashed with {name} while it was reading or compiling {}",
                        Inert(file)
                    ));
                    libc::_exit(1);
                });
                // Only the kernel's own signals have an address.
                let fault =
                    (info.si_code > 0 && [libc::SIGSEGV, libc::SIGBUS].contains(&signal)).then(|| info.si_addr());
                match fault {
                    Some(fault) => say(format_args!("jitsan: the program crashed with {name} at address {fault:p}")),
                    None => say(format_args!("jitsan: the program crashed with {name}")),
                }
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

/// Prints a line. Rust's standard error has a lock, which the thread may hold.
fn say(text: fmt::Arguments<'_>) {
    let mut line = [b'\n'; LINE_LIMIT + 1];
    let mut cursor = io::Cursor::new(&mut line[..LINE_LIMIT]);
    let _ = cursor.write_fmt(text);
    let end = cursor.position() as usize;
    let _ = nix::unistd::write(io::stderr(), &line[..=end]);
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
        let mut print = |place: fmt::Arguments<'_>| {
            say(format_args!("  #{printed:<2} {pc:#x} in {place}"));
            *printed += 1;
        };
        // A return address is just past its call.
        let call = (pc - u64::from(is_interrupted == 0)) as usize;
        if SignalSafe::get().is_none_or(|names| names.symbolize(call, |frame| in_jit_code(frame, &mut print)) == 0) {
            in_library(call, print);
        }
        if *printed < FRAME_LIMIT {
            return GO_ON;
        }
        say(format_args!("  (the rest of the stack is left out)"));
        STOP
    }

    if is_wild {
        say(format_args!("  there is no code at that address, which was called from:"));
    }
    // SAFETY: `visit` takes the count.
    unsafe { _Unwind_Backtrace(visit, &mut 0) };
}

fn in_jit_code(Frame { function, file, line, .. }: Frame<&str>, print: impl FnOnce(fmt::Arguments<'_>)) {
    match file {
        Some(file) => print(format_args!("{} at {}:{line}", Inert(function), Inert(file))),
        None => print(format_args!("{} (JIT code)", Inert(function))),
    }
}

/// The name stays mangled, since demangling allocates.
fn in_library(pc: usize, print: impl FnOnce(fmt::Arguments<'_>)) {
    let Some(file) = shared_library::file_at(ptr::without_provenance(pc)) else { return print(format_args!("??")) };
    // SAFETY: the names live as long as their library.
    let text = |text: *const libc::c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str().ok());
    let [function, path] = [file.dli_sname, file.dli_fname].map(|name| Inert(text(name).flatten().unwrap_or("??")));
    print(format_args!("{function} from {path}"));
}
