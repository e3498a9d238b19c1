//! The raw edge: the part of MLIR's C API that we use, and the C++ shim.

#![expect(unsafe_code, reason = "declares C functions")]

use std::ffi::{c_int, c_uint, c_void};
use std::{ptr, slice};

use crate::jit::llvm::sys::prelude::{LLVMContextRef, LLVMModuleRef};

macro_rules! handles {
    ($($name:ident)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub struct $name(pub *mut c_void);
    )*};
}

handles!(Context Diagnostic DialectRegistry Identifier Location OpPassManager Operation PassManager);

/// `MlirStringRef`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct StringRef {
    data: *const u8,
    length: usize,
}

impl StringRef {
    pub(super) fn new(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { data: bytes.as_ref().as_ptr(), length: bytes.as_ref().len() }
    }

    /// `None` if it is null.
    ///
    /// # Safety
    ///
    /// What it refers to must live for `'a`.
    pub(crate) unsafe fn bytes<'a>(self) -> Option<&'a [u8]> {
        // SAFETY: the caller guarantees that `data` points to `length` bytes that live for `'a`.
        (!self.data.is_null()).then(|| unsafe { slice::from_raw_parts(self.data, self.length) })
    }

    /// # Safety
    ///
    /// What it refers to must be alive.
    pub(super) unsafe fn text(self) -> String {
        // SAFETY: the caller guarantees that the bytes are alive, and they are copied at once.
        String::from_utf8_lossy(unsafe { self.bytes() }.unwrap_or_default()).into_owned()
    }
}

/// Zero is failure.
#[repr(C)]
pub struct LogicalResult(pub i8);

pub type Printer = unsafe extern "C" fn(StringRef, *mut c_void);
type Handler = unsafe extern "C" fn(Diagnostic, *mut c_void) -> LogicalResult;
type Visitor = unsafe extern "C" fn(Operation, *mut c_void) -> Walk;

#[repr(C)]
pub enum Walk {
    Advance = 0,
    Skip = 2,
}

unsafe extern "C" {
    pub fn mlirContextAttachDiagnosticHandler(_: Context, _: Handler, data: *mut c_void, free: *const c_void) -> u64;
    pub fn mlirContextCreateWithRegistry(_: DialectRegistry, threads: bool) -> Context;
    pub fn mlirContextSetAllowUnregisteredDialects(context: Context, allow: bool);
    pub fn mlirContextDestroy(_: Context);
    pub fn mlirContextDetachDiagnosticHandler(_: Context, id: u64);
    pub fn mlirContextGetOrLoadDialect(_: Context, name: StringRef) -> *mut c_void;
    pub fn mlirContextLoadAllAvailableDialects(_: Context);
    pub fn mlirDiagnosticGetLocation(_: Diagnostic) -> Location;
    pub fn mlirDiagnosticGetSeverity(_: Diagnostic) -> c_int;
    pub fn mlirDiagnosticPrint(_: Diagnostic, _: Printer, data: *mut c_void);
    pub fn mlirDialectRegistryCreate() -> DialectRegistry;
    pub fn mlirDialectRegistryDestroy(_: DialectRegistry);
    pub fn mlirIdentifierStr(_: Identifier) -> StringRef;
    pub fn mlirOpPassManagerAddPipeline(_: OpPassManager, _: StringRef, _: Printer, data: *mut c_void)
    -> LogicalResult;
    pub fn mlirOperationDestroy(_: Operation);
    pub fn mlirOperationGetContext(_: Operation) -> Context;
    pub fn mlirOperationGetLocation(_: Operation) -> Location;
    pub fn mlirOperationGetName(_: Operation) -> Identifier;
    #[cfg(feature = "cli")]
    pub fn mlirSymbolTableCreate(_: Operation) -> *mut c_void;
    #[cfg(feature = "cli")]
    pub fn mlirSymbolTableDestroy(table: *mut c_void);
    pub fn mlirOperationVerify(_: Operation) -> bool;
    fn mlirOperationWalk(_: Operation, _: Visitor, data: *mut c_void, order: c_int);
    pub fn mlirOperationWriteBytecode(_: Operation, _: Printer, data: *mut c_void);
    pub fn mlirPassManagerCreateOnOperation(_: Context, anchor: StringRef) -> PassManager;
    pub fn mlirPassManagerDestroy(_: PassManager);
    pub fn mlirPassManagerGetAsOpPassManager(_: PassManager) -> OpPassManager;
    pub fn mlirPassManagerRunOnOp(_: PassManager, _: Operation) -> LogicalResult;
    pub fn mlirRegisterAllDialects(_: DialectRegistry);
    pub fn mlirRegisterAllPasses();
    pub fn mlirTranslateModuleToLLVMIR(_: Operation, _: LLVMContextRef) -> LLVMModuleRef;

    pub fn jitsan_mlir_offer_all_translations(_: DialectRegistry);
    pub fn jitsan_mlir_add_engine_translations(_: Context);
    pub fn jitsan_mlir_has_translation(_: Operation) -> bool;
    pub fn jitsan_mlir_parse(_: Context, source: StringRef, name: StringRef, adds_module: bool) -> Operation;
    pub fn jitsan_mlir_print(
        _: Context,
        source: StringRef,
        name: StringRef,
        adds_module: bool,
        reply: unsafe extern "C" fn(bool, StringRef, *const c_void),
        data: *const c_void,
    );
    pub fn jitsan_mlir_place(_: Location, line: &mut c_uint, column: &mut c_uint) -> StringRef;
    pub fn jitsan_mlir_init_library(
        init: *mut c_void,
        each: unsafe extern "C" fn(StringRef, *mut c_void, *mut c_void),
        data: *mut c_void,
    );
}

/// What `print` sends to the printer and the data that it is given.
pub fn printed(print: impl FnOnce(Printer, *mut c_void)) -> Vec<u8> {
    unsafe extern "C" fn append(part: StringRef, bytes: *mut c_void) {
        // SAFETY: MLIR passes a live string, and the vector below.
        unsafe { (*bytes.cast::<Vec<u8>>()).extend_from_slice(part.bytes().unwrap_or_default()) };
    }
    let mut bytes = Vec::new();
    print(append, (&raw mut bytes).cast());
    bytes
}

/// Shows `visit` each operation inside `root` with its name, outer ones first.
///
/// # Safety
///
/// `root` must be alive.
pub unsafe fn walk(root: Operation, mut visit: impl FnMut(Operation, &str) -> Walk) {
    type Step<'a> = &'a mut dyn FnMut(Operation) -> Walk;
    const OUTER_FIRST: c_int = 0;

    unsafe extern "C" fn forward(operation: Operation, step: *mut c_void) -> Walk {
        // SAFETY: it is the `step` below.
        unsafe { (*step.cast::<Step<'_>>())(operation) }
    }
    // SAFETY: the caller guarantees that `root` is alive, and so are the operations inside it.
    let name = |operation: Operation| unsafe { mlirIdentifierStr(mlirOperationGetName(operation)).text() };
    let mut step: Step<'_> = &mut |it| if it == root { Walk::Advance } else { visit(it, &name(it)) };
    // SAFETY: the caller guarantees that `root` is alive, and `forward` matches its data.
    unsafe { mlirOperationWalk(root, forward, ptr::from_mut(&mut step).cast(), OUTER_FIRST) };
}
