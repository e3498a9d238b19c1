//! What the tracer and its supervisor tell each other. Both wait for signals, so a message is a queued signal.

use std::ffi::c_int;

use nix::unistd::Pid;

use crate::detector::watch::ptrace::signals::{self, SignalInfo};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// The supervisor has been sent a signal.
    Received {
        signal: c_int,
        sender: c_int,
    },
    /// Job control has stopped the program.
    Suspended {
        by_itself: bool,
    },
    Resumed,
    /// Only the report is left to do.
    RunEnded,
    /// That is written too, and this is the exit status. The tracer stays behind for its stragglers.
    Finished(u8),
}

impl Message {
    fn encode(self) -> usize {
        let (kind, small, large): (u8, u8, u32) = match self {
            Self::Received { signal, sender } => (0, signal as u8, sender.cast_unsigned()),
            Self::Suspended { by_itself } => (1, by_itself.into(), 0),
            Self::Resumed => (2, 0, 0),
            Self::RunEnded => (3, 0, 0),
            Self::Finished(status) => (4, status, 0),
        };
        usize::from(kind) | usize::from(small) << 8 | (large as usize) << 32
    }

    fn decode(value: usize) -> Option<Self> {
        let (kind, small, large) = (value as u8, (value >> 8) as u8, (value >> 32) as u32);
        Some(match kind {
            0 => Self::Received { signal: small.into(), sender: large.cast_signed() },
            1 => Self::Suspended { by_itself: small != 0 },
            2 => Self::Resumed,
            3 => Self::RunEnded,
            4 => Self::Finished(small),
            _ => return None,
        })
    }
}

/// The other process.
#[derive(Clone, Copy)]
pub struct Link(pub Pid);

impl Link {
    pub fn signal() -> c_int {
        libc::SIGRTMIN()
    }

    /// It is lost if the other process is gone, and then nobody needs it.
    pub fn send(self, message: Message) {
        signals::queue(self.0, Self::signal(), message.encode());
    }

    /// The message in a signal, if that is one.
    pub fn read(self, info: SignalInfo) -> Option<Message> {
        let is_message = (info.number, info.code, info.sender) == (Self::signal(), libc::SI_QUEUE, self.0.as_raw());
        Message::decode(info.value).filter(|_| is_message)
    }
}
