//! The images of BeamAsm, the JIT of Erlang/OTP, which are for a reader that OTP ships.

use std::ffi::CStr;

use super::add_function;
use crate::detector::trace::{Address, Image};

/// The first word says what an image describes. The one about the emulator has no code.
const EMULATOR: u32 = 0;
const MODULE: u32 = 1;

/// Where a module's image has the address and the size of its code, and its name.
const BASE: usize = 8;
const SIZE: usize = 20;
const NAME: usize = 26;

/// Fills in `image`, with the module's name for its one function. It returns `None` for any other layout.
pub fn read(bytes: &[u8], image: &mut Image, is_mapped: impl Fn(Address) -> bool) -> Option<()> {
    match u32::from_le_bytes(field(bytes, 0)?) {
        EMULATOR => return Some(()),
        MODULE => {}
        _ => return None,
    }
    let (base, size) = (u64::from_le_bytes(field(bytes, BASE)?), u32::from_le_bytes(field(bytes, SIZE)?));
    let code = Address(base)..Address(base.checked_add(size.into())?);
    let name = CStr::from_bytes_until_nul(bytes.get(NAME..)?).ok()?;
    (!code.is_empty() && is_mapped(code.start)).then(|| {
        add_function(image, name.to_bytes());
        image.code = vec![code];
    })
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
