//! Says which of a module's functions can be compiled by themselves, and lets those reach the rest.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::collections::HashSet;
use std::ffi::c_char;

use inkwell::module::Module;
use parking_lot::Mutex;
use sys::core::*;
use sys::prelude::LLVMValueRef;
use sys::{LLVMAttributeFunctionIndex, LLVMLinkage};

use super::references::References;
use super::tiers;
use super::whole::{Excerpt, Whole};
use crate::arch::STUB_SIZE;
use crate::jit::error::Error;
use crate::jit::hot::Shape;
use crate::jit::llvm::{self, sys};
use crate::jit::run::tls;
use crate::jit::source::globals::{self, Global};
use crate::jit::source::ir::{self, Ir};
use crate::jit::source::parse::{self, Bodies, Format};
use crate::jit::stack;

const UNSPLITTABLE: &str = "it cannot be split into its functions";

unsafe extern "C" {
    fn jitsan_symbol_name(value: LLVMValueRef) -> *mut c_char;
}

/// A function that is reached through a stub, and can be compiled without the rest of its module.
pub struct Part {
    pub name: String,
    pub is_weak: bool,
    pub is_hidden: bool,
    /// Whether its callers in the module have been given copies of it.
    pub is_always_inlined: bool,
}

pub struct Split {
    pub parts: Vec<Part>,
    /// The symbols that were local. They are global now, but only for the parts of this module.
    pub private: HashSet<String>,
    /// The symbols that the module may use and does not define, and whether each is weak.
    pub needs: Vec<(String, bool)>,
    /// One for each part if the module's own object has their baselines, and otherwise none.
    pub shapes: Vec<Shape>,
    /// Whether any function is not a part.
    pub has_other_code: bool,
    /// Of each part, among the module's functions.
    positions: Vec<usize>,
    /// It is `None` once LLVM has reported a fatal error in it.
    whole: Mutex<Option<Kept>>,
}

enum Kept {
    /// Most such modules are never read again.
    Written(Vec<u8>),
    Read(Whole),
}

/// Runs `work`, which owns what it changes.
fn guarded<T>(name: &str, work: impl FnOnce() -> Result<T, String>) -> Result<T, Error> {
    // SAFETY: each caller moves the module into the work, and none starts a thread.
    unsafe { stack::guard(name, work) }.flatten().map_err(|why| Error::compile(name, format!("{UNSPLITTABLE}: {why}")))
}

impl Split {
    /// It also gives the rest of the module: its variables, and the functions that cannot be left out.
    pub fn lazy(mut ir: Ir) -> Result<(Self, Excerpt), Error> {
        guarded(&ir.name.clone(), move || {
            if reads_sections(&ir.module()) {
                ir.read_all_bodies()?;
            }
            let mut split = Self::of(&ir, separable(&ir.module()));
            let (whole, rest) = Whole::split(ir, &split.positions)?;
            *split.whole.get_mut() = Some(Kept::Read(whole));
            Ok((split, rest))
        })
    }

    /// Turns each function of a module into its baseline.
    ///
    /// There is no split if one of the functions cannot have a baseline, other than by asking for no optimisation.
    pub fn into_baselines(ir: Ir) -> Result<(Ir, Option<Self>), Error> {
        guarded(&ir.name.clone(), move || {
            let module = ir.module();
            let all = globals::all(&module);
            let is_wanted = |it: Global<'_>| it.is_function() && !it.is_external() && !it.has_attribute("optnone");
            let positions = Vec::from_iter(separable(&module).into_iter().filter(|&it| is_wanted(all[it])));
            // Other objects could not reach the local symbols of assembly.
            let are_separable = !globals::has_module_assembly(&module)
                && !positions.is_empty()
                && positions.len() == all.iter().filter(|&&it| is_wanted(it)).count();
            // SAFETY: the module has been verified.
            let can_tier = are_separable && positions.iter().all(|&it| unsafe { tiers::prepare(all[it]) });
            let split = can_tier.then(|| {
                let mut split = Self::of(&ir, positions);
                *split.whole.get_mut() = Some(Kept::Written(ir::bitcode(&module)));
                let baseline = |(part, &position): (usize, &usize)| {
                    all[position].make_preemptible();
                    // SAFETY: it has been accepted.
                    unsafe { tiers::add_counters(all[position], part) }
                };
                split.shapes = split.positions.iter().enumerate().map(baseline).collect();
                split
            });
            drop(module);
            Ok((ir, split))
        })
    }

    fn of(ir: &Ir, positions: Vec<usize>) -> Self {
        let (mut parts, mut private, mut needs, mut has_other_code) = (Vec::new(), HashSet::new(), Vec::new(), false);
        for (position, global) in globals::all(&ir.module()).into_iter().enumerate() {
            let is_local = global.is_local();
            if is_local {
                promote(global);
            }
            // SAFETY: the value is alive, and the name is ours.
            let name = unsafe { llvm::take_message(jitsan_symbol_name(global.raw())) };
            let symbols = if global.is_thread_local() { tls::symbols(&name).into() } else { vec![name.clone()] };
            if global.is_external() {
                if !name.starts_with("llvm.") && (ir.has_unread_bodies || is_used(global)) {
                    needs.push((symbols[0].clone(), global.linkage() == LLVMLinkage::LLVMExternalWeakLinkage));
                }
                continue;
            }
            if is_local {
                private.extend(symbols);
            }
            if positions.get(parts.len()) == Some(&position) {
                let is_always_inlined = global.is_always_inlined();
                parts.push(Part { name, is_weak: global.is_weak(), is_hidden: global.is_hidden(), is_always_inlined });
            } else {
                has_other_code |= global.is_function();
            }
        }
        Self { parts, private, needs, shapes: Vec::new(), has_other_code, positions, whole: Mutex::default() }
    }

    /// Whether the module's own object has the parts' baselines.
    pub fn is_one_object(&self) -> bool {
        !self.shapes.is_empty()
    }

    /// Has `work` copy from the module. `name` is what errors call the result.
    pub fn with_whole<T>(&self, name: &str, work: impl FnOnce(&mut Whole) -> Result<T, String>) -> Result<T, Error> {
        let mut kept = self.whole.lock();
        let mut whole = match kept.take().ok_or_else(|| Error::compile(name, UNSPLITTABLE))? {
            Kept::Read(whole) => whole,
            Kept::Written(bitcode) => {
                let ir = parse::parse(name, Format::VerifiedBitcode, &bitcode, Bodies::Later)?;
                // SAFETY: only `into_baselines` writes a module, once each of its parts has been accepted.
                unsafe { Whole::prepared(ir, &self.positions) }
            }
        };
        let (result, whole) = guarded(name, move || Ok((work(&mut whole), whole)))?;
        *kept = Some(Kept::Read(whole));
        result.map_err(|message| Error::invalid(name, message))
    }
}

fn reads_sections(module: &Module<'_>) -> bool {
    globals::all(module).iter().any(|global| global.is_external() && global.name().starts_with("__start_"))
}

/// The positions of the functions that can be parts.
fn separable(module: &Module<'_>) -> Vec<usize> {
    let (keys, reads_sections) = (constructor_keys(module), reads_sections(module));
    // Assembly may add entries to such a section.
    let is_pinned = |it: Global<'_>| keys.contains(&it.raw()) || (reads_sections && References::of(it).has_assembly);
    let is_separable = |it: Global<'_>| it.is_function() && !it.is_external() && can_be_left_out(it) && !is_pinned(it);
    globals::all(module)
        .into_iter()
        .zip(0..)
        .filter(|&(it, _)| is_separable(it))
        .map(|(_, position)| position)
        .collect()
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

fn is_used(global: Global<'_>) -> bool {
    // SAFETY: the value is alive.
    !unsafe { LLVMGetFirstUse(global.raw()) }.is_null()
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
