//! One module in a context of its own: parsed, checked, optimised and compiled to an object.

#![expect(unsafe_code, reason = "calls into LLVM that inkwell lacks, or that may report fatal errors")]

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::sync::Once;
use std::{ptr, slice};

use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::values::BasicValueEnum;
use sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use sys::prelude::{LLVMContextRef, LLVMDiagnosticInfoRef, LLVMMemoryBufferRef, LLVMModuleRef};
use sys::target_machine::{LLVMCodeGenFileType, LLVMTargetMachineEmitToMemoryBuffer};
use sys::{LLVMDiagnosticSeverity, core};

use super::elf::SIZE_LIMIT;
use super::error::Error;
use super::llvm::{self, Fatal, sys};
use super::target::{self, Machine, OptLevel, Target};
use super::{isolation, nesting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Text,
    Bitcode,
    /// Bitcode that this process has just written, and that therefore cannot be damaged.
    OwnBitcode,
}

pub(super) fn verify(module: &Module<'_>) -> Result<(), String> {
    let mut message = ptr::null_mut();
    // SAFETY: the module is alive, and this action only reports.
    unsafe {
        let action = LLVMVerifierFailureAction::LLVMReturnStatusAction;
        let broken = LLVMVerifyModule(module.as_mut_ptr(), action, &raw mut message) != 0;
        let message = llvm::take_message(message);
        if broken { Err(message) } else { Ok(()) }
    }
}

/// The module must have passed [`verify`].
pub(super) fn bitcode(module: &Module<'_>) -> Vec<u8> {
    // SAFETY: the module is alive, and the buffer is ours.
    unsafe { take_buffer(sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer(module.as_mut_ptr())) }
}

unsafe fn take_buffer(buffer: LLVMMemoryBufferRef) -> Vec<u8> {
    // SAFETY: the caller gives us a live buffer to dispose of.
    unsafe {
        let bytes = slice::from_raw_parts(core::LLVMGetBufferStart(buffer).cast(), core::LLVMGetBufferSize(buffer));
        let bytes = bytes.to_vec();
        core::LLVMDisposeMemoryBuffer(buffer);
        bytes
    }
}

pub(super) struct Ir<'a> {
    name: &'a str,
    /// It owns the module. Both are leaked if LLVM reports a fatal error.
    context: Option<Context>,
    module: LLVMModuleRef,
    /// Without a handler, LLVM prints an error such as bad inline assembly and exits.
    errors: Box<RefCell<Vec<String>>>,
}

extern "C" fn on_diagnostic(info: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and the `errors` of the `Ir` that owns the context.
    unsafe {
        if core::LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            let message = llvm::take_message(core::LLVMGetDiagInfoDescription(info));
            (*errors.cast::<RefCell<Vec<String>>>()).borrow_mut().push(message);
        }
    }
}

impl<'a> Ir<'a> {
    pub fn parse(name: &'a str, format: Format, bytes: &[u8]) -> Result<Self, Error> {
        // Found out first: the child that reads bitcode must take no lock.
        target::layout()?;
        if format != Format::Bitcode {
            return Self::read(name, format, bytes);
        }
        Self::read(name, Format::Text, &disassemble(name, bytes)?).map_err(|error| match error {
            Error::Parse { message, .. } => Error::invalid(name, message),
            other => other,
        })
    }

    /// A context that has no module yet.
    fn empty(name: &'a str) -> Self {
        let (context, errors) = (Context::create(), Box::<RefCell<Vec<String>>>::default());
        // SAFETY: `errors` is dropped after the context.
        unsafe {
            let errors = (&raw const *errors).cast_mut().cast();
            core::LLVMContextSetDiagnosticHandler(context.raw(), Some(on_diagnostic), errors);
        }
        Self { name, context: Some(context), module: ptr::null_mut(), errors }
    }

    fn context(&self) -> LLVMContextRef {
        self.context.as_ref().map_or(ptr::null_mut(), Context::raw)
    }

    /// The module that `generate` makes in the context that it is given.
    ///
    /// # Safety
    ///
    /// That module must be ours to keep, and must pass the verifier.
    #[cfg(feature = "mlir22")]
    pub unsafe fn generate(
        name: &'a str,
        generate: impl FnOnce(LLVMContextRef) -> Result<LLVMModuleRef, Error>,
    ) -> Result<Self, Error> {
        let mut ir = Self::empty(name);
        ir.module = generate(ir.context())?;
        ir.retarget()?;
        Ok(ir)
    }

    fn read(name: &'a str, format: Format, bytes: &[u8]) -> Result<Self, Error> {
        if format == Format::Text {
            nesting::check(name, bytes, b";")?;
        }
        let mut ir = Self::empty(name);
        let (raw, c_name) = (ir.context(), llvm::c_name(name));
        let (mut module, mut message) = (ptr::null_mut(), ptr::null_mut());
        let (module_out, message_out) = (&raw mut module, &raw mut message);
        // SAFETY: the buffer is a copy, which the text parser consumes and the bitcode reader is done with when it
        // returns. The guarded calls own nothing.
        let parsed = unsafe {
            let buffer =
                core::LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr().cast(), bytes.len(), c_name.as_ptr());
            if format == Format::Text {
                #[allow(deprecated, reason = "its successor is not in LLVM 19")]
                llvm::guard(move || sys::ir_reader::LLVMParseIRInContext(raw, buffer, module_out, message_out))
            } else {
                let parsed = llvm::guard(move || sys::bit_reader::LLVMParseBitcodeInContext2(raw, buffer, module_out));
                core::LLVMDisposeMemoryBuffer(buffer);
                parsed
            }
        };
        ir.module = module;
        if ir.outcome(parsed).map_err(|message| Error::invalid(name, message))? != 0 {
            // SAFETY: the parser's message is ours.
            return Err(parse_error(name, &c_name.to_string_lossy(), &unsafe { llvm::take_message(message) }));
        }

        let stated = ir.module().get_triple().as_str().to_string_lossy().into_owned();
        if !suits_this_machine(&stated) {
            return Err(Error::invalid(name, format!("it was made for {stated}, and this JIT runs x86-64 Linux code")));
        }
        ir.retarget()?;
        verify(&ir.module()).map_err(|message| Error::invalid(name, message))?;
        Ok(ir)
    }

    fn retarget(&self) -> Result<(), Error> {
        let (triple, layout) = (llvm::c_name(target::TRIPLE), target::layout()?);
        // SAFETY: the module is alive, and copies both strings.
        unsafe {
            core::LLVMSetTarget(self.module, triple.as_ptr());
            core::LLVMSetDataLayout(self.module, layout.as_ptr());
        }
        Ok(())
    }

    pub fn module(&self) -> impl std::ops::Deref<Target = Module<'_>> {
        // SAFETY: the module lives as long as the context, which frees it.
        ManuallyDrop::new(unsafe { Module::new(self.module) })
    }

    /// Adds the errors that went to the diagnostic handler to a guarded call's own.
    fn outcome<R>(&mut self, result: Result<R, Fatal>) -> Result<R, String> {
        let mut errors = self.errors.take();
        match result {
            Ok(value) if errors.is_empty() => return Ok(value),
            Ok(_) => {}
            Err(Fatal(message)) => {
                mem::forget(self.context.take());
                errors.push(message);
            }
        }
        Err(errors.join("\n"))
    }

    pub fn compile(mut self, target: &Target) -> Result<Vec<u8>, Error> {
        // It is leaked along with the context if LLVM reports a fatal error.
        let machine = ManuallyDrop::new(Machine::take(target)?);
        let object = self.optimise(&machine, target.level).and_then(|()| self.emit(&machine));
        match self.context {
            Some(_) if object.is_ok() => ManuallyDrop::into_inner(machine).give_back(),
            Some(_) => drop(ManuallyDrop::into_inner(machine)),
            None => {}
        }
        object.map_err(|message| Error::compile(self.name, message))
    }

    fn optimise(&mut self, machine: &Machine, level: OptLevel) -> Result<(), String> {
        // Coroutines and matrices are the two things that code generation cannot do without IR passes.
        let uses = |start: &str| {
            self.module().get_functions().any(|it| it.get_name().to_bytes().starts_with(start.as_bytes()))
        };
        let matrices = if uses("llvm.matrix.") { "function(lower-matrix-intrinsics)," } else { "" };
        if level == OptLevel::O0 && matrices.is_empty() && !uses("llvm.coro.") {
            return Ok(());
        }
        let passes = llvm::c_name(&format!("{matrices}default<{level:?}>"));
        let passes = passes.as_c_str();
        let (module, machine) = (self.module, machine.llvm.as_mut_ptr());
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
        self.outcome(result)?
    }

    fn emit(&mut self, machine: &Machine) -> Result<Vec<u8>, String> {
        // LLVM would run out of memory writing them out.
        let data = machine.llvm.get_target_data();
        let size = |value: BasicValueEnum<'_>| data.get_abi_size(&value.get_type());
        let sizes = self
            .module()
            .get_globals()
            .filter_map(|global| global.get_initializer().map(size))
            .fold(0, u64::saturating_add);
        if sizes >= SIZE_LIMIT {
            return Err("its globals need 2 GiB or more, which is the limit for one module".to_owned());
        }

        let (module, machine) = (self.module, machine.llvm.as_mut_ptr());
        let (mut message, mut buffer) = (ptr::null_mut(), ptr::null_mut());
        let (message_out, buffer_out) = (&raw mut message, &raw mut buffer);
        // SAFETY: all three are alive, and the guarded call owns nothing. It gives us a buffer or a message.
        let result = unsafe {
            llvm::jitsan_forget_dso_local(module);
            llvm::guard(move || {
                let kind = LLVMCodeGenFileType::LLVMObjectFile;
                LLVMTargetMachineEmitToMemoryBuffer(machine, module, kind, message_out, buffer_out)
            })
            .map(|failed| if failed == 0 { Ok(take_buffer(buffer)) } else { Err(llvm::take_message(message)) })
        };
        self.outcome(result)?
    }
}

/// Turns bitcode into text in a child process, so that only the text parser, which checks everything, runs in ours.
fn disassemble(name: &str, bytes: &[u8]) -> Result<Vec<u8>, Error> {
    const TEXT: u8 = b'+';
    const COMPLAINT: u8 = b'-';

    // A child forked while another thread was setting LLVM's statics up would wait for them for ever.
    static WARM: Once = Once::new();
    WARM.call_once(|| drop(Ir::read(name, Format::OwnBitcode, &bitcode(&Context::create().create_module("")))));

    let answer = isolation::in_child(bytes.len(), || match Ir::read(name, Format::Bitcode, bytes) {
        Ok(ir) => [ir.module().print_to_string().to_bytes(), &[TEXT]].concat(),
        Err(Error::Invalid { message, .. }) => [message.as_bytes(), &[COMPLAINT]].concat(),
        Err(other) => [other.to_string().as_bytes(), &[COMPLAINT]].concat(),
    });
    let answer = answer.map_err(|why| Error::compile(name, format!("cannot fork to read the bitcode: {why}")))?;
    let mut answer = answer.unwrap_or_default();
    match answer.pop() {
        Some(TEXT) => Ok(answer),
        Some(COMPLAINT) => Err(Error::invalid(name, String::from_utf8_lossy(&answer))),
        _ => Err(Error::invalid(name, "the bitcode is damaged, and crashes or hangs LLVM's reader")),
    }
}

/// Takes apart LLVM's `FILE:LINE:COLUMN: error: MESSAGE`.
fn parse_error(name: &str, printed_as: &str, text: &str) -> Error {
    let located = || {
        let mut parts = text.strip_prefix(printed_as)?.strip_prefix(':')?.splitn(3, ':');
        let (line, column) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let message = parts.next()?.trim_start().trim_start_matches("error: ").to_owned();
        Some(Error::Parse { file: name.to_owned(), line, column, message })
    };
    located().unwrap_or_else(|| Error::invalid(name, text))
}

/// Other systems have other sizes and calling conventions. A triple may also leave the system open.
fn suits_this_machine(triple: &str) -> bool {
    let mut parts = triple.split('-');
    let is_ours = |part: &str| matches!(part, "unknown" | "none" | "pc" | "elf");
    triple.is_empty()
        || (parts.next() == Some("x86_64")
            && !triple.ends_with("x32")
            && (triple.contains("-linux") || parts.all(is_ours)))
}
