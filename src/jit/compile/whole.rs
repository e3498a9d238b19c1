//! The module that has been split, from which each version of each part is copied.

#![expect(unsafe_code, reason = "calls into LLVM")]

use std::collections::{HashMap, HashSet, VecDeque};

use inkwell::module::Module;
use sys::core::{LLVMGetCalledValue, LLVMGetFirstBasicBlock, LLVMIsACallInst, LLVMIsAInvokeInst};
use sys::debuginfo::LLVMGetSubprogram;
use sys::prelude::{LLVMModuleRef, LLVMValueRef};

use super::references::References;
use super::tiers;
use crate::jit::hot::{ENTRY, Shape};
use crate::jit::llvm::sys;
use crate::jit::run::tls;
use crate::jit::source::globals::{self, Global};
use crate::jit::source::ir::{self, Ir};

/// An optimised version is shown its callees of up to this many instructions, or fewer if they have yet to be called.
const LARGEST_CALLEE: usize = 200;
const LARGEST_IDLE_CALLEE: usize = 30;
const ALL_CALLEES: usize = 4000;

/// It is shown the constants of up to this many bytes.
const LARGEST_CONSTANT: u64 = 4096;

unsafe extern "C" {
    fn jitsan_copy_without(whole: LLVMModuleRef, functions: *const LLVMValueRef, count: usize) -> LLVMModuleRef;
    fn jitsan_copy_function(function: LLVMValueRef, shown: *const LLVMValueRef, count: usize) -> LLVMModuleRef;
    fn jitsan_detach_metadata(whole: LLVMModuleRef);
    fn jitsan_takes_function_address(module: LLVMModuleRef) -> bool;
}

/// What the namespace knows of a part, as a callee that might be inlined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Callee {
    Idle,
    HasRun,
    /// Another module's definition has won.
    Lost,
    Redefined,
}

/// An optimised version that is wanted.
pub struct Order {
    pub part: usize,
    pub site: usize,
    /// One for each part.
    pub callees: Vec<Callee>,
    /// The names that the module needs and has not found. A function that uses one could not be linked.
    pub missing: HashSet<String>,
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
    /// The inverse of `functions`.
    parts: HashMap<LLVMValueRef, usize>,
}

// SAFETY: the functions belong to the module, and go with it.
unsafe impl Send for Whole {}

impl Whole {
    /// `positions` says which of the module's functions are parts. It also gives the rest of the module.
    pub fn split(ir: Ir, positions: &[usize]) -> Result<(Self, Excerpt), String> {
        let whole = Self::new(ir, positions, Stage::Untouched);
        let module = whole.ir.module();
        globals::all(&module)
            .into_iter()
            .filter(|it| !whole.parts.contains_key(&it.raw()))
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
        let functions = Vec::from_iter(positions.iter().map(|&it| all[it]));
        Self {
            ir,
            parts: functions.iter().copied().zip(0..).collect(),
            functions,
            stages: vec![stage; positions.len()],
        }
    }

    fn detach_metadata(&self) {
        // SAFETY: the module is alive.
        unsafe { jitsan_detach_metadata(self.ir.module().as_mut_ptr()) };
    }

    fn global(&self, value: LLVMValueRef) -> Global<'_> {
        // SAFETY: each caller has the value from this module, from which none is ever deleted.
        unsafe { Global::new(value) }
    }

    fn function(&self, part: usize) -> Global<'_> {
        self.global(self.functions[part])
    }

    fn read(&self, function: Global<'_>) -> Result<(), String> {
        // SAFETY: the function is alive.
        if self.ir.has_unread_bodies && unsafe { LLVMGetFirstBasicBlock(function.raw()) }.is_null() {
            self.ir.read_body(function)?;
            // SAFETY: the function is alive.
            if !unsafe { LLVMGetSubprogram(function.raw()) }.is_null() {
                self.detach_metadata();
            }
        }
        Ok(())
    }

    /// A module whose first function is a copy of a part.
    fn copy(&self, part: usize, shown: &[LLVMValueRef]) -> Module<'_> {
        // SAFETY: the values are alive and have been read. The new module is ours, and their context outlives it.
        unsafe { Module::new(jitsan_copy_function(self.functions[part], shown.as_ptr(), shown.len())) }
    }

    /// A part as it is, by itself.
    pub fn plain(&self, part: usize) -> Result<Excerpt, String> {
        self.read(self.function(part))?;
        Excerpt::of(&self.copy(part, &[]))
    }

    /// The parts that a part calls by name, in the order of its instructions.
    pub fn callees(&self, part: usize) -> Result<Vec<usize>, String> {
        self.read(self.function(part))?;
        let (steps, mut seen) = (self.function(part).instructions().into_iter(), HashSet::new());
        // SAFETY: the instructions are alive, and only calls are asked for their callees.
        let called = unsafe {
            let calls = steps.filter(|&it| !LLVMIsACallInst(it).is_null() || !LLVMIsAInvokeInst(it).is_null());
            calls.map(|call| LLVMGetCalledValue(call))
        };
        Ok(called.filter_map(|callee| self.parts.get(&callee).copied()).filter(|&callee| seen.insert(callee)).collect())
    }

    /// Gives a part the form that all its versions are made from, and says whether it can have a baseline.
    fn prepare(&mut self, part: usize) -> Result<bool, String> {
        if self.stages[part] == Stage::Untouched {
            let function = self.function(part);
            self.read(function)?;
            if self.ir.has_unread_bodies && !ir::is_sound(function) {
                ir::verify(&self.copy(part, &[]))?;
            }
            // SAFETY: it has been verified, just now or with the whole module.
            self.stages[part] = Stage::Prepared { can_tier: unsafe { tiers::prepare(function) } };
        }
        Ok(self.stages[part] == Stage::Prepared { can_tier: true })
    }

    /// A part's baseline, if it can have one.
    pub fn baseline(&mut self, part: usize) -> Result<Option<(Excerpt, Shape)>, String> {
        if !self.prepare(part)? {
            return Ok(None);
        }
        let copy = self.copy(part, &[]);
        // SAFETY: its original has been accepted.
        let shape = unsafe { tiers::add_counters(globals::all(&copy)[0], part) };
        Ok(Some((Excerpt::of(&copy)?, shape)))
    }

    /// A part, or its continuation called `name`, with what its optimiser may look into. It also gives the parts there.
    ///
    /// # Safety
    ///
    /// The order's site must be one that the part's baseline has.
    pub unsafe fn optimisable(&mut self, order: &Order, name: &str) -> Result<(Excerpt, Vec<usize>), String> {
        self.read(self.function(order.part))?;
        let (shown, inlined) = self.worth_showing(order);
        let copy = self.copy(order.part, &shown);
        if order.site != ENTRY {
            // SAFETY: it has a baseline, and the caller vouches for the site.
            unsafe { tiers::make_continuation(globals::all(&copy)[0], order.site, name) };
        }
        Ok((Excerpt::of(&copy)?, inlined))
    }

    /// The functions and the constants that a part leads to, nearest first, and which of them are parts.
    fn worth_showing(&mut self, order: &Order) -> (Vec<LLVMValueRef>, Vec<usize>) {
        let uses = |found: References<'_>| Vec::from_iter(found.globals.into_iter().map(Global::raw));
        let mut waiting = VecDeque::from(uses(References::of(self.function(order.part))));
        let mut seen = HashSet::from([self.functions[order.part]]);
        let (mut shown, mut inlined, mut room) = (Vec::new(), Vec::new(), ALL_CALLEES);
        while let Some(value) = waiting.pop_front() {
            let part = self.parts.get(&value).copied();
            if seen.insert(value)
                && let Some(found) = self.look_into(value, part, order).filter(|found| found.size <= room)
            {
                room -= found.size;
                shown.push(value);
                inlined.extend(part);
                waiting.extend(uses(found));
            }
        }
        (shown, inlined)
    }

    /// What a function or a constant refers to, if it is small and a copy of it could be linked.
    fn look_into(&mut self, value: LLVMValueRef, part: Option<usize>, order: &Order) -> Option<References<'_>> {
        let global = self.global(value);
        if global.is_fixed_constant() && !global.is_thread_local() && global.size() <= LARGEST_CONSTANT {
            // One that names symbols may hold the distance between two, which only its own object can.
            return Some(References::of(self.global(value)))
                .filter(|found| found.globals.is_empty() && !found.has_label);
        }
        let limit = match part.map(|part| order.callees[part]) {
            _ if !global.can_be_inlined() => return None,
            Some(Callee::Redefined) => return None,
            // Its winner may be redefined without our knowing, which only C++'s inline functions put up with.
            Some(Callee::Lost) if !global.is_in_comdat() => return None,
            Some(Callee::Idle) => LARGEST_IDLE_CALLEE,
            Some(Callee::HasRun | Callee::Lost) | None => LARGEST_CALLEE,
        };
        // A damaged body is an error only once it is called.
        self.read(global).ok()?;
        part.map(|part| self.prepare(part)).transpose().ok()?;
        let found = References::of(self.global(value));
        let is_missing = |it: &Global<'_>| {
            order.missing.contains(&it.name())
                || (it.is_thread_local() && order.missing.contains(&tls::symbols(&it.name())[0]))
        };
        let can_be_linked = !found.has_assembly && !found.has_label && !found.globals.iter().any(is_missing);
        (can_be_linked && found.size <= limit).then_some(found)
    }
}
