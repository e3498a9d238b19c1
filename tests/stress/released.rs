//! Reports that version 1 wrote, of suites that this version runs in other ways.

use serde_json::Value;

use crate::support::*;
use crate::{folder_with, junit_failures, order, run, within};

/// The files of the pytest and unittest suites that the reports are of.
const FILES: [(&str, &str); 2] = [
    ("test_a.py", "S = []\ndef test_victim(): assert not S\ndef test_b(): pass\ndef test_polluter(): S.append(1)\n"),
    ("case.py", "import unittest\nclass A(unittest.TestCase):\n    def test(self): self.fail()\n"),
];

#[test]
fn they_still_replay() {
    let (folder, python, gtest) = (folder_with(&FILES), python_tool("python"), crate::gtest::program());
    for (name, tests) in [
        ("v1.pytest.stress.json", &[&python, "-m", "pytest"][..]),
        ("v1.unittest.stress.json", &[&python, "-m", "unittest", "case"]),
        ("v1.gtest.stress.json", &["env", "FAULT=pair", &gtest]),
        ("v1.libtest.stress.json", &["env", "FAULT=pair", &libtest_suite()]),
    ] {
        let mut jitsan = within(&folder, command(JITSAN, &["replay", &fixture(name), "--json=new.json", "--"]));
        let replayed = output(jitsan.args(tests));
        let (old, new) = (json(fixture(name)), json(folder.path().join("new.json")));
        assert_eq!(replayed.status.code(), Some(66), "{name}: {}", text(&replayed.stderr));
        assert_eq!(
            (order(&new["failures"][0]), &new["failures"][0]["reproduced"]),
            (order(&old["failures"][0]), &5.into())
        );
    }
}

#[test]
fn their_unshrunk_causes_each_get_a_case_in_junit() {
    let (folder, mut report) = (folder_with(&[]), json(fixture("v1.gtest.stress.json")));
    report["unexamined"] = Value::from(["entry left by f", "test Cache.Second"]);
    let mut failures = |suites: usize| {
        let mut other = report["suites"][0].clone();
        other["name"] = "other".into();
        report["suites"].as_array_mut().unwrap().resize(suites, other);
        write_files(&folder, &[("old.json", &report.to_string())]);
        run(&["report", "old.json", "--junit=out.xml"], &within(&folder, command("", &[])));
        Vec::from_iter(
            junit_failures(folder.path().join("out.xml")).1.into_iter().map(|[suite, test, _]| suite + " " + &test),
        )
    };
    assert_eq!(failures(1), ["env Cache.Second", "env Cache.Victim", "env env"]);
    assert_eq!(failures(2), ["env Cache.Victim", "jitsan entry left by f", "jitsan test Cache.Second"]);
}
