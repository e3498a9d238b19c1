//! Finishes a blocking transfer that only tracing has cut short.
//!
//! A `write` that is woken after some of its bytes have gone returns their count, and many programs never look at that.
//! So the thread is made to call again for the rest, as often as it takes, and then gets the sum as its result.

use std::ffi::c_int;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Instant;

use nix::unistd::Pid;

use super::{restart, sys};
use crate::detector::arch::{Registers, SYS_SENDFILE};
use crate::detector::target::{Target, store_words, words};
use crate::detector::trace::Address;

/// `/dev/zero`, `/dev/random` and `/dev/urandom`, which fill any buffer unless a signal comes.
const ENDLESS_DEVICES: [u64; 3] = [libc::makedev(1, 5), libc::makedev(1, 8), libc::makedev(1, 9)];

/// The codes with which a call that has transferred nothing says that it was woken: `EINTR`, and the kernel's own.
const WOKEN: [i64; 5] = [libc::EINTR as i64, 512, 513, 514, 516];

const IORING_ENTER_GETEVENTS: u64 = 1;

/// Where a call has its data.
#[derive(Clone, Copy)]
enum Data {
    /// This argument is an address, and the next is a length.
    Buffer(usize),
    /// The second argument is an array of `iovec`, and the third is their number.
    Vector,
    /// The second argument is a `msghdr`.
    Message,
    /// The second argument is an array of `mmsghdr`, the third is their number, and the call counts those.
    Messages,
    /// This argument is a length, and the kernel keeps the place.
    File(usize),
    /// The same for `splice`, which takes what its pipe holds and waits for no more.
    Pipe,
    /// `io_uring_enter` counts what it has submitted, and does not say that it was woken as it waited for completions.
    Submissions,
}

/// What the call's file must be for a short count to mean that it was woken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Channel {
    /// A regular file is written to the end whatever signal comes.
    Sink,
    /// `MSG_WAITALL` means nothing for datagrams.
    Stream,
    /// A stream may have taken only a part of the last message.
    Datagrams,
    Pipe,
    EndlessDevice,
    None,
}

fn kind_of(registers: &Registers) -> Option<(Data, Channel)> {
    let arguments = registers.system_call_arguments();
    let waits_for_all = |flags: u64| flags as c_int & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL;
    Some(match registers.system_call().filter(|_| registers.is_native())? {
        libc::SYS_write | libc::SYS_sendto => (Data::Buffer(1), Channel::Sink),
        libc::SYS_writev | libc::SYS_pwritev2 => (Data::Vector, Channel::Sink),
        libc::SYS_sendmsg => (Data::Message, Channel::Sink),
        libc::SYS_sendmmsg => (Data::Messages, Channel::Datagrams),
        libc::SYS_recvmmsg if arguments[3] as c_int & libc::MSG_WAITFORONE == 0 && arguments[4] == 0 => {
            (Data::Messages, Channel::Datagrams)
        }
        SYS_SENDFILE => (Data::File(3), Channel::None),
        libc::SYS_copy_file_range => (Data::File(4), Channel::None),
        libc::SYS_splice => (Data::Pipe, Channel::Pipe),
        libc::SYS_recvfrom if waits_for_all(arguments[3]) => (Data::Buffer(1), Channel::Stream),
        libc::SYS_recvmsg if waits_for_all(arguments[2]) => (Data::Message, Channel::Stream),
        libc::SYS_read | libc::SYS_pread64 => (Data::Buffer(1), Channel::EndlessDevice),
        libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 => (Data::Vector, Channel::EndlessDevice),
        libc::SYS_io_uring_enter if arguments[3] & IORING_ENTER_GETEVENTS != 0 && arguments[2] as u32 > 0 => {
            (Data::Submissions, Channel::None)
        }
        libc::SYS_getrandom => (Data::Buffer(0), Channel::None),
        _ => return None,
    })
}

/// Whether a thread is on its way out of a call that has transferred something, and perhaps not all.
pub fn may_be_cut(registers: &Registers) -> bool {
    kind_of(registers).is_some() && registers.result().cast_signed() > 0
}

impl Channel {
    fn is_behind(self, tid: Pid, descriptor: u64) -> bool {
        let path = format!("/proc/{tid}/fd/{}", descriptor as c_int);
        match self {
            Self::Sink => !fs::metadata(path).is_ok_and(|it| it.is_file() || it.file_type().is_block_device()),
            Self::Stream => sys::attribute(path, c"system.sockprotoname")
                .is_some_and(|name| [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"].iter().any(|it| name.starts_with(it))),
            Self::Datagrams => sys::attribute(path, c"system.sockprotoname")
                .is_some_and(|name| name.starts_with(b"UDP") || name == b"UNIX\0"),
            Self::Pipe => fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo()),
            Self::EndlessDevice => fs::metadata(path).is_ok_and(|it| ENDLESS_DEVICES.contains(&it.rdev())),
            Self::None => true,
        }
    }
}

pub struct Transfer {
    /// As the thread had them when its own call returned.
    registers: Box<Registers>,
    done: u64,
    since: Instant,
    pub is_running: bool,
}

impl Transfer {
    /// For a thread that has stopped on its way out of a call. `None` if that has nothing left to transfer.
    pub fn begin(tid: Pid, memory: Option<&dyn Target>) -> Option<Self> {
        let registers = Registers::of_thread(tid).filter(may_be_cut)?;
        let (transfer, (_, channel)) = (Self::new(registers), kind_of(&registers)?);
        let rest = transfer.rest(memory).filter(|_| channel.is_behind(tid, registers.system_call_arguments()[0]))?;
        transfer.call_again(tid, rest)
    }

    pub fn new(registers: Registers) -> Self {
        Self { registers: Box::new(registers), done: registers.result(), since: Instant::now(), is_running: false }
    }

    fn call_again(self, tid: Pid, arguments: [u64; 6]) -> Option<Self> {
        let (instruction, number) = (self.registers.system_call_instruction(), self.registers.system_call()?);
        self.registers.for_system_call(instruction, number, arguments).give_to(tid);
        Some(Self { is_running: false, ..self })
    }

    /// The thread has stopped as it enters or leaves a call of ours. `None` says that the transfer is over.
    pub fn system_call(mut self, tid: Pid, memory: Option<&dyn Target>) -> Option<Self> {
        if !self.is_running {
            return Some(Self { is_running: true, ..self });
        }
        let result = Registers::of_thread(tid)?.result().cast_signed();
        self.done += result.max(0).cast_unsigned();
        if let Some(rest) = (result > 0 || WOKEN.contains(&-result)).then(|| self.rest(memory)).flatten() {
            return self.call_again(tid, rest);
        }
        // A socket tells of a reset only once. A sender's next call would get SIGPIPE in its place.
        if result == -i64::from(libc::ECONNRESET)
            && matches!(kind_of(&self.registers), Some((_, Channel::Sink) | (Data::File(_), _)))
        {
            self.done = result.cast_unsigned();
        }
        self.finish(tid);
        None
    }

    /// Lets the thread return with what has been transferred by now.
    pub fn finish(mut self, tid: Pid) {
        self.registers.set_result(self.done);
        self.registers.give_to(tid);
    }

    /// The arguments for the next part. Of a vector, that is the rest of one buffer.
    fn rest(&self, memory: Option<&dyn Target>) -> Option<[u64; 6]> {
        let (mut arguments, (data, channel)) = (self.registers.system_call_arguments(), kind_of(&self.registers)?);
        let left_of = |length: u64| length.checked_sub(self.done).filter(|&left| left > 0);
        let scratch = self.registers.scratch(16 + size_of::<libc::msghdr>());
        let store = |words: &[u64]| store_words(memory?, scratch, words);
        match data {
            Data::Buffer(at) => {
                (arguments[at], arguments[at + 1]) = (arguments[at] + self.done, left_of(arguments[at + 1])?)
            }
            Data::File(at) => arguments[at] = left_of(arguments[at])?,
            Data::Pipe => {
                (arguments[4], arguments[5]) =
                    (left_of(arguments[4])?, arguments[5] | u64::from(libc::SPLICE_F_NONBLOCK))
            }
            Data::Submissions if self.done != u64::from(arguments[1] as u32) => return None,
            Data::Submissions => {
                arguments = restart::with_shorter_timeout(&self.registers, self.since.elapsed(), memory)?;
                arguments[1] = 0;
            }
            Data::Messages => {
                arguments[1] += self.done * size_of::<libc::mmsghdr>() as u64;
                arguments[2] = left_of(u64::from(arguments[2] as u32).min(libc::UIO_MAXIOV as u64))?;
            }
            Data::Vector => {
                (arguments[1], arguments[2]) = (store(&self.part(memory?, arguments[1], arguments[2])?)?, 1)
            }
            Data::Message => {
                let [_, _, vector, count, control] = words(memory?, Address(arguments[1]))?;
                // A receiver that takes control messages gets a short count wherever there is one.
                if channel == Channel::Stream && control != 0 {
                    return None;
                }
                let [start, length] = self.part(memory?, vector, count)?;
                arguments[1] = store(&[start, length, 0, 0, scratch.0, 1, 0, 0, 0])? + 16;
            }
        }
        Some(arguments)
    }

    /// The address and the length of what is left of the first buffer that is not done.
    fn part(&self, memory: &dyn Target, vector: u64, count: u64) -> Option<[u64; 2]> {
        let mut done = self.done;
        for index in 0..count.min(libc::UIO_MAXIOV as u64) {
            let [start, length] = words(memory, Address(vector).offset(16 * index))?;
            match done.checked_sub(length) {
                Some(rest) => done = rest,
                None => return Some([start.wrapping_add(done), length - done]),
            }
        }
        None
    }
}
