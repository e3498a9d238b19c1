//! The functions of `mlir-c/ExecutionEngine.h`. A library exports only what is defined under its name in Rust.

use std::ffi::{c_int, c_void};

use inner::ffi::mlir::{self, Handle, IrOptions, LogicalResult, StringRef};

macro_rules! forward {
    ($($abi:literal $name:ident = $inner:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern $abi fn $name($($argument: $kind),*) $(-> $result)? {
            // SAFETY: the caller keeps to the header that declares it, which is all that this function asks.
            unsafe { mlir::$inner($($argument),*) }
        }
    )*};
}

forward! {
    "C" mlirExecutionEngineCreate =
        create(module: *mut c_void, level: c_int, count: c_int, paths: *const StringRef, dump: bool, pic: bool) -> Handle;
    "C" jitsan_mlir_engine_from_ir = create_from_ir(module: *mut c_void, options: *const IrOptions) -> Handle;
    "C" mlirExecutionEngineInitialize = initialize(engine: Handle);
    "C" mlirExecutionEngineDestroy = destroy(engine: Handle);
    "C-unwind" mlirExecutionEngineInvokePacked =
        invoke_packed(engine: Handle, name: StringRef, arguments: *mut *mut c_void) -> LogicalResult;
    "C" mlirExecutionEngineLookupPacked = lookup_packed(engine: Handle, name: StringRef) -> *mut c_void;
    "C" mlirExecutionEngineLookup = lookup(engine: Handle, name: StringRef) -> *mut c_void;
    "C" mlirExecutionEngineRegisterSymbol = register_symbol(engine: Handle, name: StringRef, address: *mut c_void);
    "C" mlirExecutionEngineDumpToObjectFile = dump_to_object_file(engine: Handle, file: StringRef);
}

#[unsafe(no_mangle)]
extern "C" fn jitsan_mlir_engines_created() -> u64 {
    inner::mlir::engines_created()
}
