//! The pytest plugins that retry, seed and order tests.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::pytest::{in_project, pair};
use crate::support::*;
use crate::{folder_with, stress, with};

const PAIR: [&str; 2] = ["test_a.py::test_polluter", "test_a.py::test_victim"];

fn pytest(folder: &TempDir, options: &[&str]) -> Command {
    with(in_project(folder.path(), "pytest", options, ""), &[("PYTHONPATH", &format!("{ROOT}/target/pytest-plugins"))])
}

#[test]
fn a_test_that_fails_and_then_passes_has_failed() {
    for (mark, options) in [("", &["--reruns", "1"][..]), ("@pytest.mark.flaky(reruns=1)\n", &[])] {
        let folder = folder_with(&[("test_a.py", &pair(&format!("{mark}def test_victim()"), "def test_polluter()"))]);
        stress("--rounds 2", &pytest(&folder, options)).assert_pinned(&PAIR, &pytest(&folder, options));
    }
}

#[test]
fn the_seed_decides_each_tests_random_numbers() {
    let test = "import os, random\ndef test_draws():\n    number = random.random()\n    \
                print(number, file=open('drawn', 'a'))\n    assert str(number) != os.getenv('UNLUCKY'), 'polluted'";
    let folder = folder_with(&[("test_a.py", test)]);
    let drawn = |options: &[&str]| {
        write_files(&folder, &[("drawn", "")]);
        stress("--rounds 2 --jobs 1", &pytest(&folder, options)).assert_clean(2);
        fs::read_to_string(folder.path().join("drawn")).unwrap()
    };
    let (first, own) = (drawn(&[]), drawn(&["--randomly-seed=7"]));
    assert_eq!(drawn(&[]), first);
    assert!(own.lines().count() == 2 && own.lines().all(|number| own.starts_with(number)), "{own}");

    // Only the very number of the first round fails.
    let tests = with(pytest(&folder, &[]), &[("UNLUCKY", first.lines().next().unwrap())]);
    stress("--rounds 1", &tests).assert_pinned(&["test_a.py::test_draws"], &tests);
}

#[test]
fn declared_orders_are_kept_and_the_other_tests_still_move() {
    let declared = "
RAN = []
@pytest.fixture(autouse=True)
def note(request):
    yield
    RAN.append(request.node.name)
@pytest.mark.order('last')
def test_end(): assert len(RAN) == 8
@pytest.mark.order(after='TestEarly::test_it')
def test_after(): assert 'test_it' in RAN
class TestEarly:
    def test_it(self): assert 'test_before' in RAN
@pytest.mark.order(before='TestEarly::test_it')
def test_before(): pass
@pytest.mark.order(2)
def test_second(): assert RAN == ['test_first']
@pytest.mark.order(index=1)
def test_first(): assert not RAN
";
    let tests = pair("def test_victim()", "def test_polluter()") + declared;
    let folder = folder_with(&[("test_a.py", &tests)]);
    stdout(&mut pytest(&folder, &["-p", "no:randomly"]));
    stress("--rounds 6", &pytest(&folder, &[])).assert_pinned(&PAIR, &pytest(&folder, &[]));
}

#[test]
fn a_process_for_each_test_gets_a_note() {
    let folder = folder_with(&[("test_a.py", "def test_a(): pass")]);
    let has_note = |options| {
        stress("--rounds 1 --shrink-budget 0", &pytest(&folder, options)).stderr.contains("with --forked each test")
    };
    assert_eq!([has_note(&["--forked"]), has_note(&[])], [true, false]);
}
