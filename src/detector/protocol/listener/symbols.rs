//! The functions that return LLVM's GDB listener.

use crate::detector::symbolize::Binary;

const FACTORIES: [&str; 2] =
    ["_ZN4llvm16JITEventListener29createGDBRegistrationListenerEv", "LLVMCreateGDBRegistrationListener"];

/// Our preloaded library defines this. Its factories return our listener, not LLVM's.
const PRELOADED: &str = "jitsan_preloaded";

/// Their addresses, as the file counts them.
pub struct Factories(pub Vec<u64>);

impl Factories {
    pub fn of(binary: &Binary) -> Self {
        let is_ours = binary.address_of(PRELOADED).is_some();
        Self(FACTORIES.into_iter().filter(|_| !is_ours).filter_map(|name| binary.address_of(name)).collect())
    }
}
