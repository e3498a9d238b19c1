//! Code that runs without a name, each case with its corrected twin. perf says whether jitsan is right.

use std::fs;
use std::process::Command;

use crate::support::perf::{Recording, remove_maps};
use crate::support::server::*;
use crate::support::*;

fn profiles(arguments: &[&str]) -> Command {
    command(build_c("profiles.c", &["-O0"]), arguments)
}

fn run(options: &[&str], program: &Command) -> Checked {
    let run = check_with(options, program);
    remove_maps(&run.stdout);
    run
}

/// Both give about this percentage of named samples.
#[track_caller]
fn assert_perf_agrees(program: &Command, run: &Checked, percent: f64) {
    let recording = Recording::of(program, &[]);
    let shares = [run.coverage("perf"), recording.coverage()];
    remove_maps(&recording.stdout);
    // A busy machine gives one half of a run more samples than the other. An emulator samples a first instruction too.
    let tolerance = if percent % 100.0 == 0.0 { by_cpu(0.0, 2.0) } else { 40.0 };
    assert!(shares.iter().all(|share| (share - percent).abs() <= tolerance), "{shares:?}\n{}", run.stderr);
}

#[track_caller]
fn fault(scenario: &str, rule: &str, words: &str, percent: f64) {
    let (faulty, fixed) = (profiles(&[scenario]), profiles(&[scenario, "fixed"]));
    let checked = run(&[], &faulty);
    assert!(
        checked.labels().first() == Some(&format!("warning[{rule}]")) && checked.stderr.contains(words),
        "{}",
        checked.stderr
    );
    assert!(
        checked.has("undescribed-code") && checked.findings()[1..].iter().all(|it| it["follows"] == 0),
        "{}",
        checked.stderr
    );
    assert_perf_agrees(&faulty, &checked, percent);

    let checked = run(&["--deny-warnings", "--deny-unchecked", "--require=perf=100"], &fixed);
    assert_eq!(checked.status, 0, "{}", checked.stderr);
    assert_perf_agrees(&fixed, &checked, 100.0);
}

macro_rules! faults {
    ($($scenario:ident => $rule:literal $words:literal $percent:literal,)*) => {$(
        #[test]
        fn $scenario() {
            fault(stringify!($scenario), $rule, $words, $percent);
        }
    )*};
}

faults! {
    stub_left_out => "undescribed-code" "bytes after kernel" 50.0,
    in_place_of_a_library => "undescribed-code" "perf has no name" 50.0,
    never_flushed => "undescribed-code" "100% of" 0.0,
    in_decimal => "misplaced-code" "in hexadecimal" 0.0,
    cut_to_32_bits => "misplaced-code" "all its 64 bits" 0.0,
    staging_buffer => "misplaced-code" "never executable; the code is at" 0.0,
    file_backed => "bad-perf-map" "mapped from /memfd:code" 0.0,
    name_first => "bad-perf-map" "perf cannot parse 1 line" 0.0,
    size_zero => "bad-perf-map" "a size of 0" 0.0,
    short_name => "bad-perf-map" "under three characters" 0.0,
}

#[test]
fn what_perf_names_is_no_finding() {
    for scenario in ["lines_for_data", "child_runs_inherited_code"] {
        let checked = run(&["--deny-warnings", "--deny-unchecked"], &profiles(&[scenario]));
        assert_eq!(checked.status, 0, "{}", checked.stderr);
        assert_perf_agrees(&profiles(&[scenario]), &checked, 100.0);
    }
}

#[test]
fn an_overlap_says_which_name_perf_gives() {
    let mut wrong = 0;
    for hot in (0..40).step_by(5) {
        let mut program = profiles(&["crowded"]);
        let checked = run(&[], program.env("HOT", hot.to_string()));
        let recording = Recording::of(&program, &[]);
        let shown =
            Vec::from_iter(recording.names_in_jit_code().into_keys()).join(" ").replace("[unknown]", "a bare address");
        remove_maps(&recording.stdout);
        let is_right = shown == format!("function_{hot}");
        let words =
            if is_right { "gets the wrong name".to_owned() } else { format!("shows function_{hot} as {shown} (100%)") };
        assert!(checked.stderr.contains(&words), "perf shows {shown}\n{}", checked.stderr);
        assert_eq!(roles(checked.finding("perf-overlap")).contains(&"run-misnamed"), !is_right);
        wrong += u32::from(!is_right);
    }
    assert!(wrong > 0);
}

#[test]
fn other_code_under_a_like_line_is_no_alias_and_its_suppression_hides_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let first = run(&["--write-suppressions=known"], profiles(&["replaced_at_once"]).current_dir(&folder));
    assert!(first.stderr.contains("it shows kernel as first_name (100%)"), "{}", first.stderr);
    run(&[], &profiles(&["replaced_at_once", "fixed"])).assert_clean();

    let status = |scenario| {
        run(&["--suppressions=known", "--deny-warnings"], profiles(&[scenario]).env("HOT", "0").current_dir(&folder))
            .status
    };
    assert_eq!(["replaced_at_once", "crowded"].map(status), [0, 66]);
}

#[test]
fn a_broken_chain_of_frame_pointers_is_placed() {
    for (arguments, is_broken) in
        [(&["frame_pointer_not_kept"][..], true), (&["frame_pointer_not_kept", "fixed"], false)]
    {
        let checked = run(&[], &profiles(arguments));
        let is_noted = checked.stderr.contains("the chain of frame pointers breaks in kernel");
        assert!(is_noted == is_broken && checked.findings().is_empty(), "{}", checked.stderr);

        let recording = Recording::of(&profiles(arguments), &["-g"]);
        let stacks = recording.script("ip,sym");
        remove_maps(&recording.stdout);
        let mut through_kernel = stacks.split("\n\n").filter(|stack| stack.contains(" kernel"));
        assert_eq!(through_kernel.next().unwrap().contains(" main"), !is_broken, "{stacks}");
    }
}

#[test]
fn debuggers_answer_as_of_each_sample() {
    let early = run(&["--require=gdb=95,perf=95"], &profiles(&["withdrawn_early"]));
    assert!(early.labels() == ["warning[undescribed-code]"] && early.stderr.contains("no debugger entry names"));
    assert!(early.status == 67 && early.stderr.contains("gdb was required to explain 95%"), "{}", early.stderr);

    let fixed = run(&["--require=gdb=100,perf=100"], &profiles(&["withdrawn_early", "fixed"]));
    fixed.assert_clean();
    for line in ["gdb names 100% of", "the unwinder has rules for 0% of", "perf names 100% of"] {
        assert!(fixed.stderr.contains(line), "{}", fixed.stderr);
    }
}

#[test]
fn the_rate_can_be_set_and_a_share_of_no_samples_does_not_pass() {
    let off = run(&["--sample-rate=0", "--require=perf=50"], &profiles(&["stub_left_out"]));
    assert!(off.status == 67 && off.json["coverage"]["samples"] == 0 && off.findings().is_empty(), "{}", off.stderr);
    for option in ["--sample-rate=10001", "--require=perf=101", "--require=perf=", "--require=lldb=1"] {
        assert_eq!(jitsan(ROOT, &["check", option, "--", "true"]).0, 125, "{option}");
    }
}

#[test]
fn a_running_server_is_sampled_with_the_lines_from_before() {
    let mut server = Server::start(&mut profiles(&["serves"]));
    let printed = server.read_until("serving");
    let (status, report) =
        jitsan(ROOT, &["check", "--pid", &server.id().to_string(), "--duration=1", "--require=gdb=100,perf=100"]);
    remove_maps(&printed);
    assert_eq!(status, 0, "{report}");
}

#[test]
fn traces_suppressions_stress_and_every_report_have_the_new_rules() {
    let folder = tempfile::tempdir().unwrap();
    let live = run(&["--trace=trace", "--write-suppressions=known"], profiles(&["stub_left_out"]).current_dir(&folder));
    assert_eq!(
        jitsan(&folder, &["report", "trace", "--json=later", "--html=page", "--sarif=sarif", "--deny-warnings"]).0,
        66
    );
    assert_eq!(live.json, json(folder.path().join("later")));
    for file in ["page", "sarif"] {
        let report = fs::read_to_string(folder.path().join(file)).unwrap();
        assert!(report.contains("undescribed-code") && report.contains("perf names"), "{file}");
    }
    let again = run(&["--suppressions=known", "--deny-warnings"], profiles(&["stub_left_out"]).current_dir(&folder));
    assert!(again.status == 0 && again.json["suppressed"] == 1, "{}", again.stderr);

    let program = profiles(&[]).get_program().to_str().unwrap().to_owned();
    let stress = output(
        command(JITSAN, &["stress", "--rounds=1", "--require=gdb=95", "--", &program, "withdrawn_early"])
            .current_dir(&folder),
    );
    assert!(
        stress.status.code() == Some(67) && text(&stress.stderr).contains("warning[undescribed-code]"),
        "{stress:?}"
    );
}
