//! Each fault of a jitdump, with its corrected twin. `perf inject --jit` says whether jitsan is right.

use std::fs;
use std::process::Command;

use crate::support::perf::Recording;
use crate::support::server::*;
use crate::support::*;

/// The program, and the folder that it writes its dump into.
fn dumps(arguments: &[&str]) -> (Command, tempfile::TempDir) {
    let (mut program, folder) = (command(build_c("dumps.c", &["-O0"]), arguments), tempfile::tempdir().unwrap());
    program.current_dir(&folder);
    (program, folder)
}

fn run(options: &[&str], arguments: &[&str]) -> Checked {
    check_with(options, &dumps(arguments).0)
}

/// What perf makes of a dump when all is well.
#[derive(Clone, Copy, PartialEq)]
enum Shows {
    NoFailure,
    Name,
    Line,
    Caller,
    Instructions,
}

impl Shows {
    fn in_perf(self, arguments: &[&str]) -> bool {
        let (program, folder) = dumps(arguments);
        let options =
            if self == Self::Caller { &["--call-graph=dwarf,2048", "--freq=200"][..] } else { &["--freq=500"] };
        let recording = Recording::of(&program, options);
        match (self, recording.inject()) {
            (Self::NoFailure, has_succeeded) => has_succeeded,
            (_, false) => panic!("perf inject has failed"),
            (Self::Name, true) => recording.names_in_jit_code().keys().eq(["kernel"]),
            (Self::Line, true) => recording.source_lines("kernel").contains("toy.src:7"),
            (Self::Caller, true) => {
                // Outside the function's frame, perf can find the caller without rules. So one sample proves nothing.
                let stacks = recording.stacks();
                let in_kernel = stacks.iter().filter(|stack| stack.split(' ').next() == Some("kernel"));
                let (right, wrong): (Vec<_>, Vec<_>) = in_kernel.partition(|it| it.split(' ').nth(1) == Some("spin"));
                assert_ne!(right.len(), wrong.len(), "{stacks:?}");
                right.len() > wrong.len()
            }
            (Self::Instructions, true) => {
                let listing = output(command("sh", &["-c", "objdump --disassemble jitted-*.so"]).current_dir(&folder));
                text(&listing.stdout)
                    .lines()
                    .any(|line| line.contains(" 80:") && line.ends_with(by_cpu("sub    $0x18,%rsp", "[sp, #-32]!")))
            }
        }
    }
}

#[track_caller]
fn fault(scenario: &str, rule: &str, words: &str, shows: Shows) {
    let faulty = run(&[], &[scenario]);
    let [first, rest @ ..] = faulty.findings() else { panic!("{}", faulty.stderr) };
    assert!(faulty.labels()[0] == format!("warning[{rule}]") && faulty.status == 0, "{}", faulty.stderr);
    assert!(faulty.stderr.contains(words) && rest.iter().all(|it| it["follows"] == 0), "{}", faulty.stderr);
    let says_that_perf_fails = first["effect"].as_str().unwrap().contains("--jit` fails");
    assert_eq!(says_that_perf_fails, shows == Shows::NoFailure);

    let fixed = run(&["--require=perf=100"], &[scenario, "fixed"]);
    fixed.assert_clean();
    assert_eq!([shows.in_perf(&[scenario]), shows.in_perf(&[scenario, "fixed"])], [false, true]);
}

macro_rules! faults {
    ($($scenario:ident => $rule:literal $words:literal $shows:ident,)*) => {$(
        #[test]
        fn $scenario() {
            fault(stringify!($scenario), $rule, $words, Shows::$shows);
        }
    )*};
}

faults! {
    bad_flags => "bad-dump" "has the flags 0x" NoFailure,
    bad_version => "bad-dump" "has version 2" NoFailure,
    bad_magic => "bad-dump" "magic number" NoFailure,
    header_never_flushed => "bad-dump" "ends before its header does" NoFailure,
    never_mapped => "bad-dump" "was never mapped" Name,
    mapped_for_reading => "bad-dump" "was never mapped" Name,
    named_otherwise => "bad-dump" "profile.bin is a jitdump" Name,
    wall_clock => "bad-dump" "lies in the future" Name,
    time_zero => "bad-dump" "has the time 0" Name,
    stamped_late => "undescribed-code" "in kernel" Name,
    other_process => "bad-dump" "the ids of process 1," Name,
    repeated_index => "bad-dump" "has the index 0" Name,
    move_has_another_index => "bad-dump" "which no load has" Name,
    name_overflows => "bad-dump" "do not fit" Instructions,
    other_bytes => "bad-dump" "has other bytes" Instructions,
    padding_after_code => "bad-dump" "has other bytes" Instructions,
    staging_buffer => "misplaced-code" "the dump's load for kernel" Name,
    cut_short => "bad-dump" "at offset 40" Name,
    cut_short_beside_a_thread => "bad-dump" "at offset 40" Name,
    size_too_small => "bad-dump" "has no record at offset 102" Name,
    interleaved => "bad-dump" "is interleaved" Name,
    second_header => "bad-dump" "has a second header" Name,
    closed_early => "bad-dump" "which closes it" Name,
    lines_not_paired => "bad-dump" "are not followed by its load (2 times)" Line,
    lines_after_load => "bad-dump" "are not followed by its load" Line,
    lines_are_offsets => "bad-dump" "lie outside its code" Line,
    rules_header_first => "bad-dump" "does not end in an .eh_frame_hdr" Caller,
    rules_for_other_code => "bad-dump" "has no FDE for that code" Caller,
    rules_not_mapped => "bad-dump" "has a mapped_size" Caller,
    rules_over_code => "bad-dump" "is mapped over the code of other" Caller,
    inherited => "dump-lost" "which is the dump of process" Name,
    opened_again => "dump-lost" "such as that of kernel" Name,
    written_over => "dump-lost" "such as that of kernel" Name,
    replaced => "dump-lost" "such as that of kernel" Name,
    opened_again_after_exec => "dump-lost" "such as that of kernel" Name,
}

/// Whether perf fails or converts the times wrongly depends on the machine's clock.
#[test]
fn a_counter_that_is_only_claimed() {
    let faulty = run(&[], &["counter_claimed"]);
    assert!(faulty.finding("bad-dump")["message"].as_str().unwrap().contains("is not by the CPU's counter"));
    let (program, _folder) = dumps(&["counter_claimed"]);
    let recording = Recording::of(&program, &[]);
    assert!(!recording.inject() || !recording.names_in_jit_code().contains_key("kernel"));
}

#[test]
fn both_writers_are_named_with_their_stacks() {
    for (scenario, second_role, functions) in [
        ("inherited", "write-map", ["open_dump", "put_bytes"]),
        ("opened_again", "truncate-map", ["open_dump", "run_with_second_engine"]),
    ] {
        let run = run(&[], &[scenario]);
        let finding = run.finding("dump-lost");
        assert_eq!(roles(finding), ["open-dump", second_role]);
        for (event, function) in finding["events"].as_array().unwrap().iter().zip(functions) {
            assert!(has_frame(event, function, "") && has_frame(event, scenario, "dumps.c"), "{}", run.stderr);
        }
    }
}

#[test]
fn what_perf_accepts_is_no_finding() {
    let scenarios = [
        "tolerated",
        "address_reused",
        "renamed_into_place",
        "appended_by_offset",
        "beside_a_map",
        "made_long_in_advance",
        "by_system_calls",
        "child_runs_inherited_code",
    ];
    for scenario in scenarios {
        let run = run(&["--require=perf=100"], &[scenario]);
        perf::remove_maps(&run.stdout);
        run.assert_clean();
        assert!(Shows::Name.in_perf(&[scenario]), "{scenario}");
    }
}

#[test]
fn a_copy_of_a_dump_and_a_log_with_such_a_name_are_no_dumps() {
    let (program, folder) = dumps(&[]);
    let script =
        r#""$0" address_reused && mkdir out && cp jit-*.dump out && { /bin/echo a; /bin/echo b; } >jit-1.dump"#;
    let run = check_with(&[], command("sh", &["-c", script]).arg(program.get_program()).current_dir(&folder));
    run.assert_clean();
    assert!(run.json["perf"]["records"] == 2 && folder.path().join("jit-1.dump").exists(), "{}", run.stderr);
}

#[test]
fn a_program_may_tidy_its_dump_away_and_is_told_what_that_costs() {
    let run = run(&[], &["removed"]);
    run.assert_clean();
    assert!(run.stderr.contains("was removed or renamed") && !Shows::NoFailure.in_perf(&["removed"]), "{}", run.stderr);
}

#[test]
fn the_file_is_left_as_it_is_and_a_trace_gives_the_same_report() {
    let (program, folder) = dumps(&["repeated_index"]);
    let live = check_with(&["--trace=trace"], &program);
    let dump =
        fs::read_dir(&folder).unwrap().flatten().find(|file| file.path().extension().is_some_and(|it| it == "dump"));
    assert_eq!((dump.unwrap().metadata().unwrap().len(), &live.json["perf"]["records"]), (40 + 87 + 86, &2.into()));
    assert_eq!(jitsan(&folder, &["report", "trace", "--json=later", "--deny-warnings"]).0, 66);
    assert_eq!(live.json, json(folder.path().join("later")));
}

#[test]
fn a_running_server_has_the_names_of_its_dump() {
    let (mut program, _folder) = dumps(&["serves"]);
    let mut server = Server::start(&mut program);
    server.read_until("serving");
    let id = server.id().to_string();
    let (status, report) =
        jitsan(ROOT, &["check", "--pid", &id, "--duration=1", "--require=perf=100", "--deny-warnings"]);
    assert_eq!(status, 0, "{report}");
    wait_until(|| jitsan(ROOT, &["inspect", "--stacks", "--pid", &id]).1.contains("kernel  at 0x"));
}

/// `JITSAN_DUMP_MEGABYTES=1024` gives the figure in the manual.
#[test]
fn memory_does_not_grow_with_the_dump() {
    let kilobytes_for = |megabytes: u32| {
        let (program, folder) = dumps(&["huge", &megabytes.to_string()]);
        let run = check_through(command("time", &["--format=%M", "--output=peak", JITSAN]), &[], &program);
        run.assert_clean();
        assert!(run.json["perf"]["records"].as_u64().unwrap() > u64::from(megabytes) * 12_000);
        fs::read_to_string(folder.path().join("peak")).unwrap().trim().parse::<u64>().unwrap()
    };
    let megabytes = std::env::var("JITSAN_DUMP_MEGABYTES").map_or(200, |it| it.parse().unwrap());
    let (small, large) = (kilobytes_for(50), kilobytes_for(megabytes));
    println!("{small} kB for 50 MiB, and {large} kB for {megabytes} MiB");
    assert!(large < small + small / 8);
}
