//! Real melior, which links LLVM statically.

use crate::library;
use crate::support::*;

#[test]
fn one_use_line_switches_a_melior_program() {
    let (prefix, target) = (llvm_config(LLVM, &["--prefix"]), format!("{SCRATCH}/melior"));
    let mut build = command(env!("CARGO"), &["build", "--locked", "--target-dir", &target]);
    // This lints the program as it builds it, so melior is compiled once.
    build
        .current_dir(format!("{ROOT}/tests/melior/{}", if LLVM == 23 { "mlir23" } else { "" }))
        .env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver");
    stdout(build.envs(["MLIR_SYS", "TABLEGEN"].map(|name| (format!("{name}_{LLVM}0_PREFIX"), &prefix))));

    // MLIR's engine reads a path up to a NUL, whatever its length, so it gets the library by preloading.
    let utilities = library("mlir_c_runner_utils");
    let mut stock = command(format!("{target}/debug/stock"), &[]);
    let stock = check_with(&[], stock.env("LD_PRELOAD", &utilities).env("JITDUMPDIR", &target));
    assert_eq!((stock.stdout.as_str(), stock.counts()), ("12345", (15, 15)), "{}", stock.stderr);

    for name in ["jitsan_first", "jitsan_last"] {
        let program = command(format!("{target}/debug/{name}"), &[&utilities]);
        let needed = stdout(command("readelf", &["-d"]).arg(program.get_program()));
        assert!(!needed.contains("libLLVM") && !needed.contains("libMLIR"), "{needed}");

        let run = check_with(&[], &program);
        run.assert_clean();
        assert_eq!((run.stdout.as_str(), run.counts()), ("12345", (5, 5)));

        let printed =
            gdb("break host_probe\ncommands\nbacktrace 2\ncontinue\nend\nbreak test_3\nrun\ncontinue", &program);
        assert!((0..5).all(|test| printed.contains(&format!(" in test_{test} ()"))), "{printed}");
        assert!(printed.contains("Breakpoint 2, ") && printed.contains("exited normally"), "{printed}");
    }
}
