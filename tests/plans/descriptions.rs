//! Generated code: a true description never gets a finding, and nearly every false one gets its rule.
//!
//! libgcc says which frame rules are true.

use std::collections::BTreeMap;
use std::process::Command;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::functions::{Function, functions};
use crate::setting;
use crate::support::*;

const TRUE_FUNCTIONS: usize = 10_000;
const FUNCTIONS_PER_PROCESS: usize = 200;

fn generate(is_false: bool, count: usize) -> Vec<Function> {
    let rng_seed = RngSeed::Fixed(setting("JITSAN_PLAN_SEED", 0).into());
    let (mut runner, strategy) = (TestRunner::new(Config { rng_seed, ..Config::default() }), functions(is_false));
    Vec::from_iter((0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()))
}

/// What jitsan says of a process that calls these, and whether libgcc can unwind through them all.
fn judge(functions: &[Function]) -> (Checked, bool) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, functions.iter().flat_map(Function::record).collect::<Vec<_>>()).unwrap();
    let mut program = Command::new(build_c("generated.c", &[]));
    let run = check_with(&[], program.arg(file.path()));
    assert_eq!(run.json["exit_code"], 0, "{}", run.stderr);
    (run, output(program.arg("oracle")).status.success())
}

#[test]
fn no_true_description_gets_a_finding() {
    for batch in generate(false, TRUE_FUNCTIONS).chunks(FUNCTIONS_PER_PROCESS) {
        let (run, unwinds) = judge(batch);
        assert!(unwinds);
        run.assert_clean();
    }
}

#[test]
fn nearly_every_false_description_gets_its_rule() {
    let (count, mut outcomes) = (setting("JITSAN_PLANS", 300) as usize, BTreeMap::<_, [u32; 2]>::new());
    for (company, function) in generate(false, 4 * count).chunks(4).zip(generate(true, count)) {
        let lie = function.lie.unwrap();
        let (run, unwinds) = judge(&[&company[..2], std::slice::from_ref(&function), &company[2..]].concat());
        assert!(!unwinds || lie.rule() == "bad-image", "libgcc sees nothing wrong with {function:?}");
        assert!(run.findings().iter().all(|finding| finding["rule"] == lie.rule()), "{function:?}\n{}", run.stderr);
        outcomes.entry(lie).or_default()[usize::from(run.has(lie.rule()))] += 1;
    }
    println!("missed and found: {outcomes:?}");
    let missed: u32 = outcomes.values().map(|[missed, _]| missed).sum();
    assert!(20 * missed as usize <= count, "{outcomes:?}");
}
