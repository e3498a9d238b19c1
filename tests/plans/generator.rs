//! Plans for `tests/subjects/toy/plan.c`: small JIT programs that are correct, unless one fault has been planted.
//!
//! The numbers stand for the values of that file's enumerations.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

/// The blind spots that can hide a fault in the links or in the notices, and those that can hide any fault.
const OF_LINKS: &[&str] = &["cut-short", "torn-fork", "outlived"];
const OF_ANY: &[&str] = &["torn-fork", "outlived"];

/// Each fault's name, the rule that it breaks, and the blind spots that can hide it.
const FAULTS: [(&str, &str, &[&str]); 12] = [
    ("joins", "missed-notify", OF_LINKS),
    ("joins_at_head", "missed-notify", OF_LINKS),
    ("leaves", "missed-notify", OF_LINKS),
    ("never_linked", "list-corrupt", OF_LINKS),
    ("never_unlinked", "list-corrupt", OF_LINKS),
    ("back_link", "list-corrupt", OF_LINKS),
    ("twice", "duplicate-register", OF_ANY),
    ("unknown", "unknown-unregister", OF_ANY),
    ("freed", "stale-entry", OF_ANY),
    ("overwritten", "stale-entry", OF_ANY),
    ("overlap", "code-overlap", OF_ANY),
    ("empty", "bad-descriptor", OF_ANY),
];

#[derive(Clone, Debug)]
enum Step {
    /// Entries come and go in one hold of the lock. `gap` picks them, and the place at which the mishap comes.
    Change {
        style: u32,
        adds: u32,
        removes: u32,
        gap: u32,
        mishap: u32,
    },
    Sleep {
        microseconds: u32,
    },
    Thread {
        steps: Vec<Step>,
        afterwards: u32,
    },
    Fork {
        steps: Vec<Step>,
        mode: u32,
    },
    /// They run in a library with a list of its own, which is then closed.
    Plugin {
        steps: Vec<Step>,
    },
}

#[derive(Clone, Debug)]
pub struct Fault {
    name: &'static str,
    pub rule: &'static str,
    pub excuses: &'static [&'static str],
    /// The same thread registers once more afterwards.
    goes_on: bool,
    place: Index,
}

#[derive(Clone, Debug)]
pub struct Plan {
    lock: u32,
    ending: u32,
    steps: Vec<Step>,
    pub fault: Option<Fault>,
    pub is_optimised: bool,
    /// For `jitsan check`.
    pub option: &'static str,
}

fn simple_step() -> impl Strategy<Value = Step> {
    let adds = prop_oneof![30 => 0..5_u32, 1 => Just(220)];
    // The last three end the process, so they are rare.
    let mishap = prop_oneof![8 => Just(0), 4 => 1..4_u32, 1 => 4..7_u32];
    let change = (0..4_u32, adds, 0..4_u32, 0..8_u32, mishap)
        .prop_map(|(style, adds, removes, gap, mishap)| Step::Change { style, adds, removes, gap, mishap });
    prop_oneof![5 => change, 1 => (0..5000_u32).prop_map(|microseconds| Step::Sleep { microseconds })]
}

fn step_of_a_thread() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => simple_step(),
        1 => (vec(simple_step(), 0..4), 0..3_u32).prop_map(|(steps, mode)| Step::Fork { steps, mode }),
        1 => vec(simple_step(), 0..4).prop_map(|steps| Step::Plugin { steps }),
    ]
}

pub fn plans(is_faulty: bool) -> impl Strategy<Value = Plan> {
    let thread =
        (vec(step_of_a_thread(), 0..5), 0..4_u32).prop_map(|(steps, afterwards)| Step::Thread { steps, afterwards });
    let steps = vec(prop_oneof![3 => step_of_a_thread(), 1 => thread], 1..10);
    let fault = (select(&FAULTS[..]), any::<bool>(), any::<Index>())
        .prop_map(|((name, rule, excuses), goes_on, place)| Fault { name, rule, excuses, goes_on, place });
    let option = select(&["--race-budget=30", "--race-budget=1", "--race-budget=0", "--no-watchpoints"][..]);
    (0..3_u32, 0..10_u32, steps, fault, any::<bool>(), option).prop_map(
        move |(lock, ending, steps, fault, is_optimised, option)| Plan {
            lock,
            ending,
            steps,
            fault: is_faulty.then_some(fault),
            is_optimised,
            option,
        },
    )
}

impl Plan {
    pub fn arguments(&self) -> Vec<String> {
        let mut fault = self.fault.as_ref().map(|fault| {
            (
                fault.place.index(words(&self.steps, &mut None).len()),
                format!("{},{}", fault.name, u8::from(fault.goes_on)),
            )
        });
        [self.lock.to_string(), self.ending.to_string()].into_iter().chain(words(&self.steps, &mut fault)).collect()
    }
}

/// `fault` is the word to put in, with the number of steps to finish before it.
fn words(steps: &[Step], fault: &mut Option<(usize, String)>) -> Vec<String> {
    let mut all = Vec::new();
    for step in steps {
        let mut nested = |name: &str, steps: &[Step], number: &u32| {
            let inner = words(steps, fault);
            [vec![format!("{name},{},{number}", inner.len())], inner].concat()
        };
        all.extend(match step {
            Step::Change { style, adds, removes, gap, mishap } => {
                vec![format!("change,{style},{adds},{removes},{gap},{mishap}")]
            }
            Step::Sleep { microseconds } => vec![format!("sleep,{microseconds}")],
            Step::Thread { steps, afterwards } => nested("thread", steps, afterwards),
            Step::Fork { steps, mode } => nested("fork", steps, mode),
            Step::Plugin { steps } => nested("plugin", steps, &0),
        });
        all.extend(fault.take_if(|(before, _)| *before == 0).map(|(_, word)| word));
        fault.iter_mut().for_each(|(before, _)| *before -= 1);
    }
    all
}
