//! pytest, and the comparison with detect-test-pollution.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;
use crate::{order, stress, with};

const VICTIM: &str = "my tests/test_suite.py::test_victim";
const ODD: &str = r#"my tests/test_suite.py::TestÜbung::test_odd[a b 'c" [d] <&> \xe9\u65e5\u672c]"#;

fn project() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("my tests")).unwrap();
    fs::write(folder.path().join("pytest.ini"), "").unwrap();
    fs::copy(subject("pytest_suite.py"), folder.path().join("my tests/test_suite.py")).unwrap();
    folder
}

fn in_project(folder: &Path, tool: &str, arguments: &[&str], polluter: &str) -> Command {
    let mut tests = with(command(python_tool(tool), arguments), &[("POLLUTER", polluter)]);
    tests.current_dir(folder);
    tests
}

#[test]
fn one_polluter_among_forty_tests_with_its_odd_name_intact() {
    let folder = project();
    let tests = in_project(folder.path(), "python", &["-m", "pytest", "-x", "my tests", "-n", "2"], "odd");
    let run = stress("--rounds 2 --junit out.xml", &tests);
    run.assert_pinned(&[ODD, VICTIM], &tests);
    assert!(!run.stderr.contains('\x1b'));

    let script = "import xml.etree.ElementTree as E
cases = list(E.parse('out.xml').iter('testcase'))
print(len(cases), [case.get('name') for case in cases if 'odd' in case.get('name')][0])
print(*[case.get('name') + ': ' + failure.get('message') for case in cases for failure in case.iter('failure')])";
    let printed = stdout(command("python3", &["-c", script]).current_dir(&folder));
    assert_eq!(printed, format!("40 {ODD}\n{VICTIM}: {VICTIM} failed after {ODD}\n"));
}

#[test]
fn it_works_from_below_the_root_folder() {
    let folder = project();
    let tests = in_project(&folder.path().join("my tests"), "pytest", &[], "7");
    stress("--rounds 2", &tests).assert_pinned(&["my tests/test_suite.py::test_plain[7]", VICTIM], &tests);
}

#[test]
fn a_sound_suite_is_clean_and_filters_are_respected() {
    let folder = project();
    stress("--rounds 2", &in_project(folder.path(), "pytest", &[], "")).assert_clean(2);
    stress("--rounds 2", &in_project(folder.path(), "pytest", &["-k", "not odd"], "odd")).assert_clean(2);
    assert_eq!(stress("", &in_project(folder.path(), "pytest", &["-k", "absent"], "")).status, 125);
    fs::write(folder.path().join("test_broken.py"), "import absent").unwrap();
    let run = stress("", &in_project(folder.path(), "pytest", &[], ""));
    assert!(run.status == 125 && run.stderr.contains("No module named 'absent'"), "{}", run.stderr);
}

#[test]
fn numba_is_seen_and_clean() {
    let folder = tempfile::tempdir().unwrap();
    let test = "import numba, pytest\n@pytest.mark.parametrize('n', range(3))\n\
                def test_jit(n):\n    assert numba.njit(lambda x: x + n)(1) == n + 1\n";
    fs::write(folder.path().join("test_numba.py"), test).unwrap();
    let run = stress("--rounds 2", &in_project(folder.path(), "pytest", &[], ""));
    run.assert_clean(2);
    assert!(run.json["registered"].as_u64() >= Some(6));
}

/// Set JITSAN_POLLUTERS to a list of numbers below 998 for the table in docs/stress.md.
#[test]
fn it_takes_no_more_runs_than_detect_test_pollution() {
    let folder = project();
    let (log, polluters) = (folder.path().join("runs"), std::env::var("JITSAN_POLLUTERS").unwrap_or("617".into()));
    let count = || fs::read_to_string(&log).map(|log| log.lines().count()).inspect(|_| fs::remove_file(&log).unwrap());
    for polluter in polluters.split(',') {
        let tool = |name: &str, arguments: &[&str]| {
            with(
                in_project(folder.path(), name, arguments, polluter),
                &[("SIZE", "1000"), ("RUN_LOG", log.to_str().unwrap())],
            )
        };
        let guilty = format!("my tests/test_suite.py::test_plain[{polluter}]");
        let fuzzed = output(&mut tool("detect-test-pollution", &["--fuzz", "--tests", "my tests"]));
        assert!(text(&fuzzed.stdout).contains(VICTIM));
        let to_fail = count().unwrap();
        assert!(
            stdout(&mut tool("detect-test-pollution", &["--failing-test", VICTIM, "--tests", "my tests"]))
                .contains(&guilty)
        );
        // Its last run only confirms.
        let theirs = to_fail + count().unwrap() - 1;

        let run = stress("--rounds 2 --jobs 2", &tool("pytest", &[]));
        assert_eq!((order(run.only_failure()), &run.json["runs"]), (vec![&*guilty, VICTIM], &count().unwrap().into()));
        let ours = 2 + run.only_failure()["shrink_runs"].as_u64().unwrap() as usize;
        println!("polluter {polluter}: jitsan {ours}, detect-test-pollution {theirs}");
        assert!(ours <= theirs);
    }
}

#[test]
fn pollution_on_import_random_ids_and_skipped_victims_are_not_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let write =
        |name: &str, text: &str| fs::write(folder.path().join(name), format!("import os, pytest\n{text}")).unwrap();
    write("test_a.py", "os.environ['DIRTY'] = '1'\ndef test_a(): pass");
    write(
        "test_b.py",
        "@pytest.mark.skipif('SKIP' in os.environ, reason='')\ndef test_b(): assert 'DIRTY' not in os.environ",
    );
    let tests = || in_project(folder.path(), "pytest", &["-p", "no:cacheprovider", "--strict-config"], "");
    let run = stress("--rounds 1", &tests());
    assert!(run.only_failure()["alone"] == false && run.only_failure()["command"].is_null(), "{}", run.stderr);
    assert_eq!(crate::run(&["replay", &run.file()], &with(tests(), &[("SKIP", "1")])).status, 125);

    write("test_b.py", "@pytest.mark.parametrize('n', [os.getpid()])\ndef test_b(n): assert False");
    assert_eq!(stress("--rounds 1 --shrink-budget 0", &tests()).status, 66);
}

#[test]
fn last_failed_is_a_filter_and_a_skipped_subtest_is_no_skipped_test() {
    let folder = tempfile::tempdir().unwrap();
    let tests = "import os, pytest\ndef test_mended(subtests):\n    assert 'POLLUTER' in os.environ\n    \
                with subtests.test(): pytest.skip()\ndef test_other(): assert 'POLLUTER' not in os.environ\n";
    fs::write(folder.path().join("test_a.py"), tests).unwrap();
    let first = output(command(python_tool("pytest"), &[]).current_dir(&folder));
    assert!(text(&first.stdout).contains("1 failed, 1 passed"));
    stress("--rounds 2", &in_project(folder.path(), "pytest", &["--lf"], "")).assert_clean(2);
}
