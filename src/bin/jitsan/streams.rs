//! Streams that we share with the program, and must take as it leaves them.

use std::io::{self, LineWriter, Write};
use std::os::fd::AsFd;

use anstream::AutoStream;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Waits for room in a stream that the program has made non-blocking.
pub struct BlockingWriter<W>(pub W);

impl<W: Write + AsFd> Write for BlockingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?;
                }
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Standard error, less the colours where they are not wanted.
pub fn stderr() -> impl Write {
    let stream: Box<dyn Write> = Box::new(LineWriter::new(BlockingWriter(io::stderr())));
    AutoStream::new(stream, AutoStream::choice(&io::stderr()))
}
