//! LLVM's and MLIR's parsers recurse into brackets, and would overflow the stack.

use crate::jit::error::Error;

/// Compilers nest them a few dozen deep.
const LIMIT: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Language {
    Llvm,
    #[allow(dead_code, reason = "only the MLIR engine needs it")]
    Mlir,
}

/// Refuses text whose brackets go too deep, outside strings and comments.
pub(crate) fn check(name: &str, mut text: &[u8], language: Language) -> Result<(), Error> {
    let mut depth = 0_usize;
    while depth <= LIMIT {
        text = match (text, language) {
            ([], _) => return Ok(()),
            ([b';', rest @ ..], Language::Llvm) | ([b'/', b'/', rest @ ..], Language::Mlir) => {
                after(rest, |it| matches!(it, [b'\n' | b'\r', ..]), 1)
            }
            ([b'/', b'*', rest @ ..], Language::Llvm) => after(rest, |it| matches!(it, [b'*', b'/', ..]), 2),
            ([b'"', rest @ ..], _) => after_string(rest, language),
            ([b'-', b'>', rest @ ..] | [b'<', b'=', rest @ ..], _) => rest,
            ([first, rest @ ..], _) => {
                match first {
                    b'(' | b'[' | b'{' | b'<' => depth += 1,
                    b')' | b']' | b'}' | b'>' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                rest
            }
        };
    }
    Err(Error::invalid(name, format!("its brackets nest more than {LIMIT} deep")))
}

/// What follows the first place that `is_end`, and the `length` bytes there.
fn after(text: &[u8], is_end: impl Fn(&[u8]) -> bool, length: usize) -> &[u8] {
    (0..text.len()).find(|&at| is_end(&text[at..])).map_or(&[], |at| &text[at + length..])
}

/// Only MLIR lets a backslash escape a quote.
fn after_string(mut text: &[u8], language: Language) -> &[u8] {
    loop {
        text = match text {
            [] => return text,
            [b'"', rest @ ..] => return rest,
            [b'\\', _, rest @ ..] if language == Language::Mlir => rest,
            [_, rest @ ..] => rest,
        };
    }
}

#[test]
fn no_string_or_comment_hides_the_brackets_after_it() {
    let is_refused =
        |before: &str, language| check("", (before.to_owned() + &"{".repeat(501)).as_bytes(), language).is_err();
    assert!([r#"c"\""#, "; \"\r", "/* \" */"].iter().all(|before| is_refused(before, Language::Llvm)));
    assert!([r#""\"""#, r#""\\""#, "// \"\n"].iter().all(|before| is_refused(before, Language::Mlir)));
    assert!(!is_refused(r#""\""#, Language::Mlir) && !is_refused("; ", Language::Llvm));
}
