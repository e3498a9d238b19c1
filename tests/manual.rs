//! Runs the shell blocks of the README and the manual, each page in a folder of its own, as a reader would.
//!
//! A command must succeed, unless it ends in a comment `# prints: TEXT`. Then it must print that. A `console` block
//! has one command and all that it prints, in which numbers may differ, and `[...]` stands for any lines.

#[path = "support/mod.rs"]
mod support;

use std::fs;
use std::path::Path;
use std::process::Output;
use std::time::Instant;

use support::*;

/// How the commands begin that work in the checkout, each with a part of it and what that becomes to take less time.
const IN_THE_CHECKOUT: [(&str, &str, &str); 7] = [
    ("scripts/bench", "--json ", "--smoke --json ~/"),
    ("scripts/demo", "", ""),
    ("cargo install --locked --path .", "--path", "--debug --root ~ --path"),
    ("capi/install", "capi", "PROFILE=dev capi"),
    ("cargo run -p jitsan-loom-tests", "", ""),
    ("cargo build --features llvm22", "", ""),
    ("target/debug/jitsan check", "100000", "4000"),
];

/// It is what runs these tests.
const THE_CHECK: &str = "scripts/test";

fn pages() -> Vec<String> {
    let manual =
        fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    manual
        .filter(|name| name.ends_with(".md"))
        .map(|name| format!("docs/{name}"))
        .chain(["README.md", "CONTRIBUTING.md"].map(Into::into))
        .collect()
}

fn read(page: &str) -> String {
    fs::read_to_string(format!("{ROOT}/{page}")).unwrap()
}

fn commands(page: &str) -> Vec<String> {
    let text = read(page).replace("\\\n", "");
    let lines = text.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
    lines.filter(|line| !line.starts_with(THE_CHECK)).map(str::to_owned).collect()
}

fn run(line: &str, folder: &Path, home: &Path) {
    let output = shell(line, folder, home);
    let printed = text(&output.stdout);
    let is_right = line.split_once("# prints: ").map_or(output.status.success(), |(_, it)| printed.contains(it));
    assert!(is_right, "{line}\n{printed}");
}

/// The lines of some output that are not blank, without their numbers and addresses.
fn shape(output: &str) -> Vec<String> {
    let is_address = |word: &&str| word.starts_with("0x");
    let words = |line: &str| String::from_iter(line.split(' ').filter(|word| !is_address(word)));
    // A line of source is what the text is about, so its number counts.
    let masked = |line: String| if line.contains(".c") { line } else { line.replace(char::is_numeric, "") };
    output.lines().filter(|line| !line.is_empty()).map(words).map(masked).collect()
}

fn fits(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((first, rest)) if first == "[...]" => (0..=printed.len()).any(|skip| fits(rest, &printed[skip..])),
        Some((first, rest)) => printed.first() == Some(first) && fits(rest, &printed[1..]),
    }
}

fn shell(line: &str, folder: &Path, home: &Path) -> Output {
    let tools =
        [JITSAN.to_owned(), python_tool("pytest")].map(|it| Path::new(&it).parent().unwrap().display().to_string());
    let path = format!("{}:{}", tools.join(":"), std::env::var("PATH").unwrap());
    let mut shell = command("bash", &["-c", &format!("exec 2>&1; {line}")]);
    // Cargo keeps its downloads where they are.
    shell.env(
        "CARGO_HOME",
        std::env::var_os("CARGO_HOME").unwrap_or(std::env::home_dir().unwrap().join(".cargo").into()),
    );
    output(shell.current_dir(folder).env("PATH", path).env("HOME", home))
}

#[test]
fn every_command_does_what_its_page_says() {
    let mut count = 0;
    for page in pages() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(format!("{ROOT}/tests"), folder.path().join("tests")).unwrap();
        for line in commands(&page) {
            if !IN_THE_CHECKOUT.iter().any(|(start, ..)| line.starts_with(start)) {
                run(&line, folder.path(), folder.path());
                count += 1;
            }
        }
        // With so many tests, some keys are sure to recur.
        let script = format!("#!/bin/sh\nexec '{}' 300", build_on_llvm("missing_free", 22));
        write_files(&folder, &[("backend_tests", &script)]);
        run("chmod +x backend_tests", folder.path(), folder.path());
        for block in read(&page).split("```console\n$ ").skip(1) {
            let (line, shown) = block.split("```").next().unwrap().split_once('\n').unwrap();
            let printed = text(&shell(line, folder.path(), folder.path()).stdout).replace(&format!("{ROOT}/"), "");
            assert!(fits(&shape(shown), &shape(&printed)), "{page}: {line}\n{printed}");
        }
    }
    assert!(count > 30);
}

#[test]
#[ignore = "it rebuilds the jitsan that other tests use, so scripts/test runs it by itself"]
fn every_command_for_the_checkout_works_there() {
    run_in_the_checkout(&IN_THE_CHECKOUT[1..]);
}

#[test]
#[ignore = "`scripts/test wide benchmarks` runs it"]
fn the_benchmarks_run() {
    run_in_the_checkout(&IN_THE_CHECKOUT[..1]);
}

fn run_in_the_checkout(kinds: &[(&str, &str, &str)]) {
    let (home, all) = (tempfile::tempdir().unwrap(), Vec::from_iter(pages().iter().flat_map(|page| commands(page))));
    for (start, slow, quick) in kinds {
        let (lines, began) = (Vec::from_iter(all.iter().filter(|line| line.starts_with(start))), Instant::now());
        assert!(!lines.is_empty() && lines.iter().all(|line| line.contains(slow)), "{start}: {lines:?}");
        for line in lines {
            // The target folder may be elsewhere.
            let line = line.replacen(slow, quick, 1).replace("target/debug/", JITSAN.strip_suffix("jitsan").unwrap());
            run(&line, ROOT.as_ref(), home.path());
        }
        println!("{:5} s  {start}", began.elapsed().as_secs());
    }
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        let text = read(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = Path::new(ROOT).join(&page).with_file_name(if file.is_empty() {
                page.rsplit('/').next().unwrap()
            } else {
                file
            });
            assert!(file.exists(), "{page}: {link}");
            let slug = |line: &str| {
                line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-").replace(['`', '\'', '+'], "")
            };
            let has_heading =
                || fs::read_to_string(&file).unwrap().lines().any(|it| it.starts_with('#') && slug(it) == anchor);
            assert!(anchor.is_empty() || has_heading(), "{page}: {link}");
        }
    }
}

#[test]
fn every_rule_and_option_is_in_the_manual() {
    let manual: String = pages().iter().map(|page| read(page)).collect();
    for rule in jitsan::detector::check::Rule::ALL {
        assert!(manual.contains(&format!("## {rule}\n")) && manual.contains(&format!("[{rule}]\n")), "{rule}");
    }
    for name in ["check", "inspect", "stress", "replay", "report", "run", "gdb", "doctor"] {
        let help = stdout(&mut command(JITSAN, &[name, "--help"]));
        let options = help
            .split_whitespace()
            .filter_map(|word| word.strip_prefix("--")?.split(['=', '[', ',', '.', '`', ']']).next());
        for option in options.filter(|option| {
            !["", "help", "e", "lib", "convert-to-llvm", "gtest_filter", "args", "port"].contains(option)
        }) {
            assert!(manual.contains(&format!("--{option}")), "{name} --{option}");
        }
    }
}
