//! Optimises a module, and compiles it to an object.

pub mod cache;

use std::mem::ManuallyDrop;
use std::ptr;

use inkwell::values::BasicValueEnum;
use sys::target_machine::{LLVMCodeGenFileType, LLVMTargetMachineEmitToMemoryBuffer};

use super::error::Error;
use super::llvm::{self, sys};
use super::source::ir::{self, Ir};
use super::source::object::SIZE_LIMIT;
use super::target::{Machine, OptLevel, Target};

pub(super) fn compile(mut ir: Ir<'_>, target: &Target) -> Result<Vec<u8>, Error> {
    // It is leaked along with the context if LLVM reports a fatal error.
    let machine = ManuallyDrop::new(Machine::take(target)?);
    let object = optimise(&mut ir, &machine, target.level).and_then(|()| emit(&mut ir, &machine));
    if object.is_ok() {
        ManuallyDrop::into_inner(machine).give_back();
    } else if !ir.is_abandoned() {
        drop(ManuallyDrop::into_inner(machine));
    }
    object.map_err(|message| Error::compile(ir.name, message))
}

#[expect(unsafe_code, reason = "runs LLVM's passes, which may report fatal errors")]
fn optimise(ir: &mut Ir<'_>, machine: &Machine, level: OptLevel) -> Result<(), String> {
    // Coroutines and matrices are the two things that code generation cannot do without IR passes.
    let uses =
        |start: &str| ir.module().get_functions().any(|it| it.get_name().to_bytes().starts_with(start.as_bytes()));
    let matrices = if uses("llvm.matrix.") { "function(lower-matrix-intrinsics)," } else { "" };
    if level == OptLevel::O0 && matrices.is_empty() && !uses("llvm.coro.") {
        return Ok(());
    }
    let passes = llvm::c_name(&format!("{matrices}default<{level:?}>"));
    let passes = passes.as_c_str();
    let (module, machine) = (ir.module().as_mut_ptr(), machine.llvm.as_mut_ptr());
    let slp = matches!(level, OptLevel::O2 | OptLevel::O3);
    #[cfg(feature = "llvm22")]
    let options = inkwell::passes::PassBuilderOptions::create();
    #[cfg(feature = "llvm22")]
    let (run, tuning) = {
        options.set_loop_slp_vectorization(slp);
        (sys::transforms::pass_builder::LLVMRunPasses, options.as_mut_ptr())
    };
    #[cfg(feature = "llvm19")]
    let (run, tuning) = (llvm::jitsan_run_passes, slp);
    // SAFETY: the module, the machine and the options are alive, and the guarded call owns nothing.
    let result = unsafe {
        llvm::guard(move || run(module, passes.as_ptr(), machine, tuning)).map(|error| llvm::take_error(error))
    };
    ir.outcome(result)?
}

#[expect(unsafe_code, reason = "runs LLVM's code generator, which may report fatal errors")]
fn emit(ir: &mut Ir<'_>, machine: &Machine) -> Result<Vec<u8>, String> {
    // LLVM would run out of memory writing them out.
    let data = machine.llvm.get_target_data();
    let size = |value: BasicValueEnum<'_>| data.get_abi_size(&value.get_type());
    let sizes =
        ir.module().get_globals().filter_map(|global| global.get_initializer().map(size)).fold(0, u64::saturating_add);
    if sizes >= SIZE_LIMIT {
        return Err("its globals need 2 GiB or more, which is the limit for one module".to_owned());
    }

    let (module, machine) = (ir.module().as_mut_ptr(), machine.llvm.as_mut_ptr());
    let (mut message, mut buffer) = (ptr::null_mut(), ptr::null_mut());
    let (message_out, buffer_out) = (&raw mut message, &raw mut buffer);
    // SAFETY: all three are alive, and the guarded call owns nothing. It gives us a buffer or a message.
    let result = unsafe {
        llvm::jitsan_forget_dso_local(module);
        llvm::guard(move || {
            let kind = LLVMCodeGenFileType::LLVMObjectFile;
            LLVMTargetMachineEmitToMemoryBuffer(machine, module, kind, message_out, buffer_out)
        })
        .map(|failed| if failed == 0 { Ok(ir::take_buffer(buffer)) } else { Err(llvm::take_message(message)) })
    };
    ir.outcome(result)?
}
