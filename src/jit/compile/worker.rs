//! The other end of an isolated compilation.

use std::ffi::c_int;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::{env, process};

use nix::errno::Errno;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

use super::request::{self, Answer, Request, WORKER_VARIABLE};
use crate::jit::error::Error;
use crate::jit::source::parse::{self, Bodies};
use crate::jit::{address_space, llvm, stack};

/// If an [`Isolation`](crate::jit::Isolation) has started this process, compiles for it and exits. Otherwise returns.
///
/// Call it first in `main`, and the program can be its own worker.
pub fn serve_if_worker() {
    if env::var_os(WORKER_VARIABLE).is_some() {
        process::exit(serve().map_or(1, |()| 0));
    }
}

fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let (mut socket, mut bytes) = (UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?), Vec::new());
    postcard::to_io(&request::greeting(), &socket)?;
    socket.read_to_end(&mut bytes)?;
    let request: Request<'_> = postcard::from_bytes(&bytes)?;
    answer_if_memory_runs_out(socket.try_clone()?)?;
    // LLVM's stack is mapped first, so that it does not count towards the limit.
    stack::run(|| ())?;
    address_space::confine(address_space::in_use().saturating_add(request.memory));
    postcard::to_io(&answer(&request), io::BufWriter::new(&socket))?;
    Ok(socket.shutdown(Shutdown::Write)?)
}

fn answer(request: &Request<'_>) -> Answer {
    // This process is there to crash.
    let ir = parse::parse(request.name, request.format.trusted(), request.bytes, Bodies::Now);
    match ir.and_then(|ir| request.product.make(ir)) {
        Ok(bytes) => Answer::Done(bytes),
        Err(Error::Parse { line, column, message, .. }) => Answer::Unparsed { line, column, message },
        Err(Error::Invalid { message, .. }) => Answer::Invalid(message),
        Err(Error::Compile { message, .. }) => Answer::Failed(message),
        Err(other) => Answer::Failed(other.to_string()),
    }
}

/// LLVM, C++ and Rust all abort when an allocation fails, and leave the `errno` of `malloc` as it was.
#[expect(unsafe_code, reason = "handles a signal")]
fn answer_if_memory_runs_out(socket: UnixStream) -> nix::Result<()> {
    static SOCKET: OnceLock<UnixStream> = OnceLock::new();
    extern "C" fn on_abort(_: c_int) {
        if let Some(socket) = SOCKET.get().filter(|_| Errno::last() == Errno::ENOMEM) {
            let _ = postcard::to_io(&Answer::OutOfMemory, socket);
        }
    }
    SOCKET.get_or_init(|| socket);
    let action = SigAction::new(SigHandler::Handler(on_abort), SaFlags::SA_RESETHAND, SigSet::empty());
    // SAFETY: LLVM has no such handler yet. Ours takes no lock and no memory, and only writes to a socket.
    unsafe {
        llvm::jitsan_abort_at_once_without_memory();
        signal::sigaction(Signal::SIGABRT, &action).map(drop)
    }
}
