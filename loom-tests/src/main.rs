//! Prints an interleaving in which LLVM's registration fails: `cargo run -p jitsan-loom-tests -- late-free`.

use std::process::ExitCode;

use jitsan_loom_tests::explore;
use jitsan_loom_tests::scenarios::SCENARIOS;

fn main() -> ExitCode {
    let name = std::env::args().nth(1).unwrap_or_default();
    let Some(scenario) = SCENARIOS.iter().find(|scenario| scenario.name == name) else {
        eprintln!("Name one of these scenarios:");
        SCENARIOS.iter().for_each(|scenario| eprintln!("  {:<16}{}", scenario.name, scenario.summary));
        return ExitCode::from(2);
    };

    let (llvm, ours) = (explore(scenario.llvm), explore(scenario.ours));
    println!("{}: {}\n", scenario.name, scenario.summary);
    println!("LLVM fails in {} of {} interleavings.", llvm.violations.len(), llvm.interleavings);
    if let Some(violation) = llvm.shortest(scenario.symptom) {
        println!("The shortest:\n\n{violation}\n");
    }
    println!("jitsan fails in {} of {} interleavings.", ours.violations.len(), ours.interleavings);
    if let Some(violation) = ours.shortest("") {
        println!("The shortest:\n\n{violation}");
    }
    if ours.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
