//! No report and no input is lost to an output.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use tempfile::TempDir;

use crate::support::*;

const OLD: &str = "the last report\n";

/// A folder in which each of these files holds [`OLD`].
fn folder_with(names: &[&str]) -> TempDir {
    let folder = public_folder();
    names.iter().for_each(|name| fs::write(folder.path().join(name), OLD).unwrap());
    folder
}

fn read(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

#[track_caller]
fn assert_untouched(folder: &TempDir, names: &[&str]) {
    names.iter().for_each(|name| assert_eq!(read(folder, name), OLD, "{name}"));
    assert_eq!(fs::read_dir(folder).unwrap().count(), names.len());
}

/// The status and standard error of a script in which `$0` is jitsan.
fn shell(folder: &TempDir, script: &str, arguments: &[&str]) -> (i32, String) {
    let run = output(command("bash", &["-c", script, JITSAN]).args(arguments).current_dir(folder));
    (run.status.code().unwrap(), text(&run.stderr))
}

/// The system call behind the C library's `poll`.
#[cfg(target_arch = "x86_64")]
const POLL: libc::c_long = libc::SYS_poll;
#[cfg(target_arch = "aarch64")]
const POLL: libc::c_long = libc::SYS_ppoll;

#[test]
fn a_run_that_cannot_start_leaves_the_last_reports() {
    let names = ["json", "html", "trace"];
    let folder = folder_with(&names);
    assert_eq!(jitsan(&folder, &["check", "--json=json", "--html=html", "--trace=trace", "mistyped"]).0, 127);
    assert_eq!(jitsan(&folder, &["check", "--json=json", "--html=absent/html", "--trace=trace", "true"]).0, 125);
    assert_eq!(jitsan(&folder, &["stress", "--json=json", "--junit=absent/xml", "--", "true"]).0, 125);
    assert_untouched(&folder, &names);
}

#[test]
fn a_kill_leaves_the_last_reports() {
    let folder = folder_with(&["json", "html"]);
    let mut check = command(JITSAN, &["check", "--json=json", "--html=html", "sh", "-c", "echo; sleep 1000"]);
    let mut check = check.current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(check.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    check.kill().unwrap();
    check.wait().unwrap();
    assert_untouched(&folder, &["json", "html"]);
}

#[test]
fn a_replacement_keeps_the_link_and_the_permissions() {
    let folder = folder_with(&["real"]);
    fs::set_permissions(folder.path().join("real"), Permissions::from_mode(0o600)).unwrap();
    symlink("real", folder.path().join("link")).unwrap();
    assert_eq!(jitsan(&folder, &["check", "--json=link", "true"]).0, 0);
    assert!(folder.path().join("link").is_symlink() && json(folder.path().join("real"))["schema"] == 1);
    assert_eq!(fs::metadata(folder.path().join("real")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_stream_is_appended_to() {
    let folder = folder_with(&["out", "third"]);
    let script = r#""$0" check --json /dev/stdout --trace /dev/fd/3 echo printed >>out 3>>third
                    "$0" check --json /dev/stdout echo printed >new"#;
    assert_eq!(shell(&folder, script, &[]).0, 0);
    assert!(read(&folder, "out").starts_with(&format!("{OLD}printed\n{{")));
    assert!(read(&folder, "third").starts_with(&format!("{OLD}{{\"jitsan_trace\"")));
    assert!(read(&folder, "new").starts_with("printed\n{"));
}

#[test]
fn an_output_never_overwrites_an_input_or_another_output() {
    let folder = folder_with(&["input"]);
    fs::copy(fixture("v1.trace"), folder.path().join("trace")).unwrap();
    shell(&folder, "mkdir sub; ln input hard; ln -s future dangling; chmod +x input", &[]);
    for script in [
        r#""$0" report trace --html ./trace"#,
        r#""$0" check --trace input ./input"#,
        r#"PATH=$PWD "$0" check --json hard input"#,
        r#""$0" check --json input sh input"#,
        r#""$0" check --json input true --config=input"#,
        r#""$0" check --json input cat <input"#,
        r#""$0" check --json /dev/stdin true <input"#,
        r#""$0" check --json /dev/fd/3 --html third true 3>third"#,
        r#"PATH=$PWD:$PATH "$0" check --json hard env input"#,
        r#""$0" stress --junit input -- sh input"#,
        r#""$0" check --json future --html sub/../future true"#,
        r#""$0" check --json future --html dangling true"#,
    ] {
        let (status, said) = shell(&folder, script, &[]);
        assert!(status == 125 && said.contains("would be overwritten"), "{script}: {said}");
    }
    assert_eq!(
        (read(&folder, "input"), read(&folder, "trace")),
        (OLD.into(), text(&fs::read(fixture("v1.trace")).unwrap()))
    );
}

#[test]
fn no_output_of_any_command_replaces_a_trace_a_core_or_a_program() {
    let folder = public_folder();
    assert_eq!(jitsan(&folder, &["check", "--trace=today", "true"]).0, 0);
    let traces = [fs::read_to_string(fixture("v1.fork.trace")).unwrap(), read(&folder, "today")];
    let traces = traces.iter().flat_map(|trace| ways_to_save(trace)).map(|bytes| (bytes, "a trace"));
    let program = fs::read("/bin/true").unwrap();
    let core = [&program[..16], &libc::ET_CORE.to_le_bytes(), &program[18..]].concat();
    let others = [(program, "a program"), (b"#!/bin/sh\n".into(), "a program"), (core, "a core")];

    let replay = format!("replay {} --json kept", fixture("v1.stress.json"));
    for (bytes, what) in traces.chain(others) {
        fs::write(folder.path().join("kept"), &bytes).unwrap();
        let options = ["json", "html", "junit", "sarif", "write-suppressions", "trace"];
        let options = options.iter().filter(|&&option| (option, what) != ("trace", "a trace"));
        let checks = options.map(|option| format!("check --{option} kept touch ran"));
        let others = [
            "stress --junit kept -- touch ran",
            "report --html kept today",
            "inspect --json kept --core today",
            "doctor --json kept",
            "run --dump-object-file --object-filename kept absent.ll",
            &replay,
        ];
        for words in checks.chain(others.map(String::from)) {
            let (status, said) = jitsan(&folder, &Vec::from_iter(words.split(' ')));
            assert!(status == 125 && said.contains(&format!("kept is {what}, and would be")), "{words}: {said}");
        }
        assert!(fs::read(folder.path().join("kept")).unwrap() == bytes && !folder.path().join("ran").exists());
    }
}

#[test]
fn a_glob_in_the_place_of_an_output_costs_no_input() {
    let folder = public_folder();
    let record = r#"for run in a b c; do
        "$0" check --trace $run.trace --json $run.json echo $run && "$0" stress --rounds 1 --json $run.stress true
    done"#;
    assert_eq!(shell(&folder, record, &[]).0, 0);
    let inputs = || ["a.trace", "a.json", "a.stress"].map(|name| read(&folder, name));
    let before = inputs();
    for option in ["--html", "--junit", "--json"] {
        for glob in ["*.trace", "*.json", "[ab].json", "*.stress"] {
            let (status, said) = shell(&folder, &format!(r#""$0" report {option} {glob}"#), &[]);
            assert!(status == 125 && said.contains("would be overwritten"), "{option} {glob}: {said}");
        }
    }
    assert_eq!(inputs(), before);
}

#[test]
fn an_output_replaces_an_older_one_of_its_kind() {
    let script = r#"set -e; for again in 1 2; do
        for run in run-1 run-2; do
            "$0" check --trace $run.trace --json $run.json --html page --junit xml --sarif sarif true
            "$0" stress --rounds 1 --json $run.stress true
        done
        "$0" report --json all.json run-*.json
        "$0" report --json all.stress run-*.stress
        "$0" report --json run-1.json run-1.trace
        "$0" report --json=run-1.json run-2.json
    done"#;
    let (status, said) = shell(&public_folder(), script, &[]);
    assert_eq!(status, 0, "{said}");
}

#[test]
fn a_dumped_object_never_replaces_its_source() {
    let folder = folder_with(&["in.ll"]);
    let (status, said) = jitsan(&folder, &["run", "--dump-object-file", "--object-filename=./in.ll", "in.ll"]);
    assert!(status == 125 && said.contains("would be overwritten"), "{said}");
    assert_untouched(&folder, &["in.ll"]);
}

#[test]
fn a_file_size_limit_costs_only_the_output() {
    let folder = folder_with(&["html"]);
    let script = r#"ulimit -f 1; "$0" check --trace trace --html html sh -c '"$0" overlap; echo finished >&2' "$1""#;
    let (status, said) = shell(&folder, script, &[&build_c("faults.c", &[])]);
    assert!(
        status == 125 && ["finished", "code-overlap", "File too large"].iter().all(|it| said.contains(it)),
        "{said}"
    );
    assert_eq!(read(&folder, "html"), OLD);
    assert_eq!(shell(&folder, r#"ulimit -f 0; "$0" check sh -c 'echo >file'"#, &[]).0, 128 + libc::SIGXFSZ);
}

#[test]
fn the_report_waits_for_room_in_a_stream_that_the_program_has_left_full() {
    let mut check = command(JITSAN, &["check", &build_c("faults.c", &[]), "leaves_its_stderr_full"]);
    let mut check = check.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(check.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let tracer = fs::read_to_string(format!("/proc/{0}/task/{0}/children", check.id())).unwrap();
    let waiting = format!("/proc/{}/syscall", tracer.trim());
    wait_until(|| {
        check.try_wait().unwrap().is_some()
            || fs::read_to_string(&waiting).is_ok_and(|call| call.starts_with(&format!("{POLL} ")))
    });
    let mut said = String::new();
    check.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(check.wait().unwrap().code() == Some(66) && said.contains("error[code-overlap]"), "{}", said.trim());
}

#[test]
fn junit_is_well_formed_whatever_a_test_is_called() {
    let folder = public_folder();
    let mut report = json(fixture("v1.stress.json"));
    report["suites"][0]["tests"].as_array_mut().unwrap().push("a\u{ffff}b\u{202e}c\u{1}".into());
    report["error"] = "first\u{fffe}\nsecond".into();
    fs::write(folder.path().join("report"), report.to_string()).unwrap();
    jitsan(&folder, &["report", "report", "--junit=xml"]);
    let names = "import xml.etree.ElementTree as x; print(*(it.get('name') for it in x.parse('xml').iter('testcase')))";
    let names = stdout(command(python_tool("python"), &["-c", names]).current_dir(&folder));
    assert!(names.contains(r"a\u{ffff}b\u{202e}c\u{1}"), "{names}");
}
