//! Output that the tracer must never wait for, since the program would wait with it.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use crate::streams::BlockingWriter;

/// A reader may fall this far behind.
const BACKLOG_LIMIT: usize = 256 << 20;

/// A thread of its own does the writing. It inherits the caller's blocked signals.
pub struct Spool {
    sender: Sender<Vec<u8>>,
    backlog: Arc<AtomicUsize>,
    writer: JoinHandle<io::Result<()>>,
}

impl Spool {
    pub fn new<W: Write>(open: impl FnOnce() -> W + Send + 'static) -> io::Result<Self> {
        let ((sender, chunks), backlog) = (channel::<Vec<u8>>(), Arc::<AtomicUsize>::default());
        let remaining = Arc::clone(&backlog);
        let writer = std::thread::Builder::new().spawn(move || {
            let mut out = open();
            for chunk in chunks {
                out.write_all(&chunk)?;
                remaining.fetch_sub(chunk.len(), Ordering::Relaxed);
            }
            out.flush()
        })?;
        Ok(Self { sender, backlog, writer })
    }

    /// Waits until everything has been written.
    pub fn finish(self) -> io::Result<()> {
        drop(self.sender);
        self.writer.join().unwrap_or_else(|_| Err(io::Error::other("the thread that writes it has failed")))
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.backlog.load(Ordering::Relaxed) > BACKLOG_LIMIT && !self.writer.is_finished() {
            return Err(io::Error::other(format!("its reader has fallen {} MiB behind", BACKLOG_LIMIT >> 20)));
        }
        self.backlog.fetch_add(bytes.len(), Ordering::Relaxed);
        // If the writer has given up, `finish` says why.
        let _ = self.sender.send(bytes.to_vec());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A regular file is written at once, so that a kill loses nothing. Anything else has a reader, and is spooled.
pub enum Unblocked {
    File(File),
    Spooled(Spool),
}

impl Unblocked {
    pub fn new(out: BlockingWriter<File>) -> io::Result<Self> {
        if out.0.metadata()?.is_file() { Ok(Self::File(out.0)) } else { Spool::new(|| out).map(Self::Spooled) }
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::File(_) => Ok(()),
            Self::Spooled(spool) => spool.finish(),
        }
    }
}

impl Write for Unblocked {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.write(bytes),
            Self::Spooled(spool) => spool.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
