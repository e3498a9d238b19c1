//! A module's functions, variables, aliases and ifuncs. inkwell panics on the types that it does not know, so this is raw.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::marker::PhantomData;

use inkwell::module::Module;
use sys::comdat::LLVMGetComdat;
use sys::core::*;
use sys::prelude::LLVMValueRef;
use sys::{LLVMLinkage, LLVMVisibility};

use crate::jit::llvm::{self, sys};

/// A global value, which nothing may delete from its module while this lives.
#[derive(Clone, Copy)]
pub struct Global<'a>(LLVMValueRef, PhantomData<&'a ()>);

/// One of LLVM's linked lists.
///
/// # Safety
///
/// `first` is null or alive, and so is all that `next` leads to while the iterator is in use.
pub unsafe fn list<T>(first: *mut T, next: unsafe extern "C" fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    let some = |item: *mut T| (!item.is_null()).then_some(item);
    // SAFETY: the caller guarantees that each item is alive.
    std::iter::successors(some(first), move |&item| some(unsafe { next(item) }))
}

/// # Safety
///
/// `value` is alive, and keeps its uses while the iterator is in use.
pub unsafe fn users(value: LLVMValueRef) -> impl Iterator<Item = LLVMValueRef> {
    // SAFETY: the caller guarantees that the uses are alive.
    unsafe { list(LLVMGetFirstUse(value), LLVMGetNextUse).map(|used| LLVMGetUser(used)) }
}

pub fn all<'a>(module: &'a Module<'_>) -> Vec<Global<'a>> {
    let module = module.as_mut_ptr();
    // SAFETY: the module is alive, and nothing changes it before the lists have been collected.
    unsafe {
        let functions = list(LLVMGetFirstFunction(module), LLVMGetNextFunction);
        let variables = list(LLVMGetFirstGlobal(module), LLVMGetNextGlobal);
        let aliases = list(LLVMGetFirstGlobalAlias(module), LLVMGetNextGlobalAlias);
        let ifuncs = list(LLVMGetFirstGlobalIFunc(module), LLVMGetNextGlobalIFunc);
        functions.chain(variables).chain(aliases).chain(ifuncs).map(|value| Global(value, PhantomData)).collect()
    }
}

pub fn has_module_assembly(module: &Module<'_>) -> bool {
    let mut length = 0;
    // SAFETY: the module is alive.
    unsafe { LLVMGetModuleInlineAsm(module.as_mut_ptr(), &raw mut length) };
    length > 0
}

impl Global<'_> {
    /// # Safety
    ///
    /// `value` is a global value, and stays in its module for as long as the result lives.
    pub unsafe fn new(value: LLVMValueRef) -> Self {
        Self(value, PhantomData)
    }

    pub fn raw(self) -> LLVMValueRef {
        self.0
    }

    /// The name of its symbol. LLVM marks a name that it is not to mangle with a leading 1.
    pub fn name(self) -> String {
        let mut length = 0;
        // SAFETY: the value is alive, and LLVM gives a name of that length.
        let name = unsafe { llvm::text(LLVMGetValueName2(self.0, &raw mut length).cast(), length) };
        name.strip_prefix('\u{1}').map(str::to_owned).unwrap_or(name)
    }

    /// LLVM adds a number if the name is taken.
    pub fn rename(self, name: &str) {
        // SAFETY: the value is alive, and copies the name.
        unsafe { LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()) };
    }

    pub fn linkage(self) -> LLVMLinkage {
        // SAFETY: the value is alive.
        unsafe { LLVMGetLinkage(self.0) }
    }

    pub fn set_linkage(self, linkage: LLVMLinkage) {
        // SAFETY: the value is alive.
        unsafe { LLVMSetLinkage(self.0, linkage) };
    }

    pub fn is_function(self) -> bool {
        // SAFETY: the value is alive.
        !unsafe { LLVMIsAFunction(self.0) }.is_null()
    }

    /// Whether it is a function, or an alias or an ifunc that stands for one.
    pub fn has_function_type(self) -> bool {
        // SAFETY: the value and its type are alive.
        unsafe { LLVMGetTypeKind(LLVMGlobalGetValueType(self.0)) == sys::LLVMTypeKind::LLVMFunctionTypeKind }
    }

    /// Whether it is a function that has this attribute.
    pub fn has_attribute(self, name: &str) -> bool {
        let (place, kind) = (sys::LLVMAttributeFunctionIndex, llvm::attribute_kind(name));
        // SAFETY: the value is alive, and is asked only if it is a function.
        self.is_function() && !unsafe { LLVMGetEnumAttributeAtIndex(self.0, place, kind) }.is_null()
    }

    /// Whether it is a function that has a body, and asks always to be inlined.
    pub fn is_always_inlined(self) -> bool {
        // SAFETY: the value is alive.
        self.has_attribute("alwaysinline") && unsafe { LLVMIsDeclaration(self.0) } == 0
    }

    /// Whether it is a function whose body a caller may take for its own.
    pub fn can_be_inlined(self) -> bool {
        self.is_function()
            && self.is_final()
            && !["noinline", "presplitcoroutine"].iter().any(|it| self.has_attribute(it))
    }

    /// Whether it is a constant whose value the optimiser may rely on.
    pub fn is_fixed_constant(self) -> bool {
        // SAFETY: the value is alive, and is asked only if it is a variable.
        unsafe { !LLVMIsAGlobalVariable(self.0).is_null() && LLVMIsGlobalConstant(self.0) != 0 && self.is_final() }
    }

    /// Whether it is a definition that only one of the same meaning can replace.
    fn is_final(self) -> bool {
        // SAFETY: the value is alive.
        unsafe { LLVMIsDeclaration(self.0) == 0 && !llvm::jitsan_is_interposable(self.0) }
    }

    /// A variable has none.
    pub fn instructions(self) -> Vec<LLVMValueRef> {
        if !self.is_function() {
            return Vec::new();
        }
        // SAFETY: the function is alive, and so are its blocks and their instructions.
        unsafe {
            let blocks = list(LLVMGetFirstBasicBlock(self.0), LLVMGetNextBasicBlock);
            blocks.flat_map(|block| list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction)).collect()
        }
    }

    /// Whether it is a function in which a label's address is taken.
    pub fn has_labels(self) -> bool {
        // SAFETY: only a function is asked, which is alive.
        self.is_function() && unsafe { llvm::jitsan_has_labels(self.0) }
    }

    pub fn is_thread_local(self) -> bool {
        // SAFETY: the value is alive, and is asked only if it is a variable.
        unsafe { !LLVMIsAGlobalVariable(self.0).is_null() && LLVMIsThreadLocal(self.0) != 0 }
    }

    /// Whether the module's object will not define it.
    pub fn is_external(self) -> bool {
        // SAFETY: the value is alive.
        self.linkage() == LLVMLinkage::LLVMAvailableExternallyLinkage || unsafe { LLVMIsDeclaration(self.0) } != 0
    }

    pub fn is_local(self) -> bool {
        matches!(self.linkage(), LLVMLinkage::LLVMInternalLinkage | LLVMLinkage::LLVMPrivateLinkage)
    }

    pub fn is_hidden(self) -> bool {
        // SAFETY: the value is alive.
        unsafe { LLVMGetVisibility(self.0) == LLVMVisibility::LLVMHiddenVisibility }
    }

    pub fn is_in_comdat(self) -> bool {
        // SAFETY: the value is alive, and is asked for its comdat only if it can have one.
        unsafe { !LLVMIsAGlobalObject(self.0).is_null() && !LLVMGetComdat(self.0).is_null() }
    }

    /// Whether it is a definition that may give way to another of its name.
    pub fn is_weak(self) -> bool {
        let is_strong = self.linkage() == LLVMLinkage::LLVMExternalLinkage && !self.is_in_comdat();
        !is_strong && !self.is_external() && !self.is_local()
    }

    /// Makes code reach it as if it could be anywhere in the address space. A local one is left as it is.
    pub fn make_preemptible(self) {
        if !self.is_local() {
            // SAFETY: the value is alive and global.
            unsafe { LLVMSetVisibility(self.0, LLVMVisibility::LLVMDefaultVisibility) };
            self.reach_indirectly();
        }
    }

    /// The same for one that stays hidden. The verifier refuses that, so only code generation may follow.
    pub fn reach_indirectly(self) {
        // SAFETY: the value is alive and global.
        unsafe { llvm::jitsan_clear_dso_local(self.0) };
    }

    /// The bytes of the variable that it defines, or 0.
    pub fn size(self) -> u64 {
        // SAFETY: the value and its module are alive, and only a type that has a size is measured.
        unsafe {
            let kind = LLVMGlobalGetValueType(self.0);
            if LLVMIsAGlobalVariable(self.0).is_null() || self.is_external() || LLVMTypeIsSized(kind) == 0 {
                return 0;
            }
            sys::target::LLVMABISizeOfType(sys::target::LLVMGetModuleDataLayout(LLVMGetGlobalParent(self.0)), kind)
        }
    }
}
