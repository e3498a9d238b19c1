//! What the engine adds to a module so that its functions can be invoked by name.

#![expect(unsafe_code, reason = "inkwell panics on the types that it does not know")]

use std::ffi::{CStr, CString};
use std::{ptr, slice};

use llvm::sys::core::*;
use llvm::sys::prelude::{LLVMBuilderRef, LLVMModuleRef, LLVMTypeRef, LLVMValueRef};
use llvm::sys::{LLVMAttributeFunctionIndex, LLVMLinkage, LLVMTypeKind};

use crate::jit::{globals, inkwell, llvm};

/// `_mlir_NAME(void **)` calls `NAME` with the values that its array points to, and stores the result through the last.
pub(super) const PACKED: &str = "_mlir_";
/// The function that `llvm.emit_c_interface` adds, which takes memrefs by pointer.
pub(crate) const C_INTERFACE: &str = "_mlir_ciface_";
/// A C string with two lines: the type of a function, and of its C interface. Being in the object, it is cached too.
pub(super) const TYPE: &str = "jitsan.type.";

/// A function that runs the destructors as MLIR's engine does: by rising priority, which is against LLVM's manual.
pub(super) const DESTRUCTORS: &CStr = c"jitsan.destructors";

pub(super) fn add(module: &inkwell::module::Module<'_>, gathers_destructors: bool) -> Result<(), String> {
    let globals = globals::all(module);
    let is_ours = |name: &String| name.starts_with(TYPE) || name.as_bytes() == DESTRUCTORS.to_bytes();
    if let Some(name) = globals.iter().map(|global| global.name()).find(is_ours) {
        return Err(format!("the engine needs the name `{name}` for itself"));
    }
    let module = module.as_mut_ptr();
    // SAFETY: the module is alive and has passed the verifier, and the builder is ours.
    unsafe {
        let builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));
        let some = |function: LLVMValueRef| (!function.is_null()).then_some(function);
        for global in globals.into_iter().filter(|global| global.is_function() && !global.is_external()) {
            let function = global.raw();
            let mut length = 0;
            let name = LLVMGetValueName2(function, &raw mut length);
            let name = slice::from_raw_parts(name.cast::<u8>(), length).to_owned();
            let named = |prefix: &str| CString::new([prefix.as_bytes(), &name].concat()).unwrap_or_default();
            let twin = |prefix: &str| some(LLVMGetNamedFunction(module, named(prefix).as_ptr()));
            let kind = twin(C_INTERFACE).map(|interface| add_type(module, [function, interface], &named(TYPE)));
            let needs_packing = !global.is_local() && twin(PACKED).is_none();
            let packed = needs_packing.then(|| add_packed(module, builder, function, &named(PACKED)));
            // Other modules of a namespace may have a function of this name, and so these too.
            if global.is_weak() || global.is_local() {
                kind.into_iter().chain(packed).for_each(|it| LLVMSetLinkage(it, LLVMLinkage::LLVMWeakAnyLinkage));
            }
        }
        let outcome = if gathers_destructors { gather_destructors(module, builder) } else { Ok(()) };
        LLVMDisposeBuilder(builder);
        outcome
    }
}

unsafe fn parameters(kind: LLVMTypeRef) -> Vec<LLVMTypeRef> {
    // SAFETY: the caller passes a function's type, and the vector has room.
    unsafe {
        let mut parameters = vec![ptr::null_mut(); LLVMCountParamTypes(kind) as usize];
        LLVMGetParamTypes(kind, parameters.as_mut_ptr());
        parameters
    }
}

/// Whether unoptimised code passes a function's values on as they are. It would widen a `bfloat`, for one, and narrow
/// it again by a call that libgcc 12 lacks.
unsafe fn is_plain(kind: LLVMTypeRef) -> bool {
    use LLVMTypeKind::*;
    // SAFETY: the caller passes a function's type.
    unsafe {
        parameters(kind).into_iter().chain([LLVMGetReturnType(kind)]).all(|it| {
            matches!(
                LLVMGetTypeKind(it),
                LLVMVoidTypeKind | LLVMPointerTypeKind | LLVMIntegerTypeKind | LLVMFloatTypeKind | LLVMDoubleTypeKind
            )
        })
    }
}

unsafe fn gather_destructors(module: LLVMModuleRef, builder: LLVMBuilderRef) -> Result<(), String> {
    // SAFETY: the caller passes a verified module, in which this global is an array of priorities, functions and data.
    unsafe {
        let table = LLVMGetNamedGlobal(module, c"llvm.global_dtors".as_ptr());
        if table.is_null() || LLVMGetInitializer(table).is_null() {
            return Ok(());
        }
        let part =
            |value: LLVMValueRef, index: u32| Some(LLVMGetAggregateElement(value, index)).filter(|it| !it.is_null());
        let rows = (0..).map_while(|index| part(LLVMGetInitializer(table), index));
        let priority = |row| part(row, 0).filter(|&it| !LLVMIsAConstantInt(it).is_null());
        let rows: Option<Vec<_>> =
            rows.map(|row| Some((LLVMConstIntGetZExtValue(priority(row)?), part(row, 1)?))).collect();
        let mut rows = rows.ok_or("a priority in llvm.global_dtors is not a number")?;
        rows.sort_by_key(|&(priority, _)| priority);

        let context = LLVMGetModuleContext(module);
        let kind = LLVMFunctionType(LLVMVoidTypeInContext(context), ptr::null_mut(), 0, 0);
        let all = LLVMAddFunction(module, DESTRUCTORS.as_ptr(), kind);
        LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(context, all, c"".as_ptr()));
        for (_, destructor) in rows {
            LLVMBuildCall2(builder, kind, destructor, ptr::null_mut(), 0, c"".as_ptr());
        }
        LLVMBuildRetVoid(builder);
        LLVMDeleteGlobal(table);
    }
    Ok(())
}

unsafe fn add_type(module: LLVMModuleRef, functions: [LLVMValueRef; 2], name: &CString) -> LLVMValueRef {
    // SAFETY: the caller passes functions of this module.
    unsafe {
        let text = functions.map(|it| llvm::take_message(LLVMPrintTypeToString(LLVMGlobalGetValueType(it)))).join("\n");
        let text = LLVMConstStringInContext2(LLVMGetModuleContext(module), text.as_ptr().cast(), text.len(), 0);
        let global = LLVMAddGlobal(module, LLVMTypeOf(text), name.as_ptr());
        LLVMSetInitializer(global, text);
        LLVMSetGlobalConstant(global, 1);
        global
    }
}

unsafe fn add_packed(
    module: LLVMModuleRef,
    builder: LLVMBuilderRef,
    function: LLVMValueRef,
    name: &CString,
) -> LLVMValueRef {
    let unnamed = c"".as_ptr();
    // SAFETY: the caller passes a function of this module, and a builder of its context.
    unsafe {
        let (context, kind) = (LLVMGetModuleContext(module), LLVMGlobalGetValueType(function));
        let mut pointer = LLVMPointerTypeInContext(context, 0);
        let packed_kind = LLVMFunctionType(LLVMVoidTypeInContext(context), &raw mut pointer, 1, 0);
        let wrapper = LLVMAddFunction(module, name.as_ptr(), packed_kind);
        // Optimising it would take as long as for a small function of the user's.
        if is_plain(kind) {
            for attribute in ["noinline", "optnone"] {
                LLVMAddAttributeAtIndex(wrapper, LLVMAttributeFunctionIndex, llvm::attribute(context, attribute));
            }
        }
        LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(context, wrapper, unnamed));

        let slot = |index: usize| {
            let mut index = LLVMConstInt(LLVMInt64TypeInContext(context), index as u64, 0);
            let slot = LLVMBuildGEP2(builder, pointer, LLVMGetParam(wrapper, 0), &raw mut index, 1, unnamed);
            LLVMBuildLoad2(builder, pointer, slot, unnamed)
        };
        let load = |(index, kind): (usize, LLVMTypeRef)| LLVMBuildLoad2(builder, kind, slot(index), unnamed);
        let mut arguments: Vec<_> = parameters(kind).into_iter().enumerate().map(load).collect();
        let call = LLVMBuildCall2(builder, kind, function, arguments.as_mut_ptr(), arguments.len() as u32, unnamed);
        LLVMSetInstructionCallConv(call, LLVMGetFunctionCallConv(function));
        // Inlining would compile every function twice to save one call.
        LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, llvm::attribute(context, "noinline"));
        if LLVMGetTypeKind(LLVMGetReturnType(kind)) != LLVMTypeKind::LLVMVoidTypeKind {
            LLVMBuildStore(builder, call, slot(arguments.len()));
        }
        LLVMBuildRetVoid(builder);
        wrapper
    }
}
