//! Reads the file, and tells MLIR from LLVM's formats.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::options::Error;

pub struct Input {
    pub name: String,
    pub bytes: Vec<u8>,
    pub is_mlir: bool,
}

impl Input {
    pub fn read(file: &Path) -> Result<Self, Error> {
        let (name, bytes) = if file.as_os_str() == "-" {
            let mut bytes = Vec::new();
            ("<stdin>".to_owned(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
        } else {
            (file.display().to_string(), fs::read(file))
        };
        let bytes = bytes.map_err(|why| Error::Failed(format!("cannot read {name}: {why}")))?;
        let is_mlir = is_mlir_by_name(file).unwrap_or_else(|| looks_like_mlir(&bytes));
        Ok(Self { name, bytes, is_mlir })
    }
}

fn is_mlir_by_name(file: &Path) -> Option<bool> {
    match file.extension()?.to_str()? {
        "mlir" | "mlirbc" => Some(true),
        "ll" | "bc" | "o" => Some(false),
        _ => None,
    }
}

/// It reads no more of the file than it must.
pub fn is_mlir_file(file: &Path) -> io::Result<bool> {
    const ENOUGH: u64 = 64 << 10;
    if let Some(answer) = is_mlir_by_name(file) {
        return Ok(answer);
    }
    let mut start = Vec::new();
    File::open(file)?.take(ENOUGH).read_to_end(&mut start)?;
    Ok(looks_like_mlir(&start))
}

/// Goes by the first token, since few things can begin a file in either language.
fn looks_like_mlir(bytes: &[u8]) -> bool {
    let text = crate::text::decode(bytes);
    let text = text.trim_ascii_start();
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.".contains(byte);
    let (word, rest) = text.split_at(text.iter().take_while(|byte| is_letter(byte)).count());
    match text {
        // Nothing at all is what a failed mlir-opt leaves in a pipe.
        [] => cfg!(feature = "_mlir"),
        [b'M', b'L', 0xef, b'R', ..] | [b'/', b'/', ..] | [b'#' | b'"' | b'{', ..] => true,
        // An alias of a type, or LLVM's metadata, which is `!{…}`, `!DIThing(…)` or `distinct` one of those.
        [b'!', ..] => {
            let value = text.splitn(2, |&byte| byte == b'=').nth(1).unwrap_or_default().trim_ascii_start();
            !["!{", "!DI", "!GenericDI", "distinct"].iter().any(|start| value.starts_with(start.as_bytes()))
        }
        _ if word == b"module" => !rest.trim_ascii_start().starts_with(b"asm"),
        _ => word.contains(&b'.'),
    }
}

#[test]
fn the_first_token_tells_the_languages_apart() {
    let mlir =
        ["module {", "module @m {", "// x", "#map = 1", "\"builtin.module\"()", "llvm.func @f", "!t = !llvm.ptr"];
    let llvm = ["; x", "define i32", "module asm \"\"", "@g = global", "%t = type {}", "!0 = !{}", "target triple"];
    assert!(mlir.iter().all(|text| looks_like_mlir(format!("\u{feff}\r\n {text}").as_bytes())));
    assert!(!llvm.iter().any(|text| looks_like_mlir(text.as_bytes())));
    assert!(!looks_like_mlir(b"\x7fELF") && !looks_like_mlir(b"BC\xc0\xde"));
}
