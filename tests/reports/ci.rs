//! SARIF, JUnit, merged runs, and the recipes of `docs/ci.md`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// The first block under a heading of `docs/ci.md`.
fn recipe(heading: &str) -> String {
    let page = fs::read_to_string(format!("{ROOT}/docs/ci.md")).unwrap();
    let block = page.split_once(&format!("## {heading}\n")).unwrap().1.split("```").nth(1).unwrap();
    block.split_once('\n').unwrap().1.to_owned()
}

fn assert_valid_sarif(folder: impl AsRef<Path>, files: &[&str]) {
    let schema = format!("{ROOT}/tests/browser/node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json");
    let options = ["--regex-variant=python", "--schemafile", &schema];
    stdout(command(python_tool("check-jsonschema"), &options).args(files).current_dir(folder));
}

fn results(file: impl AsRef<Path>) -> Vec<Value> {
    json(file)["runs"][0]["results"].as_array().unwrap().clone()
}

/// Each case of a JUnit file as its name and its outcome, as another XML parser reads them.
fn cases(file: impl AsRef<Path>) -> Vec<String> {
    let script = "import sys, xml.etree.ElementTree as xml\n\
                  for case in xml.parse(sys.argv[1]).iter('testcase'):\n \
                      print(case.get('name'), *[it.tag for it in case if not it.tag.startswith('system')])";
    stdout(command(python_tool("python"), &["-c", script]).arg(file.as_ref())).lines().map(str::to_owned).collect()
}

fn shell(script: &str) -> Command {
    let tools = [JITSAN, &python_tool("lit")].map(|it| Path::new(it).parent().unwrap().display().to_string());
    let mut shell = command("bash", &["-e", "-c", script]);
    shell.env("PATH", format!("{}:{}", tools.join(":"), std::env::var("PATH").unwrap())).env_remove("CARGO_TARGET_DIR");
    shell
}

/// Runs a recipe on a project whose one guilty test runs `$JIT overlap $TWIN`, with the fault and without.
#[track_caller]
fn assert_recipe_blames(heading: &str, project: &[(&str, &str)], guilty: &str) {
    let folder = tempfile::Builder::new().prefix("a project").tempdir().unwrap();
    write_files(&folder, project);
    for twin in ["", "fixed"] {
        let mut shell = shell(&recipe(heading));
        let run = output(shell.env("JIT", build_c("faults.c", &[])).env("TWIN", twin).current_dir(&folder));
        assert_eq!(run.status.code(), Some(if twin.is_empty() { 66 } else { 0 }), "{}", text(&run.stderr));
        let failed = cases(folder.path().join("jitsan.xml")).into_iter().filter(|it| it.ends_with(" failure"));
        assert_eq!(Vec::from_iter(failed), Vec::from_iter(twin.is_empty().then(|| format!("{guilty} failure"))));
        assert_eq!(results(folder.path().join("jitsan.sarif")).len(), usize::from(twin.is_empty()));
    }
}

#[test]
fn the_recipe_for_a_cargo_workspace() {
    let manifest = |name| format!("[package]\nname = '{name}'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n");
    let guilty = r#"#[test] fn runs_the_jit_in_a_child() {
        assert!(std::process::Command::new("sh").args(["-c", "\"$JIT\" overlap $TWIN"]).status().unwrap().success());
    }"#;
    let project = [
        ("Cargo.toml", "[workspace]\nmembers = ['a', 'z']\nresolver = '3'\n"),
        ("a/Cargo.toml", &manifest("a")),
        ("a/lib.rs", guilty),
        ("z/Cargo.toml", &manifest("z")),
        ("z/lib.rs", "#[test] fn has_its_runner() { assert!(std::env::var(\"OWN\").is_ok()) }"),
        (".cargo/config.toml", "[target.x86_64-unknown-linux-gnu]\nrunner = 'env OWN=1'\n"),
    ];
    assert_recipe_blames("cargo", &project, "runs_the_jit_in_a_child");

    let folder = tempfile::tempdir().unwrap();
    write_files(&folder, &project);
    let without_jit = output(shell(&recipe("cargo")).env("JIT", "true").current_dir(&folder));
    assert_eq!(without_jit.status.code(), Some(67), "{}", text(&without_jit.stderr));
}

#[test]
fn the_recipes_for_ctest_pytest_and_lit() {
    let ctest = "add_test(sound true)\nadd_test(jit $ENV{JIT} overlap $ENV{TWIN})\n";
    assert_recipe_blames("ctest", &[("build/CTestTestfile.cmake", ctest)], "jit");

    let pytest = "import os\ndef test_sound(): pass\ndef test_jit(): assert os.system('$JIT overlap $TWIN') == 0\n";
    assert_recipe_blames("pytest", &[("test_it.py", pytest)], "test_it.py::test_jit");

    let lit = "import lit.formats, os\nconfig.name = 'suite'\nconfig.suffixes = ['.test']\n\
               config.test_format = lit.formats.ShTest()\n\
               config.substitutions.append(('%jit', os.environ['JIT'] + ' overlap ' + os.environ['TWIN']))\n";
    let project = [("test/lit.cfg", lit), ("test/sound.test", "RUN: true"), ("test/jit.test", "RUN: %jit")];
    assert_recipe_blames("lit", &project, "suite :: jit.test");
}

#[test]
fn the_jobs_fit_their_services_schemas_and_run_a_tested_recipe() {
    let folder = tempfile::tempdir().unwrap();
    for (heading, schema) in [("GitHub Actions", "vendor.github-workflows"), ("GitLab", "vendor.gitlab-ci")] {
        let job = recipe(heading);
        assert!(recipe("cargo").lines().all(|line| job.contains(line)));
        write_files(&folder, &[("job.yml", &job)]);
        stdout(command(python_tool("check-jsonschema"), &["--builtin-schema", schema, "job.yml"]).current_dir(&folder));
    }
}

#[test]
fn sarif_points_into_the_repository_with_fingerprints_that_survive_a_move() {
    let source = fs::read_to_string(subject("faults.c")).unwrap();
    let in_a_checkout = |padding: &str| {
        let (root, source) = (tempfile::tempdir().unwrap(), format!("{padding}{source}"));
        write_files(&root, &[(".git/HEAD", ""), ("my src/faults.c", &source), ("build/made", "")]);
        let build = root.path().join("build");
        stdout(
            command("gcc", &["-g", "-pthread", "-I", &format!("{ROOT}/tests/subjects/toy"), "../my src/faults.c"])
                .current_dir(&build),
        );
        let script = "./a.out overlap; ./a.out image_freed";
        assert_eq!(jitsan(&build, &["check", "--sarif=run.sarif", "--trace=trace", "sh", "-c", script]).0, 66);
        assert_eq!(jitsan(&build, &["report", "--sarif=again.sarif", "trace"]).0, 66);
        assert_eq!(results(build.join("again.sarif")), results(build.join("run.sarif")));
        root
    };
    let (first, moved) = (in_a_checkout(""), in_a_checkout("\n\n\n"));
    assert_valid_sarif(&first, &["build/run.sarif"]);
    let [first, moved] = [first, moved].map(|root| results(root.path().join("build/run.sarif")));
    assert!(first.len() == 2 && first[0]["partialFingerprints"] != first[1]["partialFingerprints"]);
    for (first, moved) in first.iter().zip(&moved) {
        let [here, there] = [first, moved].map(|result| &result["locations"][0]["physicalLocation"]);
        assert_eq!(here["artifactLocation"]["uri"], "my%20src/faults.c");
        assert_eq!(there["region"]["startLine"], here["region"]["startLine"].as_u64().unwrap() + 3);
        assert_eq!(first["partialFingerprints"], moved["partialFingerprints"]);
        assert!(first["partialFingerprints"]["primaryLocationLineHash"].is_string(), "GitHub reads no other");
    }
}

#[test]
fn sarif_is_valid_for_stress_for_no_findings_and_for_odd_names() {
    let folder = tempfile::tempdir().unwrap();
    jitsan(&folder, &["report", &fixture("v1.stress.json"), "--sarif=finding"]);
    jitsan(&folder, &["stress", "--rounds=1", "--sarif=order", "false"]);
    jitsan(&folder, &["check", "--sarif=nothing", "true"]);
    jitsan(&folder, &["check", "--sarif=odd", "--junit=xml", &build_c("many.c", &[]), "1", "<a>[b](c)\x1b{0}"]);
    let files = ["finding", "order", "nothing", "odd"];
    assert_valid_sarif(&folder, &files);
    let rules = files.map(|file| results(folder.path().join(file)).first().map(|it| it["ruleId"].clone()));
    assert_eq!(json!(rules), json!(["code-overlap", "failing-order", null, "code-overlap"]));
    assert_eq!(cases(folder.path().join("xml")), ["many failure"]);
    for file in files {
        let log = fs::read_to_string(folder.path().join(file)).unwrap();
        assert!(["debuggers: ", "unwinder: ", "perf: "].iter().all(|line| log.contains(line)), "{file}: {log}");
    }
}

#[test]
fn junit_calls_no_run_a_success_that_has_not_earned_it() {
    let (folder, faults) = (tempfile::tempdir().unwrap(), build_c("faults.c", &[]));
    for (arguments, case) in [
        (&[&faults, "overlap", "fixed"][..], "faults"),
        (&["true"], "true skipped"),
        (&["false"], "false error"),
        (&["--require-jit", "true"], "true error"),
    ] {
        jitsan(&folder, &[&["check", "--junit=xml"], arguments].concat());
        assert_eq!(cases(folder.path().join("xml")), [case]);
    }
}

#[test]
fn names_are_expanded_only_on_request_and_their_reports_merge() {
    let (folder, faults) = (tempfile::tempdir().unwrap(), build_c("faults.c", &[]));
    jitsan(&folder, &["check", "--json=%e-%p", "true"]);
    fs::remove_file(folder.path().join("%e-%p")).unwrap();
    let (status, message) = jitsan(&folder, &["check", "--expand", "--json=%q", "true"]);
    assert!(status == 125 && message.contains("%p, %e and %%"), "{message}");

    let run = |scenario: &str| {
        let mut check = command(JITSAN, &["check", "--expand", "--json=%e-%p-100%%", &faults, scenario]);
        let mut child = check.current_dir(&folder).stderr(std::process::Stdio::null()).spawn().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(66));
        format!("faults-{}-100%", child.id())
    };
    let files = ["overlap", "image_freed", "overlap"].map(run);
    let merging = output(Command::new(JITSAN).args(["report", "--json=all"]).args(&files).current_dir(&folder));
    let merged = json(folder.path().join("all"));
    let summary = |it: &Value| json!([it["rule"], it["count"], it["process_count"]]);
    let findings = Value::from_iter(merged["findings"].as_array().unwrap().iter().map(summary));
    assert_eq!((merging.status.code(), findings), (Some(66), json!([["code-overlap", 2, 2], ["stale-entry", 1, 1]])));
    let registered = files.iter().map(|file| json(folder.path().join(file))["registered"].as_u64().unwrap());
    assert_eq!(merged["registered"], registered.sum::<u64>());
}
