//! The other end of an isolated compilation.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{env, process};

use super::passes;
use super::wire::{self, Request, WORKER_VARIABLE};
use crate::jit::error::Error;
use crate::jit::source::{ir, parse};
use crate::jit::{address_space, stack};

/// If an [`Isolation`](crate::jit::Isolation) has started this process, compiles for it and exits. Otherwise returns.
///
/// Call it first in `main`, and the program can be its own worker.
pub fn serve_if_worker() {
    if env::var_os(WORKER_VARIABLE).is_some() {
        process::exit(serve().map_or(1, |()| 0));
    }
}

fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    wire::send(&socket, &[wire::greeting().as_bytes()])?;
    let request = Request::receive(&socket).ok_or(io::ErrorKind::InvalidData)?;
    // LLVM's stack is mapped first, so that it does not count towards the limit.
    stack::run(|| ()).map_err(io::Error::other)?;
    address_space::confine(address_space::in_use().saturating_add(request.memory));
    wire::send_answer(&socket, answer(&request))
}

fn answer(Request { name, format, bytes, recipe, .. }: &Request<Vec<u8>>) -> Result<Vec<u8>, Error> {
    let ir = parse::parse(name, *format, bytes)?;
    match recipe {
        Some(recipe) => passes::compile(ir, recipe),
        None => ir::verified_bitcode(&ir.module()).map_err(|message| Error::invalid(name, message)),
    }
}
