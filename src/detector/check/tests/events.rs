//! Short ways to write events.

use std::sync::Arc;

use crate::detector::trace::{
    Address, Audit, Damage, Ending, Frame, Image, ListenerKey, Module, Moment, Notice, Observation, Part, Release,
    Site, Stack,
};

/// The entries of these tests.
pub const A: Address = Address(0xa0);
pub const B: Address = Address(0xb0);
pub const C: Address = Address(0xc0);

pub const KEY: ListenerKey = ListenerKey { listener: Address(0x10), key: Address(0x20) };

pub fn module(id: u32) -> Arc<Module> {
    Arc::new(Module { id, path: format!("lib{id}.so").into() })
}

fn frame(address: u64) -> Frame {
    Frame { module: None, address }
}

/// A call of the hook on `thread`, from one helper function that `caller` has called.
fn site_from(thread: u32, caller: u64) -> Site {
    let stack = Stack::new([1, 2, caller].map(frame).into());
    Site { process: 1, thread, time: 0, stack, test: None, command: Arc::default() }
}

pub fn site(thread: u32) -> Site {
    site_from(thread, 3)
}

pub fn hook(notice: Notice) -> Observation {
    Observation::Hook { site: site(1), version: 1, notice }
}

/// A registration, to be varied and then made an event with `into`.
pub struct Register {
    pub entry: Address,
    pub image: Image,
    pub key: Option<ListenerKey>,
    pub site: Site,
}

/// Thread 1 registers an entry with an image and code of its own.
pub fn register(entry: Address) -> Register {
    let image = Image { address: entry.offset(0x1000), size: 8, fingerprint: entry.0, ..Image::default() };
    Register { entry, image, key: None, site: Site { time: entry.0, ..site(1) } }.at_code_of(entry)
}

impl Register {
    pub fn at_code_of(mut self, other: Address) -> Self {
        self.image.code = vec![other.offset(0x2000)..other.offset(0x2010)];
        self
    }

    pub fn at_code_of_both(mut self, first: Address, second: Address) -> Self {
        self.image.code = vec![first.offset(0x2000)..second.offset(0x2010)];
        self
    }

    pub fn naming(mut self, functions: &[&str]) -> Self {
        self.image.functions = functions.iter().map(|&name| name.to_owned()).collect();
        self.image.function_count = functions.len();
        self
    }

    pub fn keyed(self) -> Self {
        Self { key: Some(KEY), ..self }
    }

    pub fn called_from(self, caller: u64) -> Self {
        Self { site: site_from(1, caller), ..self }
    }

    pub fn under_another_key_on(self, thread: u32) -> Self {
        Self { key: Some(ListenerKey { key: Address(0x30), ..KEY }), site: site(thread), ..self }
    }

    pub fn in_test(self, name: &str) -> Self {
        Self { site: Site { test: Some(name.into()), ..self.site }, ..self }
    }
}

impl From<Register> for Observation {
    fn from(Register { entry, image, key, site }: Register) -> Self {
        let notice = Notice::Register { entry, image: Some(Arc::new(image)), key, origin: Some(frame(2)) };
        Self::Hook { site, version: 1, notice }
    }
}

pub fn unregister(entry: Address) -> Observation {
    withdrawal(entry, None, false)
}

pub fn withdrawal(entry: Address, damage: Option<Damage>, code_is_unchanged: bool) -> Observation {
    hook(Notice::Unregister { entry, damage, image_has_changed: false, code_is_unchanged })
}

pub fn freeing() -> Observation {
    Observation::Freeing { site: site(1), key: KEY }
}

/// Thread 1 frees a part of the listed entry A.
pub fn freed(part: Part) -> Observation {
    Observation::Freed { site: site(1), entry: A, part, how: Release::Heap, linked: true }
}

/// An audit that finds nothing but what `found` puts in.
pub fn audit(moment: Moment, found: impl FnOnce(&mut Audit)) -> Observation {
    let (flaws, unannounced, described, lingering, unlisted, damaged, codeless) = Default::default();
    let mut audit =
        Audit { moment, complete: true, flaws, unannounced, described, lingering, unlisted, damaged, codeless };
    found(&mut audit);
    Observation::Audit(audit)
}

/// The moment of a registration by the process's only thread.
pub fn alone() -> Moment {
    Moment::Hook { site: site(1), registering: true, alone: true }
}

/// The moment of a registration by one of several threads.
pub fn beside_others(thread: u32) -> Moment {
    Moment::Hook { site: site(thread), registering: true, alone: false }
}

/// The end of a process, at which these threads may have been halfway through a change.
pub fn ended(halfway: &[u32]) -> Observation {
    Observation::Ended(Ending { halfway: halfway.into(), ..Ending::default() })
}
