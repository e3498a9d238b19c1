//! Reads the XML that C++ harnesses write, a line or a file at a time. Only opening tags say anything there.

use std::collections::HashMap;

use quick_xml::events::Event;

pub struct Tag {
    pub name: String,
    attributes: HashMap<String, String>,
    /// What follows it, up to the next tag.
    pub text: String,
}

impl Tag {
    /// It is empty if the tag has no such attribute.
    pub fn get(&self, attribute: &str) -> &str {
        self.attributes.get(attribute).map_or("", String::as_str)
    }
}

pub fn unescape(text: &str) -> String {
    quick_xml::escape::unescape(text).unwrap_or(text.into()).into_owned()
}

/// The opening tags, up to the end of the text or to where it stops being XML.
pub fn tags(text: &str) -> impl Iterator<Item = Tag> {
    let mut reader = quick_xml::Reader::from_str(text);
    reader.config_mut().allow_unmatched_ends = true;
    std::iter::from_fn(move || {
        let tag = loop {
            match reader.read_event().ok()? {
                Event::Start(tag) | Event::Empty(tag) => break tag,
                Event::Eof => return None,
                _ => {}
            }
        };
        let decode = |bytes: &[u8]| unescape(&String::from_utf8_lossy(bytes));
        let attributes = tag.attributes().flatten().map(|it| (decode(it.key.as_ref()), decode(&it.value))).collect();
        let following = text.get(reader.buffer_position() as usize..)?.split('<').next()?;
        Some(Tag { name: decode(tag.name().as_ref()), attributes, text: unescape(following.trim()) })
    })
}
