//! Modules so small that LLVM's fixed costs are nearly all of the time that they take.
//!
//! Such a module is copied as text, which has less to set up than bitcode. At `O0` it gets the quickest code generator.
//! Having no loops, its code cannot run much slower for that.

#![expect(unsafe_code, reason = "inkwell panics on the values that it does not know")]

use std::iter::successors;

use inkwell::module::Module;

use super::llvm::sys::core::*;

const INSTRUCTIONS: usize = 64;

/// Whether it is only a few short arrays and plain functions of one block, with no debug info or assembly.
pub(super) fn is_tiny(module: &Module<'_>) -> bool {
    fn some<T>(pointer: *mut T) -> Option<*mut T> {
        (!pointer.is_null()).then_some(pointer)
    }
    let (module, mut assembly, mut budget) = (module.as_mut_ptr(), 0, 0..INSTRUCTIONS);
    // SAFETY: the module is alive, and each call is given the kind of value that it takes.
    unsafe {
        LLVMGetModuleInlineAsm(module, &raw mut assembly);
        let is_text =
            |global| some(LLVMGetInitializer(global)).is_some_and(|it| !LLVMIsAConstantDataArray(it).is_null());
        let mut globals = successors(some(LLVMGetFirstGlobal(module)), |&it| some(LLVMGetNextGlobal(it)));
        let mut functions = successors(some(LLVMGetFirstFunction(module)), |&it| some(LLVMGetNextFunction(it)));
        assembly == 0
            && LLVMGetNamedMetadataNumOperands(module, c"llvm.dbg.cu".as_ptr()) == 0
            && globals.all(|global| {
                let is_short = || LLVMGetArrayLength2(LLVMGlobalGetValueType(global)) <= 256;
                budget.next().is_some() && is_text(global) && is_short()
            })
            && functions.all(|function| {
                let first = some(LLVMGetFirstBasicBlock(function)).and_then(|it| some(LLVMGetFirstInstruction(it)));
                let mut instructions = successors(first, |&it| some(LLVMGetNextInstruction(it)));
                let is_assembly =
                    |it| !LLVMIsACallInst(it).is_null() && !LLVMIsAInlineAsm(LLVMGetCalledValue(it)).is_null();
                LLVMCountBasicBlocks(function) <= 1
                    && LLVMGetGC(function).is_null()
                    && LLVMHasPersonalityFn(function) == 0
                    && budget.next().is_some()
                    && instructions.all(|it| budget.next().is_some() && !is_assembly(it))
            })
    }
}
