//! A context that knows all of MLIR's dialects.

#![expect(unsafe_code, reason = "calls into MLIR")]

use super::sys::{self, StringRef};

pub(super) struct Context(pub sys::Context);

impl Context {
    pub fn new() -> Self {
        // SAFETY: the context copies what it needs of the registry.
        unsafe {
            let registry = sys::mlirDialectRegistryCreate();
            sys::mlirRegisterAllDialects(registry);
            sys::jitsan_mlir_offer_all_translations(registry);
            let context = sys::mlirContextCreateWithRegistry(registry, false);
            sys::mlirDialectRegistryDestroy(registry);
            // The pass that adds line tables fails without it, and does not load it.
            sys::mlirContextGetOrLoadDialect(context, StringRef::new("llvm"));
            Self(context)
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: its one module has been destroyed.
        unsafe { sys::mlirContextDestroy(self.0) };
    }
}
