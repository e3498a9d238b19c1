//! A file at its place in an address space, and the descriptors that its code uses.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::interface::Interface;
use crate::detector::symbolize::Binary;
use crate::detector::target::{Mapping, Memory};
use crate::detector::trace::Address;

#[derive(Clone)]
pub struct Loaded {
    pub binary: Arc<Binary>,
    pub interface: Rc<Interface>,
    pub is_executable: bool,
    pub bias: u64,
    pub span: Range<Address>,
    pub inode: u64,
}

impl Loaded {
    pub fn at(&self, address: u64) -> Address {
        Address(address).offset(self.bias)
    }

    pub fn has(&self, mapping: &Mapping) -> bool {
        // The first page may be mapped from below the first segment's address.
        mapping.inode == self.inode && (self.span.start.0 & !0xfff..self.span.end.0).contains(&mapping.start)
    }

    /// The descriptor that the dynamic linker has bound this file's code to.
    fn bound_descriptor(&self, memory: &dyn Memory) -> Option<Address> {
        memory.pointer(self.at(self.interface.descriptor_slot?)).filter(|&bound| bound != Address::NULL)
    }

    /// The descriptor that the code around one of this file's hooks writes.
    pub fn descriptor_for(&self, memory: &dyn Memory, hook: Address) -> Option<Address> {
        match self.interface.descriptor_for(hook.0.wrapping_sub(self.bias)) {
            Some(own) if !own.global => Some(self.at(own.address)),
            own => self.bound_descriptor(memory).or(own.map(|own| self.at(own.address))),
        }
    }

    /// Every descriptor that this file's code can name.
    pub fn descriptors(&self, memory: &dyn Memory) -> impl Iterator<Item = Address> {
        let own = self.interface.descriptors.iter().map(|symbol| self.at(symbol.address));
        self.bound_descriptor(memory).into_iter().chain(own)
    }
}
