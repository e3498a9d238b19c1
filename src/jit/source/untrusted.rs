//! Turns LLVM's bitcode or MLIR's bytecode into text in a forked child, so that only a text parser, which checks
//! everything, runs in our process.
//!
//! Both binary readers trust their input. One wrong bit can make them corrupt the heap or ask for all memory.
//!
//! The child has no other threads, so a lock that one of them held is never released there. The child therefore makes
//! no use of Rust's allocator, which can be anything. It does use `malloc`, which guards its locks across a fork.

#![expect(unsafe_code, reason = "forks")]

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ptr;
use std::time::Instant;

use crate::jit::error::Error;
use crate::jit::{address_space, stack};
use crate::shared_library::file_in_memory;

/// What a reader may use: these, and more for each MiB of input.
const SECONDS: u64 = 20;
const SECONDS_PER_MIB: u64 = 2;
const MEMORY: u64 = 512 << 20;
const MEMORY_PER_MIB: u64 = 128 << 20;

/// Far more than reading a sound file takes.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// In bytes, with all that the process has mapped already.
    pub memory: u64,
    pub seconds: u64,
}

impl Budget {
    pub fn for_file(size: usize) -> Self {
        let mebibytes = size as u64 >> 20;
        Self {
            memory: address_space::in_use().saturating_add(MEMORY + MEMORY_PER_MIB * mebibytes),
            seconds: SECONDS + SECONDS_PER_MIB * mebibytes,
        }
    }
}

/// The child's answer ends with one of these. An exit status would not do, since the host may ignore SIGCHLD or reap
/// every child.
const TEXT: &[u8] = b"\0+";
const COMPLAINT: &[u8] = b"\0-";

/// The child's way to answer. Each method ends the child.
pub(crate) struct Answer(File);

impl Answer {
    pub fn text(&self, text: &[u8]) -> ! {
        self.end(text, TEXT)
    }

    pub fn complain(&self, message: &[u8]) -> ! {
        self.end(message, COMPLAINT)
    }

    fn end(&self, bytes: &[u8], ending: &[u8]) -> ! {
        let _ = (&self.0).write_all(bytes).and_then(|()| (&self.0).write_all(ending));
        // SAFETY: it runs none of the host's exit handlers.
        unsafe { libc::_exit(0) }
    }
}

/// The text that `convert` gives in a child, for a file of `size` bytes.
///
/// The statics that `convert` uses should be set up already. A child that is forked while another thread sets one up
/// waits for it until its time is up, and then a second one is tried.
///
/// # Safety
///
/// `convert` must not use Rust's allocator, and must not unwind.
pub(crate) unsafe fn as_text(name: &str, size: usize, convert: impl Fn(&Answer)) -> Result<Vec<u8>, Error> {
    // SAFETY: the caller guarantees that `convert` suits a forked child.
    let answer = stack::run(|| unsafe { in_child(size, &convert, true) }.map_err(|why| why.to_string()));
    let mut answer = answer.flatten().map_err(|why| Error::compile(name, format!("cannot fork to read it: {why}")))?;
    match &answer.split_off(answer.len().saturating_sub(TEXT.len()))[..] {
        TEXT => Ok(answer),
        COMPLAINT => Err(Error::invalid(name, String::from_utf8_lossy(&answer).trim_end())),
        _ => Err(Error::invalid(name, "it is damaged, and crashes or hangs the reader")),
    }
}

unsafe fn in_child(size: usize, convert: &impl Fn(&Answer), is_first: bool) -> io::Result<Vec<u8>> {
    let (Budget { memory, seconds }, start) = (Budget::for_file(size), Instant::now());
    // SAFETY: it holds only numbers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    let mut answer = Answer(file_in_memory("answer", &[])?);
    // SAFETY: the child never returns into the caller's code, and the caller guarantees that `convert` suits it.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {
            confine(memory, seconds);
            stack::on_fatal_error(&|message| answer.complain(message.to_bytes()), || convert(&answer));
            answer.complain(b"it cannot be read");
        }
        child => {
            let interrupted = || io::Error::last_os_error().kind() == io::ErrorKind::Interrupted;
            // SAFETY: it writes only to `usage`.
            while unsafe { libc::wait4(child, ptr::null_mut(), 0, &raw mut usage) } < 0 && interrupted() {}
        }
    }
    // Damage makes a reader spin. One that has slept has waited for a thread that the fork has left behind.
    if is_first && start.elapsed().as_secs() >= seconds && usage.ru_utime.tv_sec == 0 {
        // SAFETY: the caller's guarantee holds for another child too.
        return unsafe { in_child(size, convert, false) };
    }
    let mut bytes = Vec::new();
    answer.0.rewind()?;
    answer.0.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Makes the child die quietly and soon, if it is going to.
fn confine(memory: u64, seconds: u64) {
    // SAFETY: these calls change only this process's own settings, and it is about to end.
    unsafe {
        let mut nothing_blocked = std::mem::zeroed();
        libc::sigemptyset(&raw mut nothing_blocked);
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &raw const nothing_blocked, ptr::null_mut());
        libc::close(libc::STDERR_FILENO);
        libc::alarm(seconds.try_into().unwrap_or(u32::MAX));
    }
    address_space::confine(memory);
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_child_that_inherits_a_held_lock_is_not_blamed_on_the_file() {
        let (lock, is_held) = (Mutex::new(()), Barrier::new(2));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _held = lock.lock();
                is_held.wait();
                std::thread::sleep(Duration::from_secs(SECONDS / 2));
            });
            is_held.wait();
            let convert = |answer: &Answer| {
                let _waited = lock.lock();
                answer.text(b"text");
            };
            // SAFETY: it neither allocates nor unwinds.
            let text = unsafe { as_text("sound.bc", 0, convert) };
            assert_eq!(text.unwrap(), b"text");
        });
    }
}
