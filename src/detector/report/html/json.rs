//! Writes the page's data as JSON that is safe inside a `<script>` element, and whose strings are safe to show.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};

use crate::detector::report::words::Inert;

pub(super) fn write(data: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    Ok(data.serialize(&mut Serializer::with_formatter(out, InertStrings))?)
}

/// Spells out control characters and those that turn text around, as the terminal's report does.
struct InertStrings;

impl Formatter for InertStrings {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'<') {
            return out.write_all(fragment.as_bytes());
        }
        // Without a `<`, nothing can end the element or begin a comment.
        out.write_all(Inert(fragment).to_string().replace('\\', r"\\").replace('<', r"\u003c").as_bytes())
    }

    fn write_char_escape<W: ?Sized + Write>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()> {
        let control = match escape {
            CharEscape::Backspace => '\x08',
            CharEscape::FormFeed => '\x0c',
            CharEscape::LineFeed => '\n',
            CharEscape::CarriageReturn => '\r',
            CharEscape::Tab => '\t',
            CharEscape::AsciiControl(byte) => char::from(byte),
            CharEscape::Quote | CharEscape::ReverseSolidus | CharEscape::Solidus => {
                return CompactFormatter.write_char_escape(out, escape);
            }
        };
        self.write_string_fragment(out, control.encode_utf8(&mut [0; 4]))
    }
}
