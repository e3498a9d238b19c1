//! Unwinds a thread through JIT code, and names those frames by the entries that are listed.

use std::cell::OnceCell;

use super::image::DebugObject;
use super::ledger::IMAGE_LIMIT;
use crate::detector::arch::page_size;
use crate::detector::symbolize::{ResumePoint, Unwinder, Walk};
use crate::detector::target::{Mapping, Memory};
use crate::detector::trace::{Address, EntryMatch, Image, Location, OutsideFrame, Site, Stack, StackEnd, ThreadEvent};
use crate::detector::watch::{Call, Space, Stopped};

/// The size of the kernel's own library.
const VDSO_PAGES: u64 = 2;

/// `None` if it is too large to read, or is known to be unsound.
pub fn bytes_of(image: &Image, memory: &dyn Memory) -> Option<Vec<u8>> {
    (image.size <= IMAGE_LIMIT && image.defect.is_none()).then(|| memory.bytes(image.address, image.size))?
}

pub fn debug_object(image: &Image, memory: &dyn Memory) -> DebugObject {
    DebugObject::new(&bytes_of(image, memory).unwrap_or_default())
}

struct ListedImage {
    image: Image,
    /// It is read once a frame is found in it.
    object: OnceCell<DebugObject>,
}

/// The JIT code of an address space that no longer changes.
pub struct JitStacks {
    /// The newest of each list comes first.
    images: Vec<ListedImage>,
    /// Some list or some image could not be read, so code may be listed though no entry is known to have it.
    is_partial: bool,
    /// The mappings of binaries that could not be read.
    unread: Vec<Mapping>,
    vdso: Option<Address>,
    unwinder: Unwinder,
}

impl JitStacks {
    pub fn new(images: Vec<Image>, is_partial: bool, stop: &Stopped<'_>, space: &Space) -> Self {
        let images = images.into_iter().map(|image| ListedImage { image, object: OnceCell::new() }).collect();
        let mut unread = space.target.mapped_files(stop.thread.tid).unwrap_or_default();
        unread.retain(|it| it.is_code && space.module_at(Address(it.start)).is_none());
        unread.retain(|it| space.target.open(stop.thread.tid, it).is_err());
        let (vdso, unwinder) = (space.target.vdso(stop.thread.tid), space.new_unwinder());
        Self { images, is_partial, unread, vdso, unwinder }
    }

    fn unread_at(&self, at: Address) -> Option<&Mapping> {
        self.unread.iter().find(|mapping| (mapping.start..mapping.end).contains(&at.0))
    }

    pub fn thread(&mut self, stop: &Stopped<'_>, space: &mut Space) -> ThreadEvent {
        let (addresses, end) = self.walk(stop, space);
        let frames = Vec::from_iter(addresses.into_iter().map(|at| self.unwinder.frame(at.0)));
        let outside = frames.iter().enumerate().filter(|(_, frame)| frame.module.is_none());
        let outside = outside.map(|(index, it)| (index, self.describe(Address(it.address), space))).collect();
        let site = Site { stack: Stack::new(frames.into()), ..stop.site(space) };
        ThreadEvent { tid: stop.thread.tid.as_raw().cast_unsigned(), site, outside, end }
    }

    /// An address inside each frame's instruction, and why there are no more.
    fn walk(&mut self, stop: &Stopped<'_>, space: &Space) -> (Vec<Address>, StackEnd) {
        let (memory, mut registers, mut callee) = (&*space.target, *stop.registers, None);
        // A call into code that is gone has got no further than leaving its return address.
        if memory.is_unmapped(registers.pc())
            && let Some(call) = Call::entered(memory, &registers).filter(|it| !memory.is_unmapped(it.returns_to))
            && (space.module_at(call.returns_to).is_some() || claims(&self.images, call.returns_to).next().is_some())
        {
            (callee, registers) = (Some(registers.pc()), call.in_caller());
        }
        let rules_at = |at| claims(&self.images, at).next()?.object(memory).rules_at(at).cloned();
        let Walk { points, mut end } = self.unwinder.walk_with(&registers, memory, rules_at);
        let mut addresses = Vec::from_iter(callee.into_iter().chain(points.into_iter().map(ResumePoint::inside)));
        // Nothing says where the caller of such a frame is.
        let is_last = |&at: &Address| self.unread_at(at).is_some() || space.filters.filter_at(at).is_some();
        if let Some(last) = addresses.iter().position(is_last) {
            addresses.truncate(last + 1);
            end = StackEnd::NoRules;
        }
        (addresses, end)
    }

    fn describe(&self, at: Address, space: &Space) -> OutsideFrame {
        let memory = &*space.target;
        let (claims, bare) =
            (Vec::from_iter(claims(&self.images, at)), Location { address: at.0, ..Location::default() });
        let Some(newest) = claims.first() else {
            let vdso = self
                .vdso
                .filter(|vdso| at.0.wrapping_sub(vdso.0) < VDSO_PAGES * page_size())
                .map(|it| ("[vdso]".into(), it.0));
            let file = self.unread_at(at).map(|it| (it.path.display().to_string(), it.start.wrapping_sub(it.offset)));
            let filter = space.filters.filter_at(at).map(|start| ("[jitsan's filter]".into(), start.0));
            let (module, start) = vdso.or(file).or(filter).unzip();
            let placement = (module.is_none() && !self.is_partial).then_some(EntryMatch::Unlisted);
            let locations = vec![Location { module, address: at.0.wrapping_sub(start.unwrap_or(0)), ..bare }];
            return OutsideFrame { locations, placement, claims: Vec::new() };
        };
        let placement = if memory.is_unmapped(at) {
            EntryMatch::Stale
        } else if claims.len() > 1 {
            EntryMatch::Several
        } else {
            EntryMatch::Listed
        };
        let mut locations = newest.object(memory).locations(at);
        if let (Some(outermost), [only]) = (locations.last_mut(), &newest.image.functions[..]) {
            outermost.function.get_or_insert_with(|| only.clone());
        }
        let name = |it: &ListedImage| it.object(memory).function_at(at).map_or_else(|| it.image.name(), str::to_owned);
        OutsideFrame { locations, placement: Some(placement), claims: claims.into_iter().map(name).collect() }
    }
}

fn claims(images: &[ListedImage], at: Address) -> impl Iterator<Item = &ListedImage> {
    images.iter().filter(move |listed| listed.image.has_code_at(at))
}

impl ListedImage {
    fn object(&self, memory: &dyn Memory) -> &DebugObject {
        self.object.get_or_init(|| debug_object(&self.image, memory))
    }
}
