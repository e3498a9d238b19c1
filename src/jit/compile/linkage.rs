//! Keeps the optimiser from assuming what holds in a static link and not here.

#![expect(unsafe_code, reason = "calls into LLVM")]

use inkwell::module::Module;
use sys::core::*;
use sys::{LLVMAttributeFunctionIndex, LLVMLinkage};

use crate::jit::llvm::{self, sys};
use crate::jit::source::globals::{self, Global};

pub fn prepare(module: &Module<'_>, is_replaceable: bool) {
    if is_replaceable {
        // SAFETY: the module is alive.
        unsafe { llvm::jitsan_allow_interposition(module.as_mut_ptr()) };
        globals::all(module).into_iter().for_each(make_replaceable);
    }
    keep_unused(module);
    // Another module's definition may win. A hidden one keeps its visibility, which namespaces go by.
    globals::all(module).into_iter().filter(|it| it.is_weak() && !it.is_hidden()).for_each(Global::make_preemptible);
}

/// The host may ask for a definition that nothing in the module uses.
pub fn keep_unused(module: &Module<'_>) {
    for global in globals::all(module) {
        match global.linkage() {
            LLVMLinkage::LLVMLinkOnceAnyLinkage => global.set_linkage(LLVMLinkage::LLVMWeakAnyLinkage),
            LLVMLinkage::LLVMLinkOnceODRLinkage => global.set_linkage(LLVMLinkage::LLVMWeakODRLinkage),
            _ => {}
        }
    }
}

/// Sees to it that an exported function is neither inlined nor reasoned about.
fn make_replaceable(global: Global<'_>) {
    // Every module has its own copy of such a one, as of C++'s inline functions, and would be slow without inlining it.
    let is_inline = global.linkage() == LLVMLinkage::LLVMLinkOnceODRLinkage && global.is_in_comdat();
    if !global.has_function_type() || global.is_local() || global.is_external() || is_inline {
        return;
    }
    if global.is_weak() {
        global.set_linkage(LLVMLinkage::LLVMWeakAnyLinkage);
    } else {
        global.make_preemptible();
    }
    let kind = llvm::attribute_kind("alwaysinline");
    // SAFETY: the value and its users are alive, and only functions and calls have attributes taken away.
    unsafe {
        if global.is_function() {
            LLVMRemoveEnumAttributeAtIndex(global.raw(), LLVMAttributeFunctionIndex, kind);
        }
        for user in globals::users(global.raw()) {
            if !LLVMIsACallInst(user).is_null() || !LLVMIsAInvokeInst(user).is_null() {
                LLVMRemoveCallSiteEnumAttribute(user, LLVMAttributeFunctionIndex, kind);
            }
        }
    }
}
