//! `cargo test` and `cargo nextest run`.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::libtest::PAIR;
use crate::support::*;
use crate::{assert_finds_pair_among_200, folder_with, junit_failures, order, stress, with, within};

const TRIPLE: &str = "x86_64-unknown-linux-gnu";

/// Its library has one test, and `tests/forty.rs` has 39 and an ignored one.
fn package() -> TempDir {
    let library = "//! ```should_panic\n//! panic!()\n//! ```\n\
                   #[test] fn has_cargos_setting() { assert_eq!(std::env::var(\"CARGO_PKG_NAME\").unwrap(), \"user\") }";
    folder_with(&[
        ("Cargo.toml", "[package]\nname = 'user'\nedition = '2024'\n[workspace]\n"),
        ("src/lib.rs", library),
        ("tests/forty.rs", &fs::read_to_string(subject("libtest_suite.rs")).unwrap()),
    ])
}

fn cargo(package: &TempDir, fault: &str, arguments: &[&str]) -> Command {
    // Cargo looks in its own folder first, unless that is on the path.
    let path = format!("{ROOT}/target/cargo-nextest-0.9.132/bin:{}", std::env::var("PATH").unwrap());
    let settings = [("FAULT", fault), ("CARGO_TARGET_DIR", "target"), ("PATH", &path)];
    within(package, with(command(env!("CARGO"), arguments), &settings))
}

#[test]
fn cargo_test_with_several_binaries() {
    let package = package();
    let manifest = fs::read_to_string(package.path().join("Cargo.toml")).unwrap();
    let manifest = manifest + "[[test]]\nname = 'own'\nharness = false\n";
    write_files(&package, &[("Cargo.toml", &manifest), ("tests/own.rs", "fn main() {}")]);
    let run = stress("--rounds 6", &cargo(&package, "pair", &["test"]));
    run.assert_pinned(&PAIR, &cargo(&package, "pair", &[]));
    assert_eq!(run.suite_names(), ["user/user", "user/forty", "user/own"]);
    let filtered = ["test", "-q", "--test", "forty", "victim", "--", "--nocapture"];
    stress("--rounds 6", &cargo(&package, "pair", &filtered)).assert_clean(6);

    write_files(&package, &[("src/lib.rs", "nonsense")]);
    stress("", &cargo(&package, "", &["test"])).assert_refused("no test ran: cargo failed");
}

#[test]
fn the_users_runner_is_kept_wherever_it_is_set() {
    let package = package();
    let list = "['env', 'RUNNER=a b']";
    write_files(&package, &[("runner", "#!/bin/sh\nRUNNER='a b' exec \"$@\"\n")]);
    stdout(command("chmod", &["+x", "runner"]).current_dir(&package));
    let assert_kept = |arguments: &[&str], settings: &[(&str, &str)]| {
        for tool in and_condas([&["test"][..]], [&["nextest", "run"][..]]) {
            let run = stress("--rounds 1", &with(cargo(&package, "runner", &[tool, arguments].concat()), settings));
            run.assert_clean(1);
            assert!(run.stderr.contains("(40 of 4"), "{}", run.stderr);
        }
    };
    assert_eq!(order(stress("--rounds 1", &cargo(&package, "runner", &["test"])).only_failure()), [PAIR[1]]);
    assert_kept(&[], &[("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "./runner")]);
    assert_kept(&["--config", &format!("target.{TRIPLE}.runner={list}")], &[]);
    assert_kept(&[&format!("--config=target.{TRIPLE}.runner='./runner'")], &[]);
    write_files(&package, &[(".cargo/config.toml", &format!("[target.'cfg(unix)']\nrunner = {list}\n"))]);
    assert_kept(&["--target", TRIPLE], &[]);

    let run = stress("--rounds 6", &cargo(&package, "pair", &["test"]));
    run.assert_pinned(&PAIR, &cargo(&package, "pair", &[]));
    assert!(run.only_failure()["command"].as_str().unwrap().contains(" env 'RUNNER=a b' /"), "{}", run.stderr);
}

/// The wrapper gives the host's target another name, since Rust may have been installed with that one alone.
#[test]
fn another_target_is_run_too() {
    let package = package();
    let wrapper = format!(
        "#!/bin/bash\nwords=()\nfor word; do [[ $word == *-musl ]] && word={TRIPLE}; words+=(\"$word\"); done\n\
         exec \"${{words[@]}}\"\n"
    );
    write_files(&package, &[("wrapper", &wrapper), (".cargo/config.toml", "build.rustc-wrapper = './wrapper'")]);
    stdout(command("chmod", &["+x", "wrapper"]).current_dir(&package));
    let run = stress("--rounds 6", &cargo(&package, "pair", &["test", "--target", "x86_64-unknown-linux-musl"]));
    run.assert_pinned(&PAIR, &cargo(&package, "pair", &[]));
    assert!(run.stderr.contains("target/x86_64-unknown-linux-musl/"), "{}", run.stderr);
}

#[test]
#[ignore = "`scripts/test wide conda` runs it"]
fn nextest_chooses_the_tests_and_they_run_back_to_back() {
    let package = package();
    let more: String = (0..160).map(|number| format!("#[test] fn plain_{number}() {{}}\n")).collect();
    write_files(&package, &[("tests/more.rs", &more)]);
    let nextest = |options: &[&str]| cargo(&package, "pair", &[&["nextest", "run"], options].concat());
    stdout(&mut nextest(&[]));
    assert_finds_pair_among_200(&[], &nextest(&["--retries", "2", "--no-fail-fast", "-j2", "--no-tests=fail"]), PAIR);

    let filtered = stress("--rounds 4", &nextest(&["-E", "binary(forty) - test(polluter)"]));
    filtered.assert_clean(4);
    assert!(
        filtered.suite_names() == ["user::forty"] && filtered.stderr.contains("(38 of 38 ran,"),
        "{}",
        filtered.stderr
    );
    assert_eq!(order(stress("--rounds 1", &nextest(&["--run-ignored", "only"])).only_failure()), ["ignored"]);
    stress("", &nextest(&["absent"])).assert_refused("no test ran");
}

#[test]
fn a_failure_past_the_limit_marks_only_its_own_binary_in_junit() {
    let package = package();
    let tests = |body: &str| String::from_iter((0..28).map(|it| format!("#[test] fn same_{it}() {{ {body} }}\n")));
    write_files(&package, &[("tests/bad.rs", &tests("panic!()")), ("tests/good.rs", &tests(""))]);
    let run = stress("--rounds 1 --junit out.xml", &cargo(&package, "", &["test", "same_"]));
    let (cases, failures) = junit_failures(package.path().join("out.xml"));
    assert!(
        cases == 56 && failures.len() == 28 && failures.iter().all(|[suite, ..]| suite == "user/bad"),
        "{failures:?}"
    );
    assert_eq!(failures.iter().filter(|[.., message]| message.ends_with("failed, and was not shrunk")).count(), 3);
    assert!(run.stderr.contains("28 failures"), "{}", run.stderr);
}
