//! Runs "unit tests" back to back, each in a new JIT: the tests of `tests/subjects/llvm/missing_free.cpp`, on jitsan.

use jitsan::jit::{Jit, Source};

#[expect(unsafe_code, reason = "calls JIT code")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let tests: i32 = std::env::args().nth(1).map_or(Ok(100), |count| count.parse())?;
    for test in 0..tests {
        let name = format!("test_{test}");
        let source = Source::ir(&name, format!("define i32 @{name}() uwtable {{ ret i32 {test} }}"));
        let function = Jit::new()?.add(source)?.function::<unsafe extern "C" fn() -> i32>(&name)?;
        // SAFETY: that is the function's type, and it only returns a number.
        assert_eq!(unsafe { function.call() }, test);
    }
    println!("{tests} tests passed");
    Ok(())
}
