//! The functions that return LLVM's GDB listener.

use crate::detector::symbolize::Binary;

const FACTORIES: [&str; 2] =
    ["_ZN4llvm16JITEventListener29createGDBRegistrationListenerEv", "LLVMCreateGDBRegistrationListener"];

/// Our preloaded library defines this. Its factories return our listener, not LLVM's.
const PRELOADED: &str = "jitsan_preloaded";

/// The name of the listener's class, which stripping leaves in its type information.
const CLASS: &[u8] = b"GDBJITRegistrationListenerE";

/// Whether a file has the listener, and no symbol for a function that returns it.
pub fn is_hidden_in(binary: &Binary) -> bool {
    !binary.has_local_symbols()
        && FACTORIES.into_iter().all(|name| binary.address_of(name).is_none())
        && memchr::memmem::find(binary.bytes(), CLASS).is_some()
}

/// Their addresses, as the file counts them.
pub struct Factories(pub Vec<u64>);

impl Factories {
    pub fn of(binary: &Binary) -> Self {
        let is_ours = binary.address_of(PRELOADED).is_some();
        Self(FACTORIES.into_iter().filter(|_| !is_ours).filter_map(|name| binary.address_of(name)).collect())
    }
}
