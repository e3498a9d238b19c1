//! Compiles `countdown.toy` with cranelift-jit, runs it, and catches a panic that has passed through it.
//!
//! Its argument is where to count down from. It writes a jitdump if `JITDUMPDIR` is set.

mod glue;

use std::error::Error;
use std::{env, mem, panic};

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, Signature, SourceLoc};
use cranelift_codegen::isa::TargetFrontendConfig;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/countdown.toy");

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Countdown = extern "C-unwind" fn(u64, extern "C-unwind" fn()) -> u64;

extern "C-unwind" fn report() {
    panic!("the countdown has ended");
}

/// What a front end would make of the source.
fn translate(function: &mut Function, target: TargetFrontendConfig) {
    function.signature.params = vec![AbiParam::new(I64); 2];
    function.signature.returns = vec![AbiParam::new(I64)];
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(function, &mut context);
    let [entry, test, body, end] = [(); 4].map(|()| builder.create_block());
    builder.append_block_params_for_function_params(entry);
    let (from, callback) = (builder.block_params(entry)[0], builder.block_params(entry)[1]);
    let n = builder.append_block_param(test, I64);

    builder.switch_to_block(entry);
    builder.set_srcloc(SourceLoc::new(1));
    builder.ins().jump(test, &[from.into()]);

    builder.switch_to_block(test);
    builder.set_srcloc(SourceLoc::new(2));
    builder.ins().brif(n, body, &[], end, &[]);

    builder.switch_to_block(body);
    builder.set_srcloc(SourceLoc::new(3));
    let one = builder.ins().iconst(I64, 1);
    let less = builder.ins().isub(n, one);
    builder.ins().jump(test, &[less.into()]);

    builder.switch_to_block(end);
    builder.set_srcloc(SourceLoc::new(4));
    let takes_nothing = builder.import_signature(Signature::new(target.default_call_conv));
    builder.ins().call_indirect(takes_nothing, callback, &[]);
    builder.set_srcloc(SourceLoc::new(5));
    builder.ins().return_(&[n]);
    builder.seal_all_blocks();
    builder.finalize(target);
}

fn main() -> Result<()> {
    let from = env::args().nth(1).map_or(Ok(10), |word| word.parse())?;
    let mut module = JITModule::new(JITBuilder::new(default_libcall_names())?);
    let mut context = module.make_context();
    translate(&mut context.func, module.target_config());
    let id = module.declare_function("countdown", Linkage::Export, &context.func.signature)?;
    module.define_function(id, &mut context)?;
    module.finalize_definitions()?;
    let (start, code) = (module.get_finalized_function(id), context.compiled_code().ok_or("no code")?);

    let description = glue::describe("countdown", SOURCE, start as u64, code, module.isa())?;
    // SAFETY: Cranelift has made the rules for this code, and registers none itself.
    let registration = unsafe { description.jitdump(env::var_os("JITDUMPDIR").is_some()).register() }?;

    // SAFETY: that is the signature which `translate` has given it.
    let countdown = unsafe { mem::transmute::<*const u8, Countdown>(start) };
    if panic::catch_unwind(|| countdown(from, report)).is_err() {
        println!("caught a panic that came through JIT code");
    }
    drop(registration);
    // SAFETY: no call is under way, and none follows.
    unsafe { module.free_memory() };
    Ok(())
}
