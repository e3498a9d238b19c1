//! Compiles in another process, so that IR which crashes, hangs or swamps LLVM costs only an error.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::request::{self, Answer, Product, Request, WORKER_VARIABLE};
use crate::jit::error::Error;
use crate::jit::source::parse::Format;
use crate::shared_library::file_in_memory;

/// An error quotes this many bytes of what the worker has printed.
const QUOTE_LIMIT: u64 = 1000;

/// Where and within what limits to compile IR that is not trusted. See
/// [`Builder::isolate`](crate::jit::Builder::isolate).
///
/// Each compilation starts a worker afresh, by `exec`. So the host's threads, locks and allocator play no part in it.
/// It guards against accidents, and is no sandbox: the worker has the host's rights.
#[derive(Clone, Debug)]
#[must_use]
pub struct Isolation {
    worker: PathBuf,
    time: Duration,
    memory: u64,
}

impl Isolation {
    /// `worker` is the `jitsan` command, or any program whose `main` begins with
    /// [`serve_if_worker`](crate::jit::serve_if_worker). It must have the same versions of jitsan and LLVM as the host.
    pub fn new(worker: impl Into<PathBuf>) -> Self {
        Self { worker: worker.into(), time: Duration::from_secs(60), memory: 2 << 30 }
    }

    /// How long one compilation may take. The default is a minute.
    pub fn time_limit(self, time: Duration) -> Self {
        Self { time, ..self }
    }

    /// How many bytes one compilation may take, beyond what the worker needs to start. The default is 2 GiB.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Has a worker read a module, and make `product` of it.
    pub(in crate::jit) fn run(
        &self,
        name: &str,
        format: Format,
        bytes: &[u8],
        product: Product,
    ) -> Result<Vec<u8>, Error> {
        let request = Request { name, format, bytes, product, memory: self.memory };
        match self.ask(&request).unwrap_or_else(Answer::Failed) {
            Answer::Done(bytes) => Ok(bytes),
            Answer::Unparsed { line, column, message } => {
                Err(Error::Parse { file: name.to_owned(), line, column, message })
            }
            Answer::Invalid(message) => Err(Error::invalid(name, message)),
            Answer::Failed(message) => Err(Error::compile(name, message)),
            Answer::OutOfMemory => {
                Err(Error::compile(name, format!("it needs more memory than the limit of {} MiB", self.memory >> 20)))
            }
        }
    }

    /// The worker's answer, or why there is none.
    fn ask(&self, request: &Request<'_>) -> Result<Answer, String> {
        let worker = self.worker.display();
        // Each such worker would start another.
        if std::env::var_os(WORKER_VARIABLE).is_some() {
            return Err("this process is a worker, and has not called serve_if_worker".to_owned());
        }
        let (request, started) = (postcard::to_stdvec(request).map_err(|why| why.to_string())?, Instant::now());
        let (mut child, socket, printed) =
            self.start().map_err(|why| format!("cannot start the worker {worker}: {why}"))?;
        let (mut timed, mut said) = (Timed { socket, started, limit: self.time }, Vec::new());
        // If the worker has gone, what it has said by then tells why.
        let _ = timed.write_all(&request).and_then(|()| timed.socket.shutdown(Shutdown::Write));
        let is_late = timed.read_to_end(&mut said).is_err() && started.elapsed() >= self.time;
        if is_late {
            let _ = child.kill();
        }
        // There is no status if the host ignores SIGCHLD, or reaps every child.
        let ending = child.wait().map_or("ended".to_owned(), |status| format!("ended with {status}"));
        match postcard::take_from_bytes::<&str>(&said) {
            _ if is_late => Err(format!("it took longer than the limit of {:?}", self.time)),
            Err(_) => Err(format!("{worker} {ending} without a word; a worker must call serve_if_worker")),
            Ok((theirs, _)) if theirs != request::greeting() => {
                Err(format!("the worker {worker} is {}, and this is {}", theirs.escape_debug(), request::greeting()))
            }
            Ok((_, answer)) => postcard::from_bytes(answer).map_err(|_| {
                format!("LLVM crashed on it: the worker {ending}\n{}", start_of(printed)).trim_end().to_owned()
            }),
        }
    }

    fn start(&self) -> io::Result<(Child, UnixStream, File)> {
        let ((ours, theirs), printed) = (UnixStream::pair()?, file_in_memory("worker", &[])?);
        let mut command = Command::new(&self.worker);
        command.env(WORKER_VARIABLE, "1").stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        Ok((command.stderr(printed.try_clone()?).spawn()?, ours, printed))
    }
}

fn start_of(mut printed: File) -> String {
    let mut start = Vec::new();
    let _ = printed.rewind().and_then(|()| printed.take(QUOTE_LIMIT).read_to_end(&mut start));
    String::from_utf8_lossy(&start).into_owned()
}

/// A socket on which all reads and writes together may take only so long.
struct Timed {
    socket: UnixStream,
    started: Instant,
    limit: Duration,
}

impl Timed {
    /// A socket refuses a timeout of zero, which ends the exchange once the time is up.
    fn left(&self) -> Option<Duration> {
        Some(self.limit.saturating_sub(self.started.elapsed()))
    }
}

impl Read for Timed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.left()).and_then(|()| self.socket.read(into)).map_err(retry_timeout)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(self.left()).and_then(|()| self.socket.write(bytes)).map_err(retry_timeout)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The kernel's timer may go off a little early, so only our own clock says that the time is up.
fn retry_timeout(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::WouldBlock { io::ErrorKind::Interrupted.into() } else { error }
}
