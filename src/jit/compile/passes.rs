//! LLVM's optimiser and code generator, in this process.

#![expect(unsafe_code, reason = "runs LLVM's passes, which may report fatal errors")]

use inkwell::module::{FlagBehavior, Module};
use inkwell::passes::PassBuilderOptions;
use serde::{Deserialize, Serialize};
use sys::LLVMLinkage;

use crate::jit::error::Error;
use crate::jit::llvm::{self, sys};
use crate::jit::source::globals;
use crate::jit::source::ir::{self, Ir};
use crate::jit::source::object::SIZE_LIMIT;
use crate::jit::stack;
use crate::jit::target::{Machine, OptLevel, Target};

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
}

/// The module has been through [`prepare_linkage`].
pub fn compile(ir: Ir, recipe: &Recipe) -> Result<Vec<u8>, Error> {
    on_machine(ir, recipe, |ir, machine| optimise(ir, machine, recipe).and_then(|()| emit(ir, machine)))
}

/// The module as text, as code generation would get it.
pub fn optimised_text(ir: Ir, recipe: &Recipe) -> Result<Vec<u8>, Error> {
    prepare_linkage(&ir.module(), recipe.is_replaceable);
    on_machine(ir, recipe, |ir, machine| {
        optimise(ir, machine, recipe)?;
        Ok(ir.module().print_to_string().to_bytes().to_vec())
    })
}

fn on_machine<T>(ir: Ir, recipe: &Recipe, work: impl FnOnce(&Ir, &Machine) -> Result<T, String>) -> Result<T, Error> {
    let (name, machine) = (ir.name.clone(), Machine::take(&recipe.target)?);
    let work = move || work(&ir, &machine).inspect(|_| machine.give_back());
    // SAFETY: the work owns the module and the machine, and starts no thread.
    unsafe { stack::guard(work) }.flatten().map_err(|message| Error::compile(&name, message))
}

/// Keeps the optimiser from assuming what holds in a static link and not here.
pub fn prepare_linkage(module: &Module<'_>, is_replaceable: bool) {
    for global in globals::all(module) {
        // The host may ask for a definition that nothing in the module uses.
        match global.linkage() {
            LLVMLinkage::LLVMLinkOnceAnyLinkage => global.set_linkage(LLVMLinkage::LLVMWeakAnyLinkage),
            LLVMLinkage::LLVMLinkOnceODRLinkage => global.set_linkage(LLVMLinkage::LLVMWeakODRLinkage),
            _ => {}
        }
        // Another module's definition may win. A hidden one keeps its visibility, which namespaces go by.
        if (global.is_weak() && !global.is_hidden()) || (is_replaceable && global.is_function() && !global.is_weak()) {
            global.make_preemptible();
        }
    }
    // With this flag, a preemptible function is neither inlined nor reasoned about.
    const INTERPOSITION: &str = "SemanticInterposition";
    if is_replaceable && module.get_flag(INTERPOSITION).is_none() {
        module.add_basic_value_flag(
            INTERPOSITION,
            FlagBehavior::Error,
            module.get_context().i32_type().const_int(1, false),
        );
    }
}

fn optimise(ir: &Ir, machine: &Machine, recipe: &Recipe) -> Result<(), String> {
    let (module, level) = (ir.module(), recipe.target.level);
    // Coroutines and matrices are the two things that code generation cannot do without IR passes.
    let uses = |start: &str| module.get_functions().any(|it| it.get_name().to_bytes().starts_with(start.as_bytes()));
    let run = |passes: &str| {
        let options = PassBuilderOptions::create();
        options.set_loop_slp_vectorization(matches!(level, OptLevel::O2 | OptLevel::O3));
        let (passes, machine) = (llvm::c_name(passes), machine.llvm.as_mut_ptr());
        // SAFETY: the module, the machine and the options are alive, and the error is ours.
        unsafe {
            let run = sys::transforms::pass_builder::LLVMRunPasses;
            llvm::take_error(run(module.as_mut_ptr(), passes.as_ptr(), machine, options.as_mut_ptr()))
        }
    };
    if uses("llvm.matrix.") {
        run("function(lower-matrix-intrinsics)")?;
    }
    let has_coroutines = uses("llvm.coro.");
    match recipe.passes.as_deref().map(str::trim) {
        Some("") => {}
        Some(passes) => run(passes).map_err(|why| format!("the pass pipeline `{passes}` is wrong: {why}"))?,
        None if level == OptLevel::O0 => {}
        None => return run(&format!("default<{level:?}>")).and_then(|()| ir.check()),
    }
    if has_coroutines {
        run("default<O0>")?;
    }
    ir.check()
}

fn emit(ir: &Ir, machine: &Machine) -> Result<Vec<u8>, String> {
    let module = ir.module();
    let globals = globals::all(&module);
    if globals.iter().map(|global| global.size()).fold(0, u64::saturating_add) >= SIZE_LIMIT {
        return Err("its globals need 2 GiB or more, which is the limit for one module".to_owned());
    }
    // What a module only declares may be anywhere in the address space, whatever its front end assumed.
    globals.into_iter().filter(|global| global.is_external()).for_each(globals::Global::make_preemptible);
    // SAFETY: the module and the machine are alive, and a buffer is ours.
    let object = unsafe {
        let buffer = llvm::jitsan_emit(machine.llvm.as_mut_ptr(), module.as_mut_ptr(), SIZE_LIMIT);
        (!buffer.is_null()).then(|| ir::take_buffer(buffer))
    };
    ir.check().and(object.ok_or_else(|| "this LLVM cannot write objects".to_owned()))
}
