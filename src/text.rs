//! The one way in which text from outside is decoded.
//!
//! A byte-order mark is dropped, and UTF-16, which has one, becomes UTF-8. All other bytes stay as they are, since
//! LLVM takes any byte in a comment or a string, and a file's name may have any too.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Decodes as it reads, for a file that may not fit in memory. It leaves line ends alone.
pub fn reader(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Decodes a whole text, and turns its CRLFs into line feeds.
pub fn decode(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len());
    reader(bytes).read_to_end(&mut text).expect("reading from memory cannot fail");
    text.dedup_by(|next, kept| {
        let is_crlf = (*kept, *next) == (b'\r', b'\n');
        if is_crlf {
            *kept = b'\n';
        }
        is_crlf
    });
    text
}

/// As [`decode`], with U+FFFD in place of whatever is not UTF-8.
pub fn decode_lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&decode(bytes)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_save_a_text_gives_the_same_bytes() {
        for text in ["", "a", "é\n\n𝄞 b\n", &"a long line\n".repeat(10_000)] {
            let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let little_endian = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
            let big_endian = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_be_bytes));
            for saved in [text.as_bytes(), marked.as_bytes(), &little_endian, &big_endian] {
                assert_eq!(decode(saved), text.as_bytes());
            }
        }
    }

    #[test]
    fn other_bytes_stay_with_or_without_a_mark() {
        assert_eq!(decode(b"caf\xe9\r\0\xff\xfe"), b"caf\xe9\r\0\xff\xfe");
        assert_eq!(decode(b"\xef\xbb\xbfcaf\xe9"), b"caf\xe9");
    }

    #[test]
    fn the_reader_needs_no_end() {
        let mut start = [0; 4];
        reader(b"\xff\xfea\0".chain(std::io::repeat(0))).read_exact(&mut start).unwrap();
        assert_eq!(&start, b"a\0\0\0");
    }
}
