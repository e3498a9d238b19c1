//! Finds a listener that was made before jitsan came, among the addresses that its factory names.

use crate::detector::arch::{self, Destination};
use crate::detector::target::{Memory, words};
use crate::detector::trace::Address;
use crate::detector::watch::LoadedModule;

/// Unoptimised, the factory leaves the work to functions this many calls away.
const DEPTH: usize = 4;

/// No more functions than this are read at each depth.
const BREADTH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ExistingListener {
    pub address: Address,
    pub vtable: Address,
}

/// `factory` is an address as the file counts them.
pub fn find(module: &LoadedModule, factory: u64, memory: &dyn Memory) -> Option<ExistingListener> {
    let (binary, mut functions) = (&module.binary, vec![factory]);
    for _ in 0..DEPTH {
        let bodies = Vec::from_iter(functions.iter().filter_map(|&at| binary.function_around(at)).take(BREADTH));
        let named = bodies.iter().flat_map(|body| arch::data_addresses(binary.code(body), body.start));
        // Up to LLVM 14 the listener is on the heap, and the static object is a pointer to it.
        let mut objects = named.map(|at| module.at(at)).flat_map(|at| [Some(at), memory.pointer(at)]).flatten();
        if let Some(listener) = objects.find_map(|object| as_listener(object, module, memory)) {
            return Some(listener);
        }
        let callees = bodies.iter().flat_map(|body| arch::destinations(binary.code(body), body.start));
        let is_elsewhere = |at: &u64| binary.text().contains(at) && !bodies.iter().any(|body| body.contains(at));
        let direct = |callee| if let Destination::Direct(at) = callee { Some(at) } else { None };
        functions = callees.filter_map(direct).filter(is_elsewhere).collect();
    }
    None
}

/// The listener's vtable has two destructors and its two methods, and the offset of a whole object before those.
fn as_listener(address: Address, module: &LoadedModule, memory: &dyn Memory) -> Option<ExistingListener> {
    let vtable = memory.pointer(address).filter(|vtable| module.span.contains(vtable))?;
    let [offset, _, functions @ ..] = words::<6>(memory, Address(vtable.0.wrapping_sub(16)))?;
    let is_code = |at: u64| module.binary.text().contains(&at.wrapping_sub(module.bias));
    (offset == 0 && functions.into_iter().all(is_code)).then_some(ExistingListener { address, vtable })
}
