//! Generated programs: a correct one never gets an error, and a faulty one never passes in silence.
//!
//! `JITSAN_PLANS` sets how many of each kind are run, and `JITSAN_PLAN_SEED` which. A plan that fails is shrunk.

#[path = "../support/mod.rs"]
mod support;

mod descriptions;
mod functions;
mod generator;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use self::generator::{Plan, plans};
use self::support::*;

/// Once a plan has failed, each smaller one gets this many runs to fail too, since threads make it a matter of chance.
const RUNS_WHILE_SHRINKING: usize = 5;

/// A process that ends in the middle of a change leaves the same list as one that has forgotten to call the hook.
const ENDED_MID_CHANGE: &str = "ended in the middle of a change, on purpose";

fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn run(plan: &Plan) -> Checked {
    let level = if plan.is_optimised { "-O2" } else { "-O0" };
    let mut program = command(build_c("plan.c", &[level]), &[]);
    let plugin = build_c("plan.c", &[level, "-shared", "-fPIC", "-DPLUGIN", "-DTOY_LINKAGE=static"]);
    check_with(&[plan.option, "--timeout", DEADLINE_SECONDS], program.args(plan.arguments()).env("PLAN_PLUGIN", plugin))
}

/// Runs plans, and counts the outcomes that `judge` names. It returns `None` for one that is wrong.
fn tally(is_faulty: bool, judge: impl Fn(&Plan, &Checked) -> Option<String>) -> BTreeMap<String, u32> {
    let mut runner = TestRunner::new(Config {
        cases: setting("JITSAN_PLANS", 300),
        rng_seed: RngSeed::Fixed(setting("JITSAN_PLAN_SEED", 0).into()),
        max_shrink_iters: 300,
        failure_persistence: None,
        ..Config::default()
    });
    let (counts, has_failed) = (RefCell::new(BTreeMap::new()), Cell::new(false));
    let result = runner.run(&plans(is_faulty), |plan| {
        for _ in 0..if has_failed.get() { RUNS_WHILE_SHRINKING } else { 1 } {
            let run = run(&plan);
            let is_unharmed = run.json["timed_out"] == false
                && run.json["exit_signal"] != libc::SIGTRAP
                && run.json["exit_code"].as_u64().is_none_or(|code| code == 0);
            let Some(outcome) = judge(&plan, &run).filter(|_| is_unharmed) else {
                has_failed.set(true);
                return Err(TestCaseError::fail(format!("{}\n{}", run.json["exit_code"], run.stderr)));
            };
            *counts.borrow_mut().entry(outcome).or_default() += 1;
        }
        Ok(())
    });
    if let Err(TestError::Fail(said, plan)) = &result {
        let (option, arguments) = (plan.option, plan.arguments().join(" "));
        panic!("jitsan check {option} -- plan {arguments}\noptimised: {}, status: {said}", plan.is_optimised);
    }
    result.unwrap();
    println!("{:?}", counts.borrow());
    counts.into_inner()
}

#[test]
fn no_correct_plan_gets_an_error_and_most_whole_ones_are_sound() {
    let counts = tally(false, |_, run| {
        let is_clean = run.labels().iter().all(|label| label == "warning[split-descriptor]");
        let outcome = if run.unchecked().is_empty() {
            "sound".to_owned()
        } else if run.stdout.contains("cut") && run.unchecked_ids().contains(&"cut-short") {
            ENDED_MID_CHANGE.to_owned()
        } else {
            run.unchecked_ids().join(" and ")
        };
        is_clean.then_some(outcome)
    });
    let others = counts.values().sum::<u32>() - counts[ENDED_MID_CHANGE];
    // A thread that goes on registering until the process ends is often in the middle of a change too.
    assert!(3 * counts["sound"] >= 2 * others, "{counts:?}");
}

#[test]
fn every_faulty_plan_gets_its_rule_or_the_blind_spot_that_hides_it() {
    let counts = tally(true, |plan, run| {
        let fault = plan.fault.as_ref()?;
        let outcome = if !run.stdout.contains("planted") {
            "ended before its fault"
        } else if run.labels().contains(&format!("error[{}]", fault.rule)) {
            "found"
        } else if run.has(fault.rule) {
            "found late, as a warning"
        } else {
            run.unchecked_ids().into_iter().find(|id| fault.excuses.contains(id))?
        };
        Some(outcome.to_owned())
    });
    let planted = counts.values().sum::<u32>() - counts["ended before its fault"];
    assert!(5 * counts["found"] > 4 * planted, "{counts:?}");
}
