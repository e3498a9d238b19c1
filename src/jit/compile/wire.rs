//! What a JIT and its worker say to each other. A message is a list of byte strings, each behind its length.

use std::io::{self, Read, Write};

use super::passes::Recipe;
use crate::jit::error::Error;
use crate::jit::llvm;
use crate::jit::source::parse::Format;
use crate::jit::target::{OptLevel, Target};

/// A process that has this in its environment is a worker, and its standard input is a socket to the JIT.
pub const WORKER_VARIABLE: &str = "JITSAN_COMPILE_WORKER";

/// A worker says this first. Its objects go into the JIT's cache, so both must be of the same versions.
pub fn greeting() -> String {
    let [major, minor, patch] = llvm::version();
    format!("jitsan {} on LLVM {major}.{minor}.{patch}", env!("CARGO_PKG_VERSION"))
}

pub fn send(mut to: impl Write, fields: &[&[u8]]) -> io::Result<()> {
    fields.iter().try_for_each(|it| to.write_all(&(it.len() as u64).to_le_bytes()).and_then(|()| to.write_all(it)))
}

pub fn receive<const N: usize>(mut from: impl Read) -> io::Result<[Vec<u8>; N]> {
    let mut fields = [const { Vec::new() }; N];
    for field in &mut fields {
        let mut length = [0; size_of::<u64>()];
        from.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        if from.by_ref().take(length).read_to_end(field)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(fields)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub struct Request<Bytes> {
    pub name: String,
    pub format: Format,
    pub bytes: Bytes,
    /// Without one, the module is only read and verified, and comes back as bitcode.
    pub recipe: Option<Recipe>,
    /// The bytes that the worker may take for this.
    pub memory: u64,
}

impl Request<&[u8]> {
    pub fn send(&self, mut to: impl Write) -> io::Result<()> {
        let flags = [self.format == Format::Text, self.recipe.is_some()].map(u8::from);
        send(&mut to, &[self.name.as_bytes(), &flags, &self.memory.to_le_bytes(), self.bytes])?;
        let Some(Recipe { target, passes, is_replaceable, .. }) = &self.recipe else { return Ok(()) };
        let Target { cpu, features, level, codegen, pic } = target;
        let flags = [*level as u8, *codegen as u8, (*pic).into(), passes.is_some().into(), (*is_replaceable).into()];
        send(to, &[cpu.as_bytes(), features.as_bytes(), passes.as_deref().unwrap_or("").as_bytes(), &flags])
    }
}

impl Request<Vec<u8>> {
    pub fn receive(mut from: impl Read) -> Option<Self> {
        let [name, flags, memory, bytes] = receive(&mut from).ok()?;
        let [is_text, has_recipe] = flags[..] else { return None };
        let mut recipe = None;
        if has_recipe != 0 {
            let [cpu, features, passes, flags] = receive(from).ok()?;
            let [level, codegen, pic, has_passes, is_replaceable] = flags[..] else { return None };
            let (level, codegen) = (*OptLevel::ALL.get(usize::from(level))?, *OptLevel::ALL.get(usize::from(codegen))?);
            let target = Target { cpu: text(&cpu), features: text(&features), level, codegen, pic: pic != 0 };
            let passes = (has_passes != 0).then(|| text(&passes));
            recipe = Some(Recipe { target, passes, is_replaceable: is_replaceable != 0, threads: 1 });
        }
        let format = if is_text != 0 { Format::Text } else { Format::TrustedBitcode };
        Some(Self { name: text(&name), format, bytes, recipe, memory: u64::from_le_bytes(memory.try_into().ok()?) })
    }
}

pub fn send_answer(to: impl Write, answer: Result<Vec<u8>, Error>) -> io::Result<()> {
    let (kind, body) = match answer {
        Ok(bytes) => ("done".to_owned(), bytes),
        Err(Error::Parse { line, column, message, .. }) => (format!("{line}:{column}"), message.into()),
        Err(Error::Invalid { message, .. }) => ("invalid".to_owned(), message.into()),
        Err(Error::Compile { message, .. }) => ("failed".to_owned(), message.into()),
        Err(other) => ("failed".to_owned(), other.to_string().into()),
    };
    send(to, &[kind.as_bytes(), &body])
}

pub fn receive_answer(from: impl Read, name: &str) -> io::Result<Result<Vec<u8>, Error>> {
    let [kind, body] = receive(from)?;
    let kind = text(&kind);
    let place = kind.split_once(':').and_then(|(line, column)| line.parse().ok().zip(column.parse().ok()));
    Ok(match (kind.as_str(), place) {
        ("done", _) => Ok(body),
        ("invalid", _) => Err(Error::invalid(name, text(&body))),
        (_, Some((line, column))) => Err(Error::Parse { file: name.to_owned(), line, column, message: text(&body) }),
        _ => Err(Error::compile(name, text(&body))),
    })
}
