//! The module that has been split, from which each version of each part is copied.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::collections::{HashMap, HashSet};

use inkwell::module::Module;
use sys::debuginfo::LLVMGetSubprogram;
use sys::prelude::{LLVMModuleRef, LLVMValueRef};

use super::references::References;
use super::tiers;
use crate::jit::hot::{ENTRY, Shape};
use crate::jit::llvm::sys;
use crate::jit::source::globals::{self, Global};
use crate::jit::source::ir::{self, Ir};

/// An optimised version is shown its callees of up to this many instructions, and this many of theirs in all.
const LARGEST_CALLEE: usize = 200;
const ALL_CALLEES: usize = 4000;

/// It is shown the constants of up to this many bytes.
const LARGEST_CONSTANT: u64 = 4096;

unsafe extern "C" {
    fn jitsan_copy_without(whole: LLVMModuleRef, functions: *const LLVMValueRef, count: usize) -> LLVMModuleRef;
    fn jitsan_copy_function(function: LLVMValueRef, shown: *const LLVMValueRef, count: usize) -> LLVMModuleRef;
    fn jitsan_detach_metadata(whole: LLVMModuleRef);
    fn jitsan_takes_function_address(module: LLVMModuleRef) -> bool;
}

/// Some of the module, as a module of its own.
pub struct Excerpt {
    pub bitcode: Vec<u8>,
    /// Whether it uses a function in any way but to call it.
    pub takes_address: bool,
}

impl Excerpt {
    fn of(module: &Module<'_>) -> Result<Self, String> {
        // SAFETY: the module is alive.
        let takes_address = unsafe { jitsan_takes_function_address(module.as_mut_ptr()) };
        Ok(Self { bitcode: ir::verified_bitcode(module)?, takes_address })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Its body may not have been read.
    Untouched,
    /// It has the form that all its versions are made from.
    Prepared { can_tier: bool },
}

pub struct Whole {
    ir: Ir,
    /// One of each for each part.
    functions: Vec<LLVMValueRef>,
    stages: Vec<Stage>,
}

// SAFETY: the functions belong to the module, and go with it.
unsafe impl Send for Whole {}

impl Whole {
    /// `positions` says which of the module's functions are parts. It also gives the rest of the module.
    pub fn split(ir: Ir, positions: &[usize]) -> Result<(Self, Excerpt), String> {
        let whole = Self::new(ir, positions, Stage::Untouched);
        let (module, parts) = (whole.ir.module(), HashSet::<_>::from_iter(&whole.functions));
        globals::all(&module)
            .into_iter()
            .filter(|it| !parts.contains(&it.raw()))
            .try_for_each(|it| whole.ir.read_body(it))?;
        // SAFETY: the functions are the module's, and the copy is ours.
        let rest = Excerpt::of(&unsafe {
            Module::new(jitsan_copy_without(module.as_mut_ptr(), whole.functions.as_ptr(), whole.functions.len()))
        })?;
        drop(module);
        whole.detach_metadata();
        Ok((whole, rest))
    }

    /// # Safety
    ///
    /// [`tiers::prepare`] must have accepted the function at each of the positions.
    pub unsafe fn prepared(ir: Ir, positions: &[usize]) -> Self {
        let whole = Self::new(ir, positions, Stage::Prepared { can_tier: true });
        whole.detach_metadata();
        whole
    }

    fn new(ir: Ir, positions: &[usize], stage: Stage) -> Self {
        let all = Vec::from_iter(globals::all(&ir.module()).into_iter().map(Global::raw));
        Self { ir, functions: positions.iter().map(|&it| all[it]).collect(), stages: vec![stage; positions.len()] }
    }

    fn detach_metadata(&self) {
        // SAFETY: the module is alive.
        unsafe { jitsan_detach_metadata(self.ir.module().as_mut_ptr()) };
    }

    fn function(&self, part: usize) -> Global<'_> {
        // SAFETY: no function is ever deleted from the module.
        unsafe { Global::new(self.functions[part]) }
    }

    fn read(&self, function: Global<'_>) -> Result<(), String> {
        if self.ir.has_unread_bodies {
            self.ir.read_body(function)?;
            // SAFETY: the function is alive.
            if !unsafe { LLVMGetSubprogram(function.raw()) }.is_null() {
                self.detach_metadata();
            }
        }
        Ok(())
    }

    /// A module whose first function is a copy of `function`.
    fn copy<'a>(function: Global<'a>, shown: &[Global<'a>]) -> Module<'a> {
        let shown = Vec::from_iter(shown.iter().map(|it| it.raw()));
        // SAFETY: the values are alive and have been read. The new module is ours, and their context outlives it.
        unsafe { Module::new(jitsan_copy_function(function.raw(), shown.as_ptr(), shown.len())) }
    }

    /// A part as it is, by itself.
    pub fn plain(&self, part: usize) -> Result<Excerpt, String> {
        self.read(self.function(part))?;
        Excerpt::of(&Self::copy(self.function(part), &[]))
    }

    /// A part's baseline, if it can have one.
    pub fn baseline(&mut self, part: usize) -> Result<Option<(Excerpt, Shape)>, String> {
        if self.stages[part] == Stage::Untouched {
            let function = self.function(part);
            self.read(function)?;
            if self.ir.has_unread_bodies {
                ir::verify(&Self::copy(function, &[]))?;
            }
            // SAFETY: it has been verified, just now or with the whole module.
            self.stages[part] = Stage::Prepared { can_tier: unsafe { tiers::prepare(function) } };
        }
        if self.stages[part] != (Stage::Prepared { can_tier: true }) {
            return Ok(None);
        }
        let copy = Self::copy(self.function(part), &[]);
        // SAFETY: its original has been accepted.
        let shape = unsafe { tiers::add_counters(globals::all(&copy)[0], part) };
        Ok(Some((Excerpt::of(&copy)?, shape)))
    }

    /// A part, or its continuation called `name`, with those of its callees that it `may_inline`, which it also gives.
    ///
    /// # Safety
    ///
    /// `site` must be one that its baseline has.
    pub unsafe fn optimisable(
        &self,
        part: usize,
        (site, name): (usize, &str),
        may_inline: &[bool],
    ) -> Result<(Excerpt, Vec<usize>), String> {
        let function = self.function(part);
        self.read(function)?;
        let parts = HashMap::<_, _>::from_iter(self.functions.iter().zip(0..).filter(|&(_, part)| may_inline[part]));
        let (mut waiting, mut seen) = (References::of(function).globals, HashSet::from([function.raw()]));
        let (mut shown, mut inlined, mut size, mut next) = (Vec::new(), Vec::new(), 0, 0);
        while let Some(&used) = waiting.get(next) {
            next += 1;
            let callee = parts.get(&used.raw()).filter(|_| used.can_be_inlined());
            let is_constant = || used.is_fixed_constant() && !used.is_thread_local() && used.size() <= LARGEST_CONSTANT;
            if !seen.insert(used.raw()) || (callee.is_none() && !is_constant()) {
                continue;
            }
            callee.map_or(Ok(()), |_| self.read(used))?;
            let found = References::of(used);
            // These could not be linked in another object. A constant may hold the distance between two symbols.
            let is_bound = found.has_assembly || found.has_label || (callee.is_none() && !found.globals.is_empty());
            if !is_bound && found.size <= LARGEST_CALLEE.min(ALL_CALLEES - size) {
                size += found.size;
                shown.push(used);
                inlined.extend(callee);
                waiting.extend(found.globals);
            }
        }
        let copy = Self::copy(function, &shown);
        if site != ENTRY {
            // SAFETY: it has a baseline, and the caller vouches for the site.
            unsafe { tiers::make_continuation(globals::all(&copy)[0], site, name) };
        }
        Ok((Excerpt::of(&copy)?, inlined))
    }
}
