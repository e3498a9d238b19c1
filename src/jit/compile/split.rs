//! Takes a module apart, so that each function can be compiled by itself.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::collections::HashSet;
use std::ffi::c_char;
use std::mem;
use std::ptr::NonNull;

use inkwell::module::Module;
use parking_lot::Mutex;
use sys::core::*;
use sys::prelude::{LLVMModuleRef, LLVMValueRef};
use sys::{LLVMAttributeFunctionIndex, LLVMLinkage};

use crate::arch::STUB_SIZE;
use crate::jit::error::Error;
use crate::jit::llvm::{self, sys};
use crate::jit::run::tls;
use crate::jit::source::globals::{self, Global};
use crate::jit::source::ir::{self, Ir};
use crate::jit::stack;

const UNSPLITTABLE: &str = "it cannot be split into its functions";

unsafe extern "C" {
    fn jitsan_copy_without(whole: LLVMModuleRef, functions: *mut LLVMValueRef, count: usize) -> LLVMModuleRef;
    fn jitsan_symbol_name(value: LLVMValueRef) -> *mut c_char;
    fn jitsan_take_function(function: LLVMValueRef) -> LLVMModuleRef;
}

/// A function that has been left out of the rest of its module.
pub struct Part {
    pub name: String,
    pub is_weak: bool,
    pub is_hidden: bool,
}

pub struct Split {
    pub parts: Vec<Part>,
    /// The symbols that were local. They are global now, but only for the parts of this module.
    pub private: HashSet<String>,
    /// The symbols that the module uses and does not define, and whether each is weak.
    pub needs: Vec<(String, bool)>,
    whole: Mutex<Whole>,
}

struct Whole {
    ir: Ir,
    /// One for each part, and null once that has been taken.
    functions: Vec<LLVMValueRef>,
}

// SAFETY: the functions belong to the module, and go with it.
unsafe impl Send for Whole {}

impl Split {
    /// It also gives the rest of the module as bitcode: its variables, and the functions that cannot be left out.
    pub fn new(ir: Ir) -> Result<(Self, Vec<u8>), Error> {
        let (mut parts, mut functions, mut private, mut needs) = (Vec::new(), Vec::new(), HashSet::new(), Vec::new());
        let is_bound = |global: &Global<'_>| global.is_external() && global.name().starts_with("__start_");
        let reads_sections = globals::all(&ir.module()).iter().any(is_bound);
        let keys = constructor_keys(&ir.module());
        for global in globals::all(&ir.module()) {
            let is_local = global.is_local();
            if is_local {
                promote(global);
            }
            // SAFETY: the value is alive, and the name is ours.
            let name = unsafe { llvm::take_message(jitsan_symbol_name(global.raw())) };
            let symbols = if global.is_thread_local() { tls::symbols(&name).into() } else { vec![name.clone()] };
            if global.is_external() {
                let is_weak = global.linkage() == LLVMLinkage::LLVMExternalWeakLinkage;
                needs.extend(symbols.into_iter().take(usize::from(is_used(global))).map(|symbol| (symbol, is_weak)));
                continue;
            }
            if is_local {
                private.extend(symbols);
            }
            // Assembly may add entries to such a section.
            let is_pinned = || keys.contains(&global.raw()) || (reads_sections && has_assembly(global));
            if global.is_function() && can_be_left_out(global) && !is_pinned() {
                parts.push(Part { name, is_weak: global.is_weak(), is_hidden: global.is_hidden() });
                functions.push(global.raw());
            }
        }
        // SAFETY: the functions are the module's, and the copy is ours.
        let rest = bitcode(&ir.name, || unsafe {
            jitsan_copy_without(ir.module().as_mut_ptr(), functions.as_mut_ptr(), functions.len())
        })?;
        Ok((Self { parts, private, needs, whole: Mutex::new(Whole { ir, functions }) }, rest))
    }

    /// A module that defines just this part, as bitcode. Each part can be taken once.
    pub fn take_part(&self, index: usize) -> Result<Vec<u8>, Error> {
        let Whole { ir, functions } = &mut *self.whole.lock();
        let function = NonNull::new(mem::take(&mut functions[index]));
        let function = function.ok_or_else(|| Error::compile(&ir.name, UNSPLITTABLE))?;
        // SAFETY: the function is alive and has its body, we hold the lock on its context, and the new module is ours.
        bitcode(&ir.name, || unsafe { jitsan_take_function(function.as_ptr()) })
    }
}

/// `copy` gives its module away.
fn bitcode(name: &str, copy: impl FnOnce() -> LLVMModuleRef) -> Result<Vec<u8>, Error> {
    // SAFETY: both callers make a new module, in a context that outlives this call.
    let bytes = stack::run(|| ir::verified_bitcode(&unsafe { Module::new(copy()) }));
    bytes.flatten().map_err(|why| Error::compile(name, format!("{UNSPLITTABLE}: {why}")))
}

/// Lets other objects refer to a local value.
fn promote(global: Global<'_>) {
    // The assembler would keep no symbol for these names.
    if global.name().is_empty() || global.name().starts_with(".L") {
        global.rename("local");
    }
    global.set_linkage(LLVMLinkage::LLVMExternalLinkage);
    if global.is_function() {
        // The optimiser would take a `static` function called `abs` for the C library's.
        // SAFETY: the function, its module and their context are alive.
        unsafe {
            let context = LLVMGetModuleContext(LLVMGetGlobalParent(global.raw()));
            LLVMAddAttributeAtIndex(global.raw(), LLVMAttributeFunctionIndex, llvm::attribute(context, "nobuiltin"));
        }
    }
}

/// The values that constructors and destructors go with. LLVM drops a constructor whose key is only declared.
fn constructor_keys(module: &Module<'_>) -> Vec<LLVMValueRef> {
    const KEY: usize = 2;
    let is_list =
        |it: &Global<'_>| ["llvm.global_ctors", "llvm.global_dtors"].contains(&&*it.name()) && !it.is_external();
    let lists = globals::all(module).into_iter().filter(is_list);
    // SAFETY: the verifier has seen to it that each list is an array of structures. Only those that have operands are
    // asked for one.
    unsafe {
        let operands =
            |it: LLVMValueRef| (0..LLVMGetNumOperands(it) as u32).map(move |index| LLVMGetOperand(it, index));
        let rows = lists.flat_map(|list| operands(LLVMGetInitializer(list.raw())));
        rows.filter_map(|row| operands(row).nth(KEY)).collect()
    }
}

fn has_assembly(function: Global<'_>) -> bool {
    // SAFETY: the instructions are alive, and only a call is asked for its callee.
    let is_assembly = |it: LLVMValueRef| unsafe {
        (!LLVMIsACallInst(it).is_null() || !LLVMIsACallBrInst(it).is_null())
            && !LLVMIsAInlineAsm(LLVMGetCalledValue(it)).is_null()
    };
    function.instructions().into_iter().any(is_assembly)
}

fn is_used(global: Global<'_>) -> bool {
    // SAFETY: the value is alive.
    !global.name().starts_with("llvm.") && !unsafe { LLVMGetFirstUse(global.raw()) }.is_null()
}

/// An alias, a label's address and data in front of a function all need the function to be in their own object. And a
/// stub has neither the function's section nor its alignment.
fn can_be_left_out(function: Global<'_>) -> bool {
    let raw = function.raw();
    // SAFETY: the function is alive, and so are its users.
    unsafe {
        let kinds: [unsafe extern "C" fn(_) -> _; 3] = [LLVMIsAGlobalAlias, LLVMIsAGlobalIFunc, LLVMIsAConstantExpr];
        let is_aliased = globals::users(raw).any(|user| kinds.iter().any(|kind| !kind(user).is_null()));
        let has_data = LLVMHasPrefixData(raw) != 0 || LLVMHasPrologueData(raw) != 0;
        // Only a section whose name is an identifier has `__start_` and `__stop_` symbols.
        let has_bounds = LLVMGetSection(raw).as_ref().is_some_and(|&first| first != b'.' as c_char);
        !is_aliased && !function.has_labels() && !has_data && !has_bounds && LLVMGetAlignment(raw) as usize <= STUB_SIZE
    }
}
