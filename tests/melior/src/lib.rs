//! A melior backend that knows nothing of jitsan.

use melior::ir::Module;
use melior::{Context, ExecutionEngine, dialect, pass, utility};

#[unsafe(no_mangle)]
extern "C" fn host_probe(number: i32) -> i32 {
    std::hint::black_box(number + 1)
}

/// Runs tests back to back, each in a new engine. The command line names libraries, which must have `printI64`.
pub fn run_tests() {
    let libraries: Vec<String> = std::env::args().skip(1).collect();
    let libraries: Vec<&str> = libraries.iter().map(String::as_str).collect();
    let (registry, context) = (dialect::DialectRegistry::new(), Context::new());
    utility::register_all_dialects(&registry);
    context.append_dialect_registry(&registry);

    for test in 0..5 {
        let text = format!(
            "func.func private @probe(i32) -> i32
             func.func private @printI64(i64)
             func.func @test_{test}(%n: i32) -> i32 attributes {{ llvm.emit_c_interface }} {{
               %r = call @probe(%n) : (i32) -> i32
               %wide = arith.extsi %r : i32 to i64
               call @printI64(%wide) : (i64) -> ()
               return %r : i32
             }}"
        );
        let (mut module, passes) = (Module::parse(&context, &text).unwrap(), pass::PassManager::new(&context));
        passes.add_pass(pass::conversion::create_to_llvm());
        passes.run(&mut module).unwrap();

        let engine = ExecutionEngine::new(&module, 0, &libraries, false, false);
        let (name, mut argument, mut result) = (format!("test_{test}"), test, 0);
        // SAFETY: the types are those in the text.
        unsafe {
            engine.register_symbol("probe", host_probe as *mut ());
            engine.invoke_packed(&name, &mut [(&raw mut argument).cast(), (&raw mut result).cast()]).unwrap();
            assert!(engine.invoke_packed("absent", &mut []).is_err());
        }
        assert!(result == test + 1 && !engine.lookup(&name).is_null());
    }
}
