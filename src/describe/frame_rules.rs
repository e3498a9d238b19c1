//! Reads an `.eh_frame`, and writes its FDEs anew so that they can lie elsewhere.

use std::ops::Range;

use gimli::constants::{self, DwEhPe};
use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, EndianSlice, LittleEndian, Pointer, Reader, UnwindSection,
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// A table ends with a length of 0.
pub const TERMINATOR: [u8; 4] = [0; 4];

/// A CIE or an FDE, with its length and its padding.
pub fn record(parts: &[&[u8]]) -> Vec<u8> {
    let mut body = parts.concat();
    body.resize((body.len() + 4).next_multiple_of(8) - 4, constants::DW_CFA_nop.0);
    [&(body.len() as u32).to_le_bytes(), &body[..]].concat()
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("they are not a whole .eh_frame: {0}")]
    Damaged(#[from] gimli::Error),
    #[error("{0} are not supported")]
    Unsupported(&'static str),
}

/// An FDE with its CIE, in a form that does not depend on where they lay.
pub struct Rules<'a> {
    pub code: Range<u64>,
    pub personality: Option<Pointer>,
    /// The data for the personality routine.
    pub lsda: Option<Pointer>,
    is_signal_frame: bool,
    version: u8,
    /// The two alignment factors, and the register of the return address.
    factors: &'a [u8],
    initial_instructions: &'a [u8],
    instructions: &'a [u8],
}

/// The rules in a table that has been relocated for `address`. It need not have a terminator.
pub fn read(address: u64, bytes: &[u8]) -> Result<Vec<Rules<'_>>, Unreadable> {
    let (table, bases) = (crate::arch::eh_frame(bytes), BaseAddresses::default().set_eh_frame(address));
    let mut all = Vec::new();
    for record in table.entries(&bases) {
        let CieOrFde::Fde(partial) = record? else { continue };
        let fde = partial.parse(EhFrame::cie_from_offset)?;
        for instruction in fde.cie().instructions(&table, &bases).chain(fde.instructions(&table, &bases)) {
            if let CallFrameInstruction::SetLoc { .. } = instruction? {
                return Err(Unreadable::Unsupported("rules with DW_CFA_set_loc"));
            }
        }
        all.extend(Some(Rules::new(bytes, &fde)?).filter(|rules| !rules.code.is_empty()));
    }
    Ok(all)
}

impl<'a> Rules<'a> {
    fn new(table: &'a [u8], fde: &gimli::FrameDescriptionEntry<Bytes<'a>>) -> Result<Self, Unreadable> {
        // A record's length and its id come first.
        let body = |offset: usize, length: usize| match table.get(offset..offset + 4 + length) {
            Some([0xff, 0xff, 0xff, 0xff, ..]) | None => Err(Unreadable::Unsupported("records with a 64-bit length")),
            Some(record) => Ok(Bytes::new(&record[8..], LittleEndian)),
        };
        let cie = fde.cie();
        let augmentation_data = |rest: &mut Bytes<'a>| {
            let size = if cie.augmentation().is_some() { rest.read_uleb128()? } else { 0 };
            rest.split(size as usize)
        };

        let mut in_cie = body(cie.offset(), cie.entry_len())?;
        let version = in_cie.read_u8()?;
        in_cie.read_null_terminated_slice()?;
        let factors = in_cie.slice();
        (0..3).try_for_each(|_| in_cie.skip_leb128())?;
        let factors = &factors[..factors.len() - in_cie.len()];
        augmentation_data(&mut in_cie)?;

        let mut in_fde = body(fde.offset(), fde.entry_len())?;
        in_fde.skip(2 * pointer_size(cie.fde_address_encoding().unwrap_or(constants::DW_EH_PE_absptr))?)?;
        // The unwinder takes a relative pointer of 0 for null, and gimli takes it for the pointer's own address.
        let has_lsda = augmentation_data(&mut in_fde)?.iter().any(|&byte| byte != 0);
        Ok(Self {
            code: fde.initial_address()..fde.initial_address().saturating_add(fde.len()),
            personality: fde.personality(),
            lsda: fde.lsda().filter(|_| has_lsda),
            is_signal_frame: fde.is_signal_trampoline(),
            version,
            factors,
            initial_instructions: in_cie.slice(),
            instructions: in_fde.slice(),
        })
    }

    /// Its CIE, with these letters and their data as its augmentation.
    pub fn cie(&self, letters: &[u8], data: &[u8]) -> Vec<u8> {
        let (start, end) = ([0, 0, 0, 0, self.version, b'z'], if self.is_signal_frame { &b"S\0"[..] } else { b"\0" });
        record(&[&start, letters, end, self.factors, &[data.len() as u8], data, self.initial_instructions])
    }

    /// Its FDE, to lie just behind `cie`. `code` is the start and the size of the code, encoded as that CIE says.
    pub fn fde(&self, cie: &[u8], code: &[u8], data: &[u8]) -> Vec<u8> {
        record(&[&(cie.len() as u32 + 4).to_le_bytes(), code, &[data.len() as u8], data, self.instructions])
    }

    /// A CIE and an FDE whose pointers are absolute, and so hold wherever they lie.
    pub fn absolute(&self) -> Vec<u8> {
        let encoding = |pointer: Pointer| match pointer {
            Pointer::Direct(_) => constants::DW_EH_PE_absptr.0,
            Pointer::Indirect(_) => constants::DW_EH_PE_absptr.0 | constants::DW_EH_PE_indirect.0,
        };
        let (mut letters, mut in_cie, mut in_fde) = (vec![b'R'], vec![constants::DW_EH_PE_absptr.0], Vec::new());
        if let Some(personality) = self.personality {
            letters.push(b'P');
            in_cie.push(encoding(personality));
            in_cie.extend(personality.pointer().to_le_bytes());
        }
        if let Some(lsda) = self.lsda {
            letters.push(b'L');
            in_cie.push(encoding(lsda));
            in_fde.extend(lsda.pointer().to_le_bytes());
        }
        let (cie, code) = (self.cie(&letters, &in_cie), [self.code.start, self.code.end - self.code.start]);
        let fde = self.fde(&cie, code.map(u64::to_le_bytes).as_flattened(), &in_fde);
        [cie, fde].concat()
    }
}

fn pointer_size(encoding: DwEhPe) -> Result<usize, Unreadable> {
    match encoding.format() {
        _ if encoding.is_indirect() => Err(Unreadable::Unsupported("indirect pointers to code")),
        constants::DW_EH_PE_udata4 | constants::DW_EH_PE_sdata4 => Ok(4),
        constants::DW_EH_PE_absptr | constants::DW_EH_PE_udata8 | constants::DW_EH_PE_sdata8 => Ok(8),
        _ => Err(Unreadable::Unsupported("pointers to code that have neither four bytes nor eight")),
    }
}

#[test]
fn only_a_relative_pointer_of_zero_is_null() {
    let relative = constants::DW_EH_PE_pcrel.0 | constants::DW_EH_PE_sdata4.0;
    let cie = record(&[&[0, 0, 0, 0, 1], b"zL\0", &[1, 1, 16], &[1, relative]]);
    let lsda = |distance: i32| {
        let (back, code) = ((cie.len() as u32 + 4).to_le_bytes(), [1; 16]);
        let table = [cie.clone(), record(&[&back, &code, &[4], &distance.to_le_bytes()])].concat();
        read(1000, &table).unwrap()[0].lsda.map(Pointer::pointer)
    };
    assert_eq!([0, -9].map(lsda), [None, Some(1040)]);
}
