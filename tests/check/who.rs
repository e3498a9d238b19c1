//! Which test, and which process, each event belongs to.

use serde_json::{Value, json};

use crate::support::*;

fn tests_of(finding: &Value) -> Value {
    finding["events"].as_array().unwrap().iter().map(|event| event["test"].clone()).collect()
}

#[test]
fn googletest_with_the_parameters_instance_even_when_stripped() {
    let folder = tempfile::tempdir().unwrap();
    let (suite, without_lines) = (gtest_on_llvm(), format!("{}/suite", folder.path().display()));
    stdout(&mut command("strip", &["--strip-debug", &suite, "-o", &without_lines]));
    for program in [suite, without_lines] {
        let run = check_with(&[], command(&program, &["--gtest_filter=All/*"]).env("LEAKY_KERNEL", "7"));
        let finding = &run.findings()[0];
        assert_eq!(finding["guilty_tests"], json!(["All/Kernels.Run/7"]), "{}", run.stderr);
        assert_eq!(finding["events"][0]["command"], json!([program, "--gtest_filter=All/*"]));
        let overlap = tests_of(run.finding("code-overlap"));
        assert_eq!(overlap.as_array().unwrap().last().unwrap(), "All/Kernels.Run/8", "{}", run.stderr);
        assert!(run.stderr.contains("in test All/Kernels.Run/7"), "{}", run.stderr);
    }
}

#[test]
fn libtest_with_names_longer_than_a_threads() {
    let optimised = build("rustc", "libtest_suite.rs", &["--test", "--edition=2024", "-O"]);
    for program in [libtest_suite(), optimised] {
        let run = check_with(&[], command(program, &["--test-threads=1"]).env("FAULT", "stale"));
        let tests = tests_of(run.root_cause("stale-entry"));
        assert_eq!([&tests[0], &tests[1]], ["with_a_long_name::polluter", "with_a_long_name::victim_été"]);
    }
}

#[test]
fn pytest_in_its_own_process_in_a_worker_and_in_a_child() {
    let folder = tempfile::tempdir().unwrap();
    let tests = format!(
        "import ctypes, subprocess, pytest\n\
         class TestJit:\n \
            @pytest.mark.parametrize('scenario', ['overlap fixed', 'overlap'])\n \
            def test_child(self, scenario): subprocess.run([{:?}, *scenario.split()])\n\
         def test_here():\n \
            words = (ctypes.c_char_p * 3)(b'', b'announced_twice')\n \
            ctypes.CDLL({:?}).main(2, words)\n",
        build_c("faults.c", &[]),
        build_c("faults.c", &["-shared", "-fPIC"]),
    );
    write_files(&folder, &[("a b/test_it.py", &tests)]);
    for workers in ["-n0", "-n1"] {
        let run = check_with(&[], command(python_tool("pytest"), &[workers]).current_dir(&folder));
        assert_eq!(tests_of(run.finding("code-overlap"))[0], "a b/test_it.py::TestJit::test_child[overlap]");
        assert_eq!(run.finding("duplicate-register")["guilty_tests"], json!(["a b/test_it.py::test_here"]));
    }
}

#[test]
fn ctest_and_lit_with_tests_side_by_side() {
    let (folder, faults) = (tempfile::tempdir().unwrap(), build_c("faults.c", &[]));
    let add_test = |(name, twin): (&str, &str)| format!("add_test([=[{name}]=] \"{faults}\" overlap {twin})\n");
    let ctest = String::from_iter([("a", "fixed"), ("the guilty one", ""), ("z", "fixed")].map(add_test));
    let lit = "import lit.formats\nconfig.name = 'suite'\nconfig.suffixes = ['.test']\n\
               config.test_format = lit.formats.ShTest()\n";
    let (sound, faulty) = (format!("RUN: '{faults}' overlap fixed"), format!("RUN: '{faults}' overlap"));
    let files = [("CTestTestfile.cmake", &*ctest), ("lit.cfg", lit), ("a.test", &sound), ("sub/guilty.test", &faulty)];
    write_files(&folder, &files);

    for (mut harness, guilty, processes) in [
        (command("ctest", &["-j3"]), "the guilty one", 3),
        (command(python_tool("lit"), &["-j2", "."]), "suite :: sub/guilty.test", 2),
    ] {
        let run = check_with(&[], harness.current_dir(&folder));
        let finding = run.root_cause("code-overlap");
        assert_eq!((run.counts().0, &run.json["exit_code"]), (7 * processes, &0.into()), "{}", run.stdout);
        assert_eq!((tests_of(finding), &finding["guilty_tests"]), (json!([guilty, guilty]), &json!([guilty])));
        assert_eq!(finding["events"][0]["command"], json!([faults, "overlap"]));
        assert!(run.stderr.contains(guilty), "{}", run.stderr);
    }
}

#[test]
fn a_finding_lists_its_first_twenty_processes() {
    let script = format!("for n in $(seq 23); do '{0}' overlap; '{0}' overlap fixed; done", build_c("faults.c", &[]));
    let run = check("sh", &["-c", &script]);
    let (finding, processes) = (run.root_cause("code-overlap"), run.findings()[0]["processes"].as_array().unwrap());
    assert_eq!((&finding["process_count"], processes.len()), (&23.into(), 20));
    assert!(processes.iter().all(|it| it["command"].as_array().unwrap().last().unwrap() == "overlap"));
    assert!(run.stderr.contains("23 processes") && run.stderr.contains("3 more"), "{}", run.stderr);
}
