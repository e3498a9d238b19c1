//! Unwinds a thread through JIT code, and names those frames by the entries that are listed.

use std::cell::OnceCell;
use std::collections::HashSet;

use super::image::DebugObject;
use super::ledger::IMAGE_LIMIT;
use crate::detector::arch::PAGE;
use crate::detector::symbolize::Unwinder;
use crate::detector::target::{Mapping, Memory};
use crate::detector::trace::{Address, Image, Location, MAX_FRAMES, OutsideFrame, Placement, Site, Stack, ThreadEvent};
use crate::detector::watch::{Space, Stopped};

/// The size of the kernel's own library.
const VDSO_SIZE: u64 = 2 * PAGE;

pub fn debug_object(image: &Image, memory: &dyn Memory) -> DebugObject {
    let is_readable = image.size <= IMAGE_LIMIT && image.defect.is_none();
    DebugObject::new(&is_readable.then(|| memory.bytes(image.address, image.size)).flatten().unwrap_or_default())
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
    /// The addresses for which a table has been looked for.
    tried: HashSet<Address>,
}

impl JitStacks {
    pub fn new(images: Vec<Image>, is_partial: bool, stop: &Stopped<'_>, space: &Space) -> Self {
        let images = images.into_iter().map(|image| ListedImage { image, object: OnceCell::new() }).collect();
        let mut unread = space.target.mappings(stop.thread.tid).unwrap_or_default();
        unread.retain(|it| it.is_code && space.module_at(Address(it.start)).is_none());
        unread.retain(|it| space.target.open(stop.thread.tid, it).is_err());
        let (vdso, unwinder) = (space.target.vdso(stop.thread.tid), space.new_unwinder());
        Self { images, is_partial, unread, vdso, unwinder, tried: HashSet::new() }
    }

    fn unread_at(&self, at: Address) -> Option<&Mapping> {
        self.unread.iter().find(|mapping| (mapping.start..mapping.end).contains(&at.0))
    }

    pub fn thread(&mut self, stop: &Stopped<'_>, space: &mut Space) -> ThreadEvent {
        let frames = Vec::from_iter(self.walk(stop, space).into_iter().map(|at| self.unwinder.frame(at.0)));
        let outside = frames.iter().enumerate().filter(|(_, frame)| frame.module.is_none());
        let outside = outside.map(|(index, it)| (index, self.describe(Address(it.address), space))).collect();
        let site = Site { stack: Stack::new(frames.into()), ..stop.site(space) };
        ThreadEvent { tid: stop.thread.tid.as_raw().cast_unsigned(), site, outside }
    }

    /// An address inside each frame's instruction.
    fn walk(&mut self, stop: &Stopped<'_>, space: &Space) -> Vec<Address> {
        let (memory, mut registers, mut callee) = (&*space.target, *stop.registers, None);
        // A call into code that is gone has got no further than pushing its return address.
        if memory.is_unmapped(registers.pc())
            && let Some(caller) = memory.pointer(registers.return_slot()).filter(|&it| !memory.is_unmapped(it))
            && (space.module_at(caller).is_some() || claims(&self.images, caller).next().is_some())
        {
            callee = Some(registers.pc());
            registers.return_to(Address(caller.0.wrapping_sub(1)));
        }
        loop {
            let points = self.unwinder.walk(&registers, memory);
            let mut addresses = Vec::from_iter(points.into_iter().map(|point| point.inside()));
            // Nothing says where the caller of such a frame is.
            let is_last = |&at: &Address| self.unread_at(at).is_some() || space.filters.filter_at(at).is_some();
            addresses.truncate(addresses.iter().position(is_last).map_or(MAX_FRAMES, |it| it + 1));
            let mut new = addresses.iter().filter(|&&at| space.module_at(at).is_none() && self.tried.insert(at));
            let table_for = |&at: &Address| Some((at, claims(&self.images, at).next()?.object(memory).table_for(at)?));
            match new.find_map(table_for) {
                Some((at, table)) => self.unwinder.add_jit_table(at, table),
                None => return callee.into_iter().chain(addresses).collect(),
            }
        }
    }

    fn describe(&self, at: Address, space: &Space) -> OutsideFrame {
        let memory = &*space.target;
        let (claims, bare) =
            (Vec::from_iter(claims(&self.images, at)), Location { address: at.0, ..Location::default() });
        let Some(newest) = claims.first() else {
            let vdso = self.vdso.filter(|vdso| at.0.wrapping_sub(vdso.0) < VDSO_SIZE).map(|it| ("[vdso]".into(), it.0));
            let file = self.unread_at(at).map(|it| (it.path.display().to_string(), it.start.wrapping_sub(it.offset)));
            let filter = space.filters.filter_at(at).map(|start| ("[jitsan's filter]".into(), start.0));
            let (module, start) = vdso.or(file).or(filter).unzip();
            let placement = (module.is_none() && !self.is_partial).then_some(Placement::Unlisted);
            let locations = vec![Location { module, address: at.0.wrapping_sub(start.unwrap_or(0)), ..bare }];
            return OutsideFrame { locations, placement, claims: Vec::new() };
        };
        let placement = match () {
            () if memory.is_unmapped(at) => Placement::Stale,
            () if claims.len() > 1 => Placement::Several,
            () => Placement::Listed,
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
