//! Names for the JIT layer's code, inside its own process.

use jitsan::jit::Jit;

use crate::support::*;
use crate::{clang, constant, example, forwarding, namespace_with};

#[test]
fn a_panic_hook_prints_inlined_frames_with_their_lines() {
    let hook = example("panic_hook");
    let frames = |arguments: &[&str]| {
        let run = check_with(&["--deny-warnings"], &command(&hook, arguments));
        run.assert_clean();
        let frames = run.stderr.lines().filter_map(|line| line.strip_prefix("  in JIT code: "));
        Vec::from_iter(frames.map(|frame| frame.replace(&subject("inlined.cpp"), "FILE")))
    };
    assert_eq!(frames(&[]), ["outer in outer.ll"]);
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        assert_eq!(
            frames(&[&clang("inlined.cpp", &["-S", "-emit-llvm", "-O1", version])]),
            ["toys::Caller::call() const at FILE:7", "toys::middle(void (*)()) at FILE:10", "outer at FILE:15"]
        );
    }
}

#[test]
fn each_function_is_named_with_its_module_and_a_lazy_ones_address_is_its_stub() {
    let (namespace, _registry) = namespace_with(Jit::builder());
    namespace.add(forwarding("eager", "f")).unwrap();
    namespace.add_lazy(constant(1)).unwrap();
    let name =
        |symbol| jitsan::symbolize(namespace.address(symbol).unwrap().addr().get()).unwrap().frames[0].to_string();
    assert_eq!(["eager", "f"].map(name), ["eager in eager.ll", "jitsan_stub in jitsan_stub"]);
}
