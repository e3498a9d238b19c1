//! Checks an object's `.eh_frame`. Linking hands it to the process's unwinder, which trusts it for every panic.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DwEhPe, EhFrame, EndianSlice, LittleEndian, UnwindSection,
};

type Fde<'a> = gimli::FrameDescriptionEntry<EndianSlice<'a, LittleEndian>>;

/// Every record starts with a length of this size, which is 0 in a terminator.
const LENGTH_SIZE: usize = 4;

/// In an FDE, the pointer to its code follows the length and the pointer to its CIE.
const CODE_POINTER_OFFSET: usize = 8;

/// JITLink refuses most damage by itself. It does not check what code an FDE claims, and it treats an unknown pointer
/// encoding as unreachable.
///
/// `room_at` is given the offset of a pointer in `table`. It says how many bytes of a section lie from its target on.
pub fn is_sound(table: &[u8], room_at: impl Fn(u64) -> Option<u64>) -> bool {
    // gimli stops at a terminator, but JITLink reads the records that follow one.
    let mut start = 0;
    while start < table.len() {
        let room_in_part = |offset: usize| room_at((start + offset) as u64);
        let fits = |fde: &Fde<'_>| room_in_part(fde.offset() + CODE_POINTER_OFFSET).is_some_and(|it| fde.len() <= it);
        let Some(length) = sound_length(&table[start..], 0, fits) else { return false };
        start += length + LENGTH_SIZE;
    }
    true
}

/// Whether a table that has been relocated for `address` has a terminator, and describes nothing outside `code`.
///
/// A relocation can change any field, so only these bytes say what the unwinder will find.
pub fn claims_only(table: &[u8], address: u64, code: &[Range<u64>]) -> bool {
    let is_inside = |fde: &Fde<'_>| {
        let (start, end) = (fde.initial_address(), fde.initial_address().checked_add(fde.len()));
        let is_indirect = fde.cie().fde_address_encoding().is_some_and(DwEhPe::is_indirect);
        !is_indirect && code.iter().any(|code| code.start <= start && end.is_some_and(|end| end <= code.end))
    };
    sound_length(table, address, is_inside).is_some_and(|length| table[length..].starts_with(&[0; LENGTH_SIZE]))
}

/// The length of the records before the first terminator, if they are all sound.
fn sound_length(records: &[u8], address: u64, is_sound_fde: impl Fn(&Fde<'_>) -> bool) -> Option<usize> {
    let (table, bases) = (EhFrame::new(records, LittleEndian), BaseAddresses::default().set_eh_frame(address));
    let (mut entries, mut end, mut cies) = (table.entries(&bases), 0, Vec::new());
    while let Some(entry) = entries.next().ok()? {
        let (length, is_sound) = match entry {
            CieOrFde::Cie(cie) => {
                cies.push(cie.offset());
                (cie.entry_len(), has_linkable_encodings(&cie))
            }
            CieOrFde::Fde(partial) => {
                let fde = partial.parse(EhFrame::cie_from_offset).ok()?;
                (fde.entry_len(), cies.binary_search(&fde.cie().offset()).is_ok() && is_sound_fde(&fde))
            }
        };
        // gimli takes a 64-bit length, and the unwinder would take its marker for a length of 4 GiB.
        let is_sound = is_sound && !records[end..].starts_with(&[0xff; LENGTH_SIZE]);
        end += is_sound.then_some(LENGTH_SIZE + length)?;
    }
    Some(end)
}

/// JITLink takes only pointers of four or eight bytes.
fn has_linkable_encodings(cie: &CommonInformationEntry<EndianSlice<'_, LittleEndian>>) -> bool {
    use gimli::{DW_EH_PE_absptr, DW_EH_PE_sdata4, DW_EH_PE_sdata8, DW_EH_PE_udata4, DW_EH_PE_udata8};
    const FORMATS: [DwEhPe; 5] = [DW_EH_PE_absptr, DW_EH_PE_udata4, DW_EH_PE_sdata4, DW_EH_PE_udata8, DW_EH_PE_sdata8];
    let personality = cie.personality_with_encoding().map(|(encoding, _)| encoding);
    let encodings = [personality, cie.lsda_encoding(), cie.fde_address_encoding()];
    encodings.into_iter().flatten().all(|encoding| FORMATS.contains(&encoding.format()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A CIE whose FDEs use `encoding`, and an FDE that claims `claimed` bytes of code.
    fn table(encoding: u8, claimed: u32) -> Vec<u8> {
        let cie = [16, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 120, 16, 1, encoding, 0, 0, 0];
        [&cie[..], [16, 24, 0, claimed, 0].map(u32::to_le_bytes).as_flattened()].concat()
    }

    const FOUR_BYTES: u8 = 0x1b;

    #[test]
    fn an_fde_may_claim_only_the_rest_of_its_section() {
        let room_at = |offset| (offset == 28).then_some(100);
        assert!(is_sound(&table(FOUR_BYTES, 100), room_at));
        assert!(!is_sound(&table(FOUR_BYTES, 101), room_at));
        assert!(!is_sound(&table(FOUR_BYTES, 1), |_| None));
    }

    #[test]
    fn a_relocated_table_must_end_and_keep_to_its_own_code() {
        // The FDE's pointer is 0, so it claims the bytes from its own place on.
        let (records, code) = (table(FOUR_BYTES, 8), [1000..1020, 1028..1036]);
        let terminated = [&records[..], &[0; 4]].concat();
        assert_eq!([1000, 999, 1001].map(|at| claims_only(&terminated, at, &code)), [true, false, false]);
        assert!(!claims_only(&records, 1000, &code));
    }

    #[test]
    fn cut_records_and_odd_encodings_are_refused() {
        assert!(!is_sound(&table(FOUR_BYTES, 1)[..30], |_| Some(100)));
        assert!(![0x11, 0x12, 0x17].into_iter().any(|encoding| is_sound(&table(encoding, 1), |_| Some(100))));
    }

    #[test]
    fn a_record_with_a_64_bit_length_is_refused() {
        let cie = [0, 0, 0, 0, 1, b'z', b'R', 0, 1, 120, 16, 1, FOUR_BYTES, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let with_length = |length: &[u8]| is_sound(&[length, &cie].concat(), |_| Some(100));
        assert!(with_length(&[24, 0, 0, 0]) && !with_length(&[0xff, 0xff, 0xff, 0xff, 24, 0, 0, 0, 0, 0, 0, 0]));
    }

    #[test]
    fn records_after_a_terminator_are_checked_too() {
        let joined = |claimed| [table(FOUR_BYTES, 1), vec![0; 4], table(FOUR_BYTES, claimed), vec![0; 4]].concat();
        let room_at = |offset| [28, 72].contains(&offset).then_some(100);
        assert!(is_sound(&joined(100), room_at) && !is_sound(&joined(101), room_at));
    }
}
