//! Runs the shell blocks of the README and the manual, each page in a folder of its own, as a reader would.
//!
//! A command must succeed, unless it ends in a comment `# prints: TEXT`. Then it must print that.

#[path = "support/mod.rs"]
mod support;

use std::fs;
use std::path::Path;

use support::*;

/// Commands that would take minutes to repeat here, each with the file that runs it and the words that do so there.
const RUN_ELSEWHERE: [(&str, &str, &str); 8] = [
    ("scripts/test", ".ci/run", "scripts/test"),
    ("scripts/demo", "scripts/test", "scripts/demo"),
    ("scripts/bench", "scripts/test", "scripts/bench"),
    ("cargo install --locked --path .", "scripts/test-install", "cargo install --quiet --locked"),
    ("capi/install", "tests/capi/main.rs", "capi/install"),
    ("cargo run -p jitsan-loom-tests", "loom-tests/tests/models.rs", "CARGO_BIN_EXE_"),
    ("cargo build --features llvm22 --bin jitsan --example soak", "scripts/test", "--features llvm22"),
    ("target/debug/jitsan check -- target/debug/examples/soak", "tests/jit/modules.rs", "example(\"soak\")"),
];

fn pages() -> Vec<String> {
    let manual =
        fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    manual.filter(|name| name.ends_with(".md")).map(|name| format!("docs/{name}")).chain(["README.md".into()]).collect()
}

fn read(page: &str) -> String {
    fs::read_to_string(format!("{ROOT}/{page}")).unwrap()
}

#[test]
fn every_command_does_what_its_page_says() {
    let folders =
        [JITSAN.to_owned(), python_tool("pytest")].map(|it| Path::new(&it).parent().unwrap().display().to_string());
    let path = format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap());
    let mut count = 0;
    for page in pages() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(format!("{ROOT}/tests"), folder.path().join("tests")).unwrap();
        let text = read(&page).replace("\\\n", "");
        for line in text.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines()) {
            if let Some((_, file, words)) = RUN_ELSEWHERE.iter().find(|(start, ..)| line.starts_with(start)) {
                assert!(read(file).contains(words), "{file} no longer runs {line}");
                continue;
            }
            let mut shell = command("bash", &["-c", &format!("exec 2>&1; {line}")]);
            let output = output(shell.current_dir(&folder).env("PATH", &path).env("HOME", folder.path()));
            let printed = support::text(&output.stdout);
            let is_right =
                line.split_once("# prints: ").map_or(output.status.success(), |(_, it)| printed.contains(it));
            assert!(is_right, "{page}: {line}\n{printed}");
            count += 1;
        }
    }
    assert!(count > 30);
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
    for name in ["check", "stress", "replay", "report", "run"] {
        let help = stdout(&mut command(JITSAN, &[name, "--help"]));
        let options = help
            .split_whitespace()
            .filter_map(|word| word.strip_prefix("--")?.split(['=', '[', ',', '.', '`', ']']).next());
        for option in options
            .filter(|option| !["", "help", "e", "lib", "convert-to-llvm", "gtest_filter", "args"].contains(option))
        {
            assert!(manual.contains(&format!("--{option}")), "{name} --{option}");
        }
    }
}
