//! Follows the dynamic linker's lists of libraries, one for each `dlmopen` namespace.
//!
//! Reading `/proc/PID/maps` at each `dlopen` would cost as much as the program has mappings.

mod module;
mod runtime;

pub use self::module::LoadedModule;
pub use self::runtime::RuntimeSymbols;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use crate::detector::target::{Cached, Memory, words};
use crate::detector::trace::Address;

/// The values of `r_state` before libraries are added or removed.
const RT_ADD: u32 = 1;
const RT_DELETE: u32 = 2;

/// `r_debug` has `r_next` here from this version on, which glibc sets at the first `dlmopen`.
const R_NEXT_OFFSET: u64 = 40;
const VERSION_WITH_NEXT: u32 = 2;

/// glibc has 16 namespaces, and each library takes at least one of a process's mappings.
const NAMESPACE_LIMIT: usize = 256;
const LIBRARY_LIMIT: usize = 1 << 20;

/// The public start of `struct link_map`.
#[derive(Clone, Copy)]
pub struct Library {
    pub bias: u64,
    name: Address,
    /// The address of its dynamic section, which no other library has.
    pub dynamic: Address,
    next: Address,
}

impl Library {
    fn read(memory: &dyn Memory, at: Address) -> Option<Self> {
        let [bias, name, dynamic, next] = words(memory, at)?;
        Some(Self { bias, name: Address(name), dynamic: Address(dynamic), next: Address(next) })
    }

    /// The path by which the dynamic linker has opened it. It is empty for the executable.
    pub fn path(&self, memory: &dyn Memory) -> PathBuf {
        OsStr::from_bytes(&memory.c_string(self.name)).into()
    }
}

struct Namespace {
    at: Address,
    first: Address,
    state: u32,
}

fn namespaces(memory: &dyn Memory, r_debug: Address) -> Option<Vec<Namespace>> {
    let (mut found, mut at) = (Vec::new(), r_debug);
    while at != Address::NULL && found.len() < NAMESPACE_LIMIT {
        let [version, first, _, state] = words(memory, at)?;
        found.push(Namespace { at, first: Address(first), state: state as u32 });
        at =
            if version as u32 >= VERSION_WITH_NEXT { memory.pointer(at.offset(R_NEXT_OFFSET))? } else { Address::NULL };
    }
    Some(found)
}

/// Whether the dynamic linker is adding or removing libraries, so that some may be only partly mapped.
pub fn is_at_work(memory: &dyn Memory, r_debug: Address) -> bool {
    namespaces(memory, r_debug).is_some_and(|all| all.iter().any(|it| [RT_ADD, RT_DELETE].contains(&it.state)))
}

/// Why the dynamic linker has called its hook.
pub enum LoaderEvent {
    Adding,
    Deleting,
    /// The change is over. `removed` holds the addresses of dynamic sections.
    Done {
        added: Vec<Library>,
        removed: Vec<Address>,
    },
}

#[derive(Clone, Default)]
pub struct LinkMaps {
    /// The dynamic sections of all the libraries.
    known: Rc<HashSet<Address>>,
    /// Each namespace's last library, after which new ones come. These are forgotten when any may have gone.
    tails: HashMap<Address, Address>,
}

impl LinkMaps {
    /// The copy in a forked child, whose memory may be from before its parent's latest change.
    pub fn fork(&self) -> Self {
        Self { known: Rc::clone(&self.known), tails: HashMap::new() }
    }

    /// It returns `None` if the lists cannot be read.
    pub fn hook_called(&mut self, memory: &dyn Memory, r_debug: Address) -> Option<LoaderEvent> {
        let namespaces = namespaces(memory, r_debug)?;
        if namespaces.iter().any(|it| it.state == RT_DELETE) {
            self.tails.clear();
            return Some(LoaderEvent::Deleting);
        }
        if namespaces.iter().any(|it| it.state == RT_ADD) {
            return Some(LoaderEvent::Adding);
        }

        let (memory, old_tails) = (Cached::new(memory), std::mem::take(&mut self.tails));
        let (mut walked, mut tails) = (Vec::new(), HashMap::new());
        for namespace in namespaces {
            let mut at = *old_tails.get(&namespace.at).unwrap_or(&namespace.first);
            while at != Address::NULL {
                let library = Library::read(&memory, at).filter(|_| walked.len() < LIBRARY_LIMIT)?;
                tails.insert(namespace.at, at);
                walked.push(library);
                at = library.next;
            }
        }
        self.tails = tails;

        let (known, mut removed) = (Rc::make_mut(&mut self.known), Vec::new());
        if old_tails.is_empty() {
            let present: HashSet<_> = walked.iter().map(|library| library.dynamic).collect();
            removed.extend(known.extract_if(|dynamic| !present.contains(dynamic)));
        }
        walked.retain(|library| known.insert(library.dynamic));
        Some(LoaderEvent::Done { added: walked, removed })
    }
}
