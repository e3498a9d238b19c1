//! The memory of one object. Its small segments share pages with those of other objects.

#![expect(unsafe_code, reason = "fills memory, and protects it")]

use std::ops::Range;
use std::sync::{Arc, LazyLock, Weak};
use std::{io, ptr, slice};

use parking_lot::Mutex;

use super::pages::{Pages, Protection, Zone};
use super::patch::Patcher;
use crate::arch::{self, SMALLEST_PAGE, page_size};

/// A larger segment would share its page with little else.
const LARGEST_PACKED: u64 = SMALLEST_PAGE / 2;

/// Neighbours never share a cache line.
const PACKED_ALIGNMENT: u64 = 64;

/// The room that is left below the executable. No link should succeed or fail by how near that happens to be.
const EXECUTABLE_GAP: u64 = 4 << 30;

/// What a segment needs.
#[derive(Clone, Copy)]
pub struct Need {
    pub protection: Protection,
    pub size: u64,
    /// A power of two.
    pub alignment: u64,
}

impl Need {
    /// The size of whole pages that have room for it, wherever they start.
    fn in_pages(self) -> u64 {
        self.size.next_multiple_of(page_size()) + self.alignment.saturating_sub(page_size())
    }
}

#[derive(Clone, Copy, Default)]
pub enum AddressRegion {
    /// Within reach of the libraries' data, as a rule.
    #[default]
    NearLibraries,
    /// libgcc 12 looks for an address's unwind table in a list, from the highest table down to that address. So it never
    /// walks past the tables here for a frame of the host's. New code goes below the old, which it sorts fastest.
    BelowExecutable,
}

impl AddressRegion {
    /// Pages for the caller to fill and protect. `size` is a multiple of the size of a page.
    pub fn writable_pages(self, size: u64) -> io::Result<Pages> {
        let in_zone = self.pool(Protection::DATA).and_then(|pool| pool.zone.take(size, Protection::DATA));
        in_zone.map_or_else(|| Pages::anywhere(size, Protection::DATA), Ok)
    }

    fn pool(self, protection: Protection) -> Option<&'static Pool> {
        static NEAR: LazyLock<[Pool; 3]> = LazyLock::new(|| Zone::reserve(None).map(Pool::new));
        static BELOW: LazyLock<[Pool; 3]> = LazyLock::new(|| {
            // SAFETY: it only reads what the kernel has given the process.
            let executable = unsafe { libc::getauxval(libc::AT_PHDR) } / page_size() * page_size();
            Zone::reserve(executable.checked_sub(EXECUTABLE_GAP)).map(Pool::new)
        });
        let pools = match self {
            Self::NearLibraries => &NEAR,
            Self::BelowExecutable => &BELOW,
        };
        pools.iter().find(|pool| pool.zone.protection == protection)
    }
}

struct Pool {
    zone: Zone,
    /// The page that is being filled, and the end of its unused part.
    ///
    /// Room is reused only once its whole page has been mapped anew. An emulator does not notice a [`Patcher`], and
    /// would go on running its translation of the earlier code.
    open: Mutex<(Weak<Pages>, u64)>,
}

impl Pool {
    fn new(zone: Zone) -> Self {
        Self { zone, open: Mutex::default() }
    }

    fn take(&'static self, need: Need, can_patch: bool) -> Option<DraftPiece> {
        let is_writable = need.protection == Protection::DATA;
        if need.size.max(need.alignment) > LARGEST_PACKED || !(is_writable || can_patch) {
            let pages = self.zone.take(need.in_pages(), Protection::DATA)?;
            return Some(DraftPiece::new(pages.range().start, need, Arc::new(pages)));
        }
        let (open, end) = &mut *self.open.lock();
        let below = |end: u64| (end - need.size) & !(need.alignment.max(PACKED_ALIGNMENT) - 1);
        let page = match open.upgrade().filter(|page| page.range().start + need.size <= *end) {
            Some(page) => page,
            None => {
                let page = Arc::new(self.zone.take(page_size(), need.protection)?);
                // The CPU fetches ahead, and is slow at the very end of a page if the next is not mapped.
                (*open, *end) = (Arc::downgrade(&page), page.range().end - PACKED_ALIGNMENT);
                page
            }
        };
        *end = below(*end);
        let bytes = (!is_writable).then(|| vec![0; need.size as usize].into());
        Some(DraftPiece { bytes, ..DraftPiece::new(*end, need, page) })
    }
}

/// The room for one segment.
struct Piece {
    range: Range<u64>,
    protection: Protection,
    pages: Arc<Pages>,
}

struct DraftPiece {
    piece: Piece,
    /// What it is to hold, if its page is protected already.
    bytes: Option<Box<[u8]>>,
}

impl DraftPiece {
    /// It starts at the first address from `room` on that is aligned.
    fn new(room: u64, need: Need, pages: Arc<Pages>) -> Self {
        let start = room.next_multiple_of(need.alignment);
        Self { piece: Piece { range: start..start + need.size, protection: need.protection, pages }, bytes: None }
    }
}

impl Piece {
    fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Segments that are being written. They begin as zeroes.
#[derive(Default)]
pub struct Draft(Vec<DraftPiece>);

impl Draft {
    pub fn new(needs: &[Need], place: AddressRegion) -> io::Result<Self> {
        // Even an empty segment has an address that is no other's.
        let needs = needs.iter().map(|&need| Need { size: need.size.max(1), ..need });
        let (can_patch, mut pieces) = (Patcher::is_available(), Vec::with_capacity(needs.len()));
        pieces.extend(needs.clone().map_while(|need| place.pool(need.protection)?.take(need, can_patch)));
        if pieces.len() == needs.len() {
            return Ok(Self(pieces));
        }
        // The segments must be within reach of each other, so if one finds no room, all go elsewhere.
        let pages = Arc::new(Pages::anywhere(needs.clone().map(Need::in_pages).sum(), Protection::DATA)?);
        let mut end = pages.range().start;
        let next = |need: Need| {
            end += need.in_pages();
            DraftPiece::new(end - need.in_pages(), need, Arc::clone(&pages))
        };
        Ok(Self(needs.map(next).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each segment's addresses, in the order of the needs.
    pub fn segments(&self) -> impl Iterator<Item = (Range<u64>, Protection)> {
        self.0.iter().map(|it| (it.piece.range.clone(), it.piece.protection))
    }

    /// What will be at these addresses. It gives `None` unless they are all in one segment.
    pub fn bytes(&mut self, part: Range<u64>) -> Option<&mut [u8]> {
        let DraftPiece { piece, bytes } = self.0.iter_mut().find(|it| it.piece.range.contains(&part.start))?;
        let (start, size) = (piece.range.start, piece.size() as usize);
        let whole = match bytes {
            Some(draft) => draft,
            // SAFETY: the piece is ours alone, and is writable until it is sealed.
            None => unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start as usize), size) },
        };
        whole.get_mut((part.start - start) as usize..part.end.checked_sub(start)? as usize)
    }

    /// Puts everything in place, under its protection.
    pub fn seal(self) -> io::Result<Memory> {
        let patcher = self.0.iter().any(|it| it.bytes.is_some()).then(Patcher::open).transpose()?;
        for DraftPiece { piece, bytes } in self.0.iter().filter(|it| it.piece.protection != Protection::DATA) {
            let Range { start, end } = piece.range;
            // SAFETY: nothing uses the piece yet. One that has no draft has its pages to itself.
            unsafe {
                match bytes.as_ref().zip(patcher.as_ref()) {
                    Some((draft, patcher)) => patcher.write(start, draft)?,
                    None => piece.pages.protect(start..end.next_multiple_of(page_size()), piece.protection)?,
                }
            }
        }
        let code = Vec::from_iter(self.segments().filter(|(_, it)| it.is_executable()).map(|(range, _)| range));
        // SAFETY: executable pages are readable too.
        unsafe { arch::synchronise_code(&code)? };
        Ok(Memory(self.0.into_iter().map(|it| it.piece).collect()))
    }
}

/// Segments that are in use. Dropping it frees them.
pub struct Memory(Box<[Piece]>);

impl Memory {
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|piece| piece.range.clone())
    }

    /// Keeps other code from ever having these addresses. The memory is still given back.
    pub fn never_reuse(&self) {
        self.0.iter().for_each(|piece| piece.pages.never_reuse());
    }
}

impl Drop for Memory {
    /// Code whose page lives on is overwritten, so that a call through a dangling pointer traps.
    fn drop(&mut self) {
        let stays = |piece: &&Piece| piece.size() <= LARGEST_PACKED && Arc::strong_count(&piece.pages) > 1;
        for piece in self.0.iter().filter(|piece| piece.protection == Protection::CODE).filter(stays) {
            let traps = arch::traps(piece.size() as usize);
            // SAFETY: the piece is ours, and its owner is done with it.
            let _ = Patcher::open().and_then(|patcher| unsafe { patcher.write(piece.range.start, &traps) });
        }
    }
}
