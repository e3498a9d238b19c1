//! LLVM's and MLIR's parsers recurse into brackets, and would overflow the stack.

use crate::jit::error::Error;

/// Compilers nest them a few dozen deep.
const LIMIT: usize = 500;

/// Refuses text whose brackets go too deep, outside strings and the comments that begin with `comment`.
pub(crate) fn check(name: &str, text: &[u8], comment: &[u8]) -> Result<(), Error> {
    let (mut depth, mut bytes) = (0_usize, text.iter());
    loop {
        match bytes.as_slice() {
            [] => return Ok(()),
            // `starts_with` would call `memcmp` for each byte of the text.
            rest if rest.iter().take(comment.len()).eq(comment) => drop(bytes.find(|&&byte| byte == b'\n')),
            [b'-', b'>', ..] | [b'<', b'=', ..] => drop(bytes.nth(1)),
            [first, ..] => {
                bytes.next();
                match first {
                    b'(' | b'[' | b'{' | b'<' => depth += 1,
                    b')' | b']' | b'}' | b'>' => depth = depth.saturating_sub(1),
                    b'"' => {
                        // Only MLIR escapes a quote so, but in LLVM's text too a backslash has a byte after it.
                        while bytes.find(|byte| b"\"\\".contains(byte)) == Some(&b'\\') {
                            bytes.next();
                        }
                    }
                    _ => {}
                }
            }
        }
        if depth > LIMIT {
            return Err(Error::invalid(name, format!("its brackets nest more than {LIMIT} deep")));
        }
    }
}
