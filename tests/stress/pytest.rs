//! pytest, and the comparison with detect-test-pollution.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;
use crate::{folder_with, junit_failures, order, stress, with};

const VICTIM: &str = "my tests/test_suite.py::test_victim";
const ODD: &str = r#"my tests/test_suite.py::TestÜbung::test_odd[a b 'c" [d] <&> \xe9\u65e5\u672c]"#;

fn project() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("my tests")).unwrap();
    fs::write(folder.path().join("pytest.ini"), "").unwrap();
    fs::copy(subject("pytest_suite.py"), folder.path().join("my tests/test_suite.py")).unwrap();
    folder
}

pub fn in_project(folder: &Path, tool: &str, arguments: &[&str], polluter: &str) -> Command {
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

    let (cases, failures) = junit_failures(folder.path().join("out.xml"));
    assert_eq!((cases, failures), (40, vec![["pytest".into(), VICTIM.into(), format!("{VICTIM} failed after {ODD}")]]));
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

/// Set JITSAN_POLLUTERS to a list of numbers below 998 for the table in docs/evidence.md.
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

/// A file with two tests that have these decorators and signatures. The victim cleans up as it fails.
pub fn pair(victim: &str, polluter: &str) -> String {
    format!(
        "import pytest, uuid\nSTATE = []\n{victim}:\n    was_dirty = bool(STATE)\n    STATE.clear()\n    \
         assert not was_dirty, 'polluted'\n{polluter}: STATE.append(1)\ndef test_other(): pass\n"
    )
}

#[test]
fn a_test_whose_id_differs_between_processes_is_known_by_its_place() {
    let random = "@pytest.mark.parametrize('name', [uuid.uuid4().hex])\ndef test_victim(name)";
    let addresses = "@pytest.mark.parametrize('it', [0, object()], ids=str)\ndef test_polluter(it)";
    let tests = pair(random, addresses).replace("STATE.append(1)", "it and STATE.append(1)");
    let folder = folder_with(&[("test_a.py", &tests.replace("def test_other", "def test_victim_too"))]);
    let pytest = in_project(folder.path(), "pytest", &[], "");
    let run = stress("--rounds 2", &pytest);
    assert_eq!(order(run.only_failure()), ["test_a.py::test_polluter[#0]", "test_a.py::test_victim[#0]"]);
    run.assert_pinned(&order(run.only_failure()), &pytest);
    assert!(run.stderr.contains("(4 of 4 ran,"), "{}", run.stderr);
}

#[test]
fn tests_outside_the_root_folder_may_share_an_id() {
    let folder = folder_with(&[
        ("cfg/pytest.ini", ""),
        ("a/test_one.py", "import os\ndef test_same(): assert 'DIRTY' not in os.environ, 'polluted'"),
        ("b/test_two.py", "import os\ndef test_same(): os.environ['DIRTY'] = '1'"),
    ]);
    let pytest = in_project(folder.path(), "pytest", &["-c", "cfg/pytest.ini", "a/test_one.py", "b/test_two.py"], "");
    stress("--rounds 2", &pytest).assert_pinned(&["b/test_two.py::test_same", "a/test_one.py::test_same"], &pytest);
}

#[test]
fn nothing_reorders_the_tests_unnoticed() {
    let folder = folder_with(&[
        ("pytest.ini", "[pytest]\naddopts = --nf"),
        ("test_polluter.py", "import os\ndef test_it(): os.environ['DIRTY'] = '1'"),
        ("test_victim.py", "import os\ndef test_it(): assert 'DIRTY' not in os.environ, 'polluted'"),
    ]);
    stdout(command("touch", &["-d", "yesterday", "test_polluter.py"]).current_dir(&folder));
    let (pytest, pair) =
        (in_project(folder.path(), "pytest", &[], ""), ["test_polluter.py::test_it", "test_victim.py::test_it"]);
    stress("--rounds 2", &pytest).assert_pinned(&pair, &pytest);

    let conftest = |hook: &str| {
        write_files(&folder, &[("conftest.py", &format!("import pytest\n{hook}")), ("pytest.ini", "")]);
        stress("--rounds 2", &pytest)
    };
    let sort = "items.sort(key=lambda item: item.nodeid, reverse=True)";
    let wrapper = "@pytest.hookimpl(wrapper=True, tryfirst=True)\ndef pytest_collection_modifyitems(items)";
    assert_eq!(order(conftest(&format!("{wrapper}:\n    yield\n    {sort}")).only_failure()), pair);
    conftest(&format!("def pytest_runtestloop(session): session.{sort}")).assert_refused("the tests were reordered");
    conftest("def pytest_runtestloop(session): del session.items[1:]").assert_refused("1 of 2 tests never started");
}

#[test]
fn a_test_that_ends_the_session_with_success_has_failed() {
    let tests = pair("def test_victim()", "def test_polluter()");
    let folder =
        folder_with(&[("test_a.py", &tests.replace("assert not was_dirty,", "was_dirty and pytest.exit('', 0),"))]);
    let run = stress("--rounds 2", &in_project(folder.path(), "pytest", &[], ""));
    assert_eq!(run.only_failure()["message"], "test_a.py::test_victim ended the process with status 0");
}

#[test]
fn a_test_that_needs_another_says_which_and_is_still_told_from_a_polluted_one() {
    let tests = "STATE = []\ndef test_sets_up(): STATE.append('ready')\ndef test_other(): pass\n\
                 def test_uses(): assert STATE == ['ready'], 'polluted'\n";
    let folder = folder_with(&[("test_a.py", tests)]);
    let (pytest, needed) = (in_project(folder.path(), "pytest", &[], ""), "test_a.py::test_sets_up");
    let run = stress("--rounds 2 --jobs 1 --html page.html", &pytest);
    assert_eq!(
        (order(run.only_failure()), &run.only_failure()["needs"]),
        (vec!["test_a.py::test_uses"], &[needed].into())
    );
    assert!(run.stderr.contains(&format!("it fails alone, and passes after {needed}")), "{}", run.stderr);
    assert!(
        fs::read_to_string(folder.path().join("page.html")).unwrap().contains(&format!("test_uses needs {needed}"))
    );

    let declared = format!("import pytest\n{}", tests.replace("def test_sets", "@pytest.mark.order(0)\ndef test_sets"));
    write_files(&folder, &[("test_a.py", &(declared + "def test_polluter(): STATE.append('dirty')"))]);
    let run = stress("--rounds 2", &pytest);
    run.assert_pinned(&[needed, "test_a.py::test_polluter", "test_a.py::test_uses"], &pytest);
    assert!(run.stderr.contains("test_uses failed after test_a.py::test_polluter\n"), "{}", run.stderr);
    assert_eq!(run.only_failure()["needs"], serde_json::json!([needed]));
}
