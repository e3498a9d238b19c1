//! Reads what an image says of itself. The bytes come from the program and may be anything.

mod beam;
mod debug_object;
mod description;
mod dwarf;
mod elf;
mod sections;

use std::ops::Range;

pub use self::debug_object::DebugObject;
pub use self::description::describe;
use crate::detector::trace::{Address, Format, Image, ImageDefect};
use crate::elf::demangle;

/// How many of an image's functions are named in reports, and how long a name may be.
const NAMED_FUNCTIONS: usize = 3;
const NAME_LIMIT: usize = 512;

/// The parts of an image that the program runs or writes in place, as offsets. They may change.
pub type LiveParts = Box<[Range<usize>]>;

/// Describes the image at `address`. `native` is the format of the JIT that has made it, should it not be ELF, and
/// `is_mapped` says whether the program has memory at an address.
///
/// The live parts are zeroed in `bytes`.
pub fn inspect(
    address: Address,
    bytes: &mut [u8],
    native: Format,
    is_mapped: impl Fn(Address) -> bool,
) -> (Image, LiveParts) {
    let mut image = Image { address, size: bytes.len() as u64, ..Image::default() };
    let mut live = Vec::new();
    if bytes.is_empty() {
        image.defect = Some(ImageDefect::Malformed("it is empty".to_owned()));
    } else if elf::is_native(bytes) {
        let read = elf::read(bytes, &mut image, &mut live, is_mapped);
        image.defect = read.err().map(|error| ImageDefect::Malformed(error.to_string()));
    } else if native == Format::Beam && beam::read(bytes, &mut image, is_mapped).is_some() {
        image.format = Format::Beam;
    } else {
        image.format = Format::Unknown;
    }
    let live = coalesce(live).into();
    image.fingerprint = fingerprint(bytes, &live);
    (image, live)
}

/// Whether the start of an image that is not ELF shows that it was, until it was freed.
pub fn was_freed(start: &[u8]) -> bool {
    !start.starts_with(&object::elf::ELFMAG) && elf::was_native(start)
}

pub fn fingerprint(bytes: &mut [u8], live: &LiveParts) -> u64 {
    live.iter().for_each(|part| bytes.get_mut(part.clone()).unwrap_or_default().fill(0));
    xxhash_rust::xxh3::xxh3_64(bytes)
}

fn add_function(image: &mut Image, name: &[u8]) {
    image.function_count += 1;
    if image.functions.len() < NAMED_FUNCTIONS {
        image.functions.push(demangle(&name[..name.len().min(NAME_LIMIT)]));
    }
}

fn set_code(image: &mut Image, code: Vec<Range<u64>>) {
    image.code = code.into_iter().map(|range| Address(range.start)..Address(range.end)).collect();
}

/// Sorts ranges, and joins those that touch. A gap between two may hold another image's code, however small it is.
fn coalesce<T: Ord + Copy>(mut ranges: Vec<Range<T>>) -> Vec<Range<T>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    ranges
}
