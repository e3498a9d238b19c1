//! The functions of `mlir-c/ExecutionEngine.h`, and those of `jitsan.h` that need MLIR.

use std::ffi::{c_int, c_void};

use inner::ffi::mlir::{self, Handle, LogicalResult, Options, StringRef};

use crate::forward;

forward! {
    "C" mlirExecutionEngineCreate =
        mlir::create(module: *mut c_void, level: c_int, count: c_int, paths: *const StringRef, dump: bool, pic: bool) -> Handle;
    "C" jitsan_mlir_engine_from_ir = mlir::create_from_ir(module: *mut c_void, options: *const Options) -> Handle;
    "C" jitsan_mlir_tiered_engine = mlir::create_tiered(module: *mut c_void, options: *const Options) -> Handle;
    "C" jitsan_mlir_tiered_engine_from_ir = mlir::create_tiered_from_ir(module: *mut c_void, options: *const Options) -> Handle;
    "C" mlirExecutionEngineInitialize = mlir::initialize(engine: Handle);
    "C" mlirExecutionEngineDestroy = mlir::destroy(engine: Handle);
    "C-unwind" mlirExecutionEngineInvokePacked =
        mlir::invoke_packed(engine: Handle, name: StringRef, arguments: *mut *mut c_void) -> LogicalResult;
    "C" mlirExecutionEngineLookupPacked = mlir::lookup_packed(engine: Handle, name: StringRef) -> *mut c_void;
    "C" mlirExecutionEngineLookup = mlir::lookup(engine: Handle, name: StringRef) -> *mut c_void;
    "C" mlirExecutionEngineRegisterSymbol = mlir::register_symbol(engine: Handle, name: StringRef, address: *mut c_void);
    "C" mlirExecutionEngineDumpToObjectFile = mlir::dump_to_object_file(engine: Handle, file: StringRef);
    "C" jitsan_mlir_engines_created = inner::mlir::engines_created() -> u64;
}
