//! The cycles that only Rust can run. `scripts/bench` calls this as `cycles mcjit|jitsan|cached COUNT [FILE]`.
//!
//! It prints the nanoseconds for one cycle of create, compile, call and destroy, and then what the function returned.

#![expect(unsafe_code, reason = "calls JIT code")]

use std::error::Error;
use std::time::Instant;

use jitsan::jit::inkwell::OptimizationLevel;
use jitsan::jit::inkwell::context::Context;
use jitsan::jit::{Cache, Jit, OptLevel, inkwell};
use jitsan::mlir::{ExecutionEngine, Module};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Add = unsafe extern "C" fn(i32, i32) -> i32;

/// MCJIT keeps the module that it is given, so both build a new one for each cycle.
fn adder(context: &Context) -> Result<inkwell::module::Module<'_>> {
    let (module, builder, int) = (context.create_module("add"), context.create_builder(), context.i32_type());
    let function = module.add_function("add", int.fn_type(&[int.into(); 2], false), None);
    builder.position_at_end(context.append_basic_block(function, "entry"));
    let terms = function.get_params();
    builder.build_return(Some(&builder.build_int_add(
        terms[0].into_int_value(),
        terms[1].into_int_value(),
        "sum",
    )?))?;
    Ok(module)
}

fn mcjit() -> Result<i32> {
    let context = Context::create();
    let engine = adder(&context)?.create_jit_execution_engine(OptimizationLevel::None).map_err(|it| it.to_string())?;
    // SAFETY: that is the function's type.
    Ok(unsafe { engine.get_function::<Add>("add")?.call(2, 3) })
}

fn jitsan() -> Result<i32> {
    let context = Context::create();
    let module = Jit::builder().opt_level(OptLevel::O0).build()?.add(&adder(&context)?)?;
    // SAFETY: that is the function's type.
    Ok(unsafe { module.function::<Add>("add")?.call(2, 3) })
}

fn cached(module: &Module, cache: &Cache) -> Result<i32> {
    let (engine, mut result) = (ExecutionEngine::with_options(module, Jit::builder().cache(cache.clone()))?, 0);
    // SAFETY: each benchmark's `main` takes nothing and returns an i32.
    unsafe { engine.invoke_packed("main", &mut [(&raw mut result).cast()])? };
    Ok(result)
}

fn time(count: &str, cycle: impl Fn() -> Result<i32>) -> Result<()> {
    let (count, result, start) = (count.parse::<u32>()?, cycle()?, Instant::now());
    (0..count).try_for_each(|_| cycle().map(drop))?;
    println!("{} {result}", (start.elapsed() / count).as_nanos());
    Ok(())
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["mcjit", count] => time(count, mcjit),
        ["jitsan", count] => time(count, jitsan),
        ["cached", count, file] => {
            let (module, cache) = (Module::parse(file, std::fs::read(file)?)?, Cache::in_memory(1 << 20));
            time(count, || cached(&module, &cache))
        }
        _ => Err("run scripts/bench".into()),
    }
}
