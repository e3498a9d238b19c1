//! Checks an object's `.eh_frame`. Linking hands it to the process's unwinder, which trusts it for every panic.

use object::{Bytes, LittleEndian as LE, U32, U64};

/// What the relocation at some offset of the table points to.
pub(super) struct Pointer {
    pub is_wide: bool,
    /// How many bytes of its section lie from there on.
    pub room: u64,
}

/// JITLink refuses most damage by itself. It does not check what code a record claims, and takes a pointer encoding
/// that does not exist for unreachable.
pub(super) fn check(table: &[u8], pointer_at: impl Fn(u64) -> Option<Pointer>) -> Result<(), ()> {
    let mut rest = Bytes(table);
    while !rest.is_empty() {
        let offset = (table.len() - rest.len()) as u64;
        let length = rest.read::<U32<LE>>()?.get(LE);
        let mut record = rest.read_bytes(length as usize)?;
        if record.is_empty() {
            continue;
        }
        if record.read::<U32<LE>>()?.get(LE) == 0 {
            check_encodings(record)?;
            continue;
        }
        // An FDE: after its length and its CIE come the start of its code, and the length of that.
        let start = pointer_at(offset + 8).ok_or(())?;
        let claimed = if start.is_wide {
            record.read::<[U64<LE>; 2]>()?[1].get(LE)
        } else {
            record.read::<[U32<LE>; 2]>()?[1].get(LE).into()
        };
        if claimed > start.room {
            return Err(());
        }
    }
    Ok(())
}

/// A CIE has its version and its letters, then two alignments, a register and a length, then what the letters mean.
fn check_encodings(mut cie: Bytes<'_>) -> Result<(), ()> {
    const OMITTED: u8 = 0xff;
    cie.skip(1)?;
    let letters = cie.read_string()?;
    let _ = (cie.read_uleb128()?, cie.read_sleb128()?, cie.skip(1)?);
    if letters.starts_with(b"z") {
        cie.read_uleb128()?;
    }
    for &letter in letters.iter().filter(|letter| b"LPR".contains(letter)) {
        let size = match *cie.read::<u8>()? {
            OMITTED if letter == b'L' => 0,
            encoding if matches!(encoding & 0xf, 0x3 | 0xb) => 4,
            encoding if matches!(encoding & 0xf, 0x0 | 0x4 | 0xc) => 8,
            _ => return Err(()),
        };
        cie.skip(if letter == b'P' { size } else { 0 })?;
    }
    Ok(())
}
