//! LLVM's optimiser and code generator, in this process.

#![expect(unsafe_code, reason = "runs LLVM's passes, which may report fatal errors")]

use inkwell::passes::PassBuilderOptions;
use serde::{Deserialize, Serialize};

use super::{frames, linkage};
use crate::jit::error::Error;
use crate::jit::llvm::{self, sys};
use crate::jit::source::globals::{self, Global};
use crate::jit::source::ir::{self, Ir};
use crate::jit::source::object::SIZE_LIMIT;
use crate::jit::target::{Machine, OptLevel, Target};
use crate::jit::{exit, stack};

/// Everything besides the IR that decides what object comes out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub target: Target,
    /// In place of the level's own pipeline.
    pub passes: Option<String>,
    /// Whether the module's functions can be replaced, also for the module's own calls.
    pub is_replaceable: bool,
    /// How many threads may share a large module.
    pub threads: usize,
    pub frame_pointers: bool,
    /// Whether to leave room behind each function, where perf maps its frame rules.
    pub spreads_functions: bool,
    /// Whether the program can do without the object, so that `exit` need not wait for it.
    pub is_optional: bool,
}

impl Recipe {
    /// The cheapest recipe, unless this is no dearer, or has passes of the user's that the module may depend on.
    pub fn baseline(&self) -> Option<Self> {
        let target = Target { level: OptLevel::O0, codegen: OptLevel::O0, ..self.target.clone() };
        let has_passes = self.passes.as_deref().is_some_and(|passes| !passes.trim().is_empty());
        (target != self.target && !has_passes).then(|| Self { target, ..self.clone() })
    }
}

/// The module has been through [`linkage::prepare`].
pub fn compile(ir: Ir, recipe: &Recipe) -> Result<Vec<u8>, Error> {
    if recipe.is_optional {
        // SAFETY: the module is alive, and this is the only caller.
        unsafe { llvm::jitsan_abandon_when(ir.module().as_mut_ptr(), exit::has_begun) };
    }
    on_machine(ir, recipe, |ir, machine| optimise(&ir, machine, recipe).and_then(|()| emit(&ir, machine, recipe)))
}

/// The module as text, as code generation would get it.
pub fn optimised_text(ir: Ir, recipe: &Recipe) -> Result<Vec<u8>, Error> {
    linkage::prepare(&ir.module(), recipe.is_replaceable);
    on_machine(ir, recipe, |ir, machine| {
        optimise(&ir, machine, recipe)?;
        Ok(ir.module().print_to_string().to_bytes().to_vec())
    })
}

/// Inlines what must always be, before a lazy module is split.
pub fn inline_always(ir: Ir, recipe: &Recipe) -> Result<Ir, Error> {
    if !globals::all(&ir.module()).iter().any(|global| global.is_always_inlined()) {
        return Ok(ir);
    }
    linkage::keep_unused(&ir.module());
    on_machine(ir, recipe, |mut ir, machine| {
        ir.read_all_bodies()?;
        run_passes(&ir, machine, OptLevel::O0, "always-inline").map(|()| ir)
    })
}

fn on_machine<T>(ir: Ir, recipe: &Recipe, work: impl FnOnce(Ir, &Machine) -> Result<T, String>) -> Result<T, Error> {
    let (name, machine) = (ir.name.clone(), Machine::take(&recipe.target)?);
    let work = move || work(ir, &machine).inspect(|_| machine.give_back());
    // SAFETY: the work owns the module and the machine, and starts no thread.
    unsafe { stack::guard(&name, work) }.flatten().map_err(|message| Error::compile(&name, message))
}

fn run_passes(ir: &Ir, machine: &Machine, level: OptLevel, passes: &str) -> Result<(), String> {
    let (options, passes) = (PassBuilderOptions::create(), llvm::c_name(passes));
    options.set_loop_slp_vectorization(matches!(level, OptLevel::O2 | OptLevel::O3));
    // SAFETY: the module, the machine and the options are alive, and the error is ours.
    unsafe {
        let run = sys::transforms::pass_builder::LLVMRunPasses;
        llvm::take_error(run(
            ir.module().as_mut_ptr(),
            passes.as_ptr(),
            machine.llvm.as_mut_ptr(),
            options.as_mut_ptr(),
        ))
    }
}

fn optimise(ir: &Ir, machine: &Machine, recipe: &Recipe) -> Result<(), String> {
    let (module, level) = (ir.module(), recipe.target.level);
    // Coroutines and matrices are things that code generation cannot do without IR passes.
    let uses = |start: &str| module.get_functions().any(|it| it.get_name().to_bytes().starts_with(start.as_bytes()));
    let run = |passes: &str| run_passes(ir, machine, level, passes);
    if uses("llvm.matrix.") {
        run("function(lower-matrix-intrinsics)")?;
    }
    let has_coroutines = uses("llvm.coro.");
    // Nothing need define an `available_externally` function that is always inlined.
    let must_inline = |it: &Global<'_>| it.is_always_inlined() && (recipe.passes.is_none() || it.is_external());
    match recipe.passes.as_deref().map(str::trim) {
        Some("") => {}
        Some(passes) => run(passes).map_err(|why| format!("the pass pipeline `{passes}` is wrong: {why}"))?,
        None if level == OptLevel::O0 => {}
        None => return run(&format!("default<{level:?}>")).and_then(|()| ir.check()),
    }
    if has_coroutines {
        run("default<O0>")?;
    } else if globals::all(&module).iter().any(must_inline) {
        run("always-inline")?;
    }
    ir.check()
}

fn emit(ir: &Ir, machine: &Machine, recipe: &Recipe) -> Result<Vec<u8>, String> {
    let module = ir.module();
    let globals = globals::all(&module);
    if globals.iter().map(|global| global.size()).fold(0, u64::saturating_add) >= SIZE_LIMIT {
        return Err("its globals need 2 GiB or more, which is the limit for one module".to_owned());
    }
    // What a module only declares may be anywhere in the address space, whatever its front end assumed.
    globals.iter().copied().filter(|global| global.is_external()).for_each(Global::make_preemptible);
    // So may the definition that wins over a weak one.
    globals.into_iter().filter(|global| global.is_weak() && global.is_hidden()).for_each(Global::reach_indirectly);
    frames::require_rules(&module, recipe.frame_pointers);
    frames::name_private_functions(&module);
    if recipe.spreads_functions {
        frames::spread_functions(&module);
    }
    // SAFETY: the module and the machine are alive, and a buffer is ours.
    let object = unsafe {
        let buffer = llvm::jitsan_emit(machine.llvm.as_mut_ptr(), module.as_mut_ptr(), SIZE_LIMIT);
        (!buffer.is_null()).then(|| ir::take_buffer(buffer))
    };
    ir.check().and(object.ok_or_else(|| "this LLVM cannot write objects".to_owned()))
}
