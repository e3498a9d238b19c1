//! A panic hook that prints the JIT frames of the stack, for which `std::backtrace` has no names.

#![expect(unsafe_code, reason = "calls JIT code")]

use std::error::Error;
use std::{env, fs, panic};

use jitsan::jit::{Jit, Source};

/// A panic in `fail` passes through `outer`, unless the example is given a module of its own with that function.
const TEXT: &str = "define i32 @outer(ptr %fail) { call void %fail()  ret i32 0 }";

fn print_jit_frames() {
    backtrace::trace(|frame| {
        // A return address lies just past its call.
        let symbol = jitsan::symbolize(frame.ip().addr().wrapping_sub(1));
        for frame in symbol.iter().flat_map(|symbol| &symbol.frames) {
            eprintln!("  in JIT code: {frame}");
        }
        true
    });
}

extern "C-unwind" fn fail() {
    panic!("the host has failed");
}

fn main() -> Result<(), Box<dyn Error>> {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        usual(panic);
        print_jit_frames();
    }));

    let text = env::args().nth(1).map_or(Ok(TEXT.to_owned()), fs::read_to_string)?;
    let module = Jit::new()?.add(Source::ir("outer.ll", text))?;
    let outer = module.function::<unsafe extern "C-unwind" fn(extern "C-unwind" fn()) -> i32>("outer")?;
    // SAFETY: that is the function's type, and it only calls its argument.
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| unsafe { outer.call(fail) }));
    outcome.err().map(drop).ok_or("there was no panic".into())
}
