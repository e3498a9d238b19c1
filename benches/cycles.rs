//! The work that only Rust can do. Each mode prints a figure, and then what the code returned.
//!
//! - `cycles mcjit|jitsan COUNT FILE`: nanoseconds to create, compile at O0, call and destroy, given an LLVM module
//! - `cycles cached COUNT FILE`: the same for an MLIR module, on a cache hit
//! - `cycles whole THREADS FILE`: nanoseconds to compile an LLVM module at O2, and call `main`
//! - `cycles live COUNT FILE`: resident bytes for each of that many copies of an LLVM module
//! - `cycles symbolize COUNT FILE`: nanoseconds to name an address in one of that many copies

#![expect(unsafe_code, reason = "calls JIT code")]

use std::error::Error;
use std::fs;
use std::time::{Duration, Instant};

use jitsan::jit::inkwell::OptimizationLevel;
use jitsan::jit::inkwell::context::Context;
use jitsan::jit::inkwell::module::Module;
use jitsan::jit::{Cache, Jit, OptLevel, Source};
use jitsan::mlir::{self, ExecutionEngine};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Main = unsafe extern "C" fn() -> i32;

fn read<'a>(file: &str, context: &'a Context) -> Result<Module<'a>> {
    Ok(Module::parse_bitcode_from_path(file, context).map_err(|it| it.to_string())?)
}

fn mcjit(module: Module<'_>) -> Result<i32> {
    let engine = module.create_jit_execution_engine(OptimizationLevel::None).map_err(|it| it.to_string())?;
    // SAFETY: each benchmark's `main` has this type.
    Ok(unsafe { engine.get_function::<Main>("main")?.call() })
}

fn jitsan(module: Module<'_>) -> Result<i32> {
    call(&Jit::builder().opt_level(OptLevel::O0).build()?.add_owned(module)?)
}

fn call(module: &jitsan::jit::Module) -> Result<i32> {
    // SAFETY: each benchmark's `main` has this type.
    Ok(unsafe { module.function::<Main>("main")?.call() })
}

fn cached(module: &mlir::Module, cache: &Cache) -> Result<i32> {
    let (engine, mut result) = (ExecutionEngine::with_options(module, Jit::builder().cache(cache.clone()))?, 0);
    // SAFETY: each benchmark's `main` takes nothing and returns an i32.
    unsafe { engine.invoke_packed("main", &mut [(&raw mut result).cast()])? };
    Ok(result)
}

fn timed(work: impl FnOnce() -> Result<i32>) -> Result<(Duration, i32)> {
    let start = Instant::now();
    work().map(|result| (start.elapsed(), result))
}

/// The mean time of all cycles but the first, and the result that they all agree on.
fn mean(count: u32, cycle: impl Fn() -> Result<(Duration, i32)>) -> Result<(u128, i32)> {
    let (_, result) = cycle()?;
    let mut total = Duration::ZERO;
    for _ in 0..count {
        let (taken, again) = cycle()?;
        if again != result {
            return Err(format!("one cycle computed {result}, and another {again}").into());
        }
        total += taken;
    }
    Ok(((total / count).as_nanos(), result))
}

/// Both sides use their module up, so they get a new one for each cycle, before the clock starts.
fn cycles(count: u32, file: &str, engine: fn(Module<'_>) -> Result<i32>) -> Result<(u128, i32)> {
    mean(count, || {
        let context = Context::create();
        let module = read(file, &context)?;
        timed(|| engine(module))
    })
}

fn resident_bytes() -> Result<u128> {
    let status = fs::read_to_string("/proc/self/statm")?;
    Ok(4096 * status.split(' ').nth(1).unwrap_or_default().parse::<u128>()?)
}

fn live(count: u32, file: &str) -> Result<(u128, i32)> {
    let (jit, context) = (Jit::builder().opt_level(OptLevel::O0).build()?, Context::create());
    let source = Source::from(&read(file, &context)?);
    let (result, before) = (call(&jit.add(source.clone())?)?, resident_bytes()?);
    let add = |_| jit.add(source.clone()).map_err(Into::into).and_then(|module| call(&module).map(|_| module));
    let modules = (0..count).map(add).collect::<Result<Vec<_>>>()?;
    Ok((resident_bytes()?.saturating_sub(before) / modules.len() as u128, result))
}

fn symbolize(count: u32, file: &str) -> Result<(u128, i32)> {
    const LOOKUPS: usize = 200_000;
    let jit = Jit::builder().opt_level(OptLevel::O0).cache(Cache::in_memory(1 << 20)).build()?;
    let source = Source::from(&read(file, &Context::create())?);
    let modules = (0..count).map(|_| jit.add(source.clone())).collect::<std::result::Result<Vec<_>, _>>()?;
    let addresses = modules.iter().map(|it| Ok(it.address("main")?.addr().get())).collect::<Result<Vec<_>>>()?;
    let named = || addresses.iter().cycle().take(LOOKUPS).filter_map(|&address| jitsan::symbolize(address)).count();
    let (taken, found) = mean(1, || timed(|| Ok(named() as i32)))?;
    Ok((taken / LOOKUPS as u128, found))
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [mode, count, file] = &words[..] else { return Err("run scripts/bench".into()) };
    let count = count.parse()?;
    let (figure, result) = match mode.as_str() {
        "mcjit" => cycles(count, file, mcjit)?,
        "jitsan" => cycles(count, file, jitsan)?,
        "cached" => {
            let (module, cache) = (mlir::Module::parse(file, fs::read(file)?)?, Cache::in_memory(1 << 20));
            mean(count, || timed(|| cached(&module, &cache)))?
        }
        "whole" => {
            let (jit, context) = (Jit::builder().threads(count as usize).build()?, Context::create());
            let module = read(file, &context)?;
            let (taken, result) = timed(|| call(&jit.add(&module)?))?;
            (taken.as_nanos(), result)
        }
        "symbolize" => symbolize(count, file)?,
        "live" => live(count, file)?,
        _ => return Err("run scripts/bench".into()),
    };
    println!("{figure} {result}");
    Ok(())
}
