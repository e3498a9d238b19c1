//! Loads each file in turn, calls the function named after it, and unloads it: `reload a.ll a_fn b.ll b_fn`.
//!
//! Under a debugger, a breakpoint in each function fires, although they all land on the same address.

use jitsan::jit::{Jit, OptLevel, Source};

#[expect(unsafe_code, reason = "calls JIT code")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let jit = Jit::builder().opt_level(OptLevel::O0).build()?;
    for [file, name] in std::env::args().skip(1).collect::<Vec<_>>().as_chunks().0 {
        let module = jit.add(Source::detect(file, std::fs::read(file)?))?;
        // SAFETY: the user names functions that take nothing.
        unsafe { module.function::<unsafe extern "C" fn()>(name)?.call() };
        println!("{name} was at {:?}", module.address(name)?);
    }
    Ok(())
}
