//! Each rule for unwind tables, with its corrected twin, on each unwinder.

use std::process::Command;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unwinder {
    Shared,
    Static,
    NewLibgcc,
    Libunwind,
}

impl Unwinder {
    fn is_at_hand(self) -> bool {
        self != Self::NewLibgcc || has_conda()
    }
}

const UNWINDERS: [Unwinder; 4] = [Unwinder::Shared, Unwinder::Static, Unwinder::NewLibgcc, Unwinder::Libunwind];

fn frames(unwinder: Unwinder, arguments: &[&str]) -> Command {
    let linking = if unwinder == Unwinder::Static { "-static" } else { "-shared-libgcc" };
    let preload = match unwinder {
        Unwinder::NewLibgcc => NEW_LIBGCC,
        Unwinder::Libunwind => LIBUNWIND,
        Unwinder::Shared | Unwinder::Static => "",
    };
    let mut program = command("env", &[&format!("LD_PRELOAD={preload}"), &build_c("frames.c", &[linking])]);
    program.args(arguments);
    program
}

#[track_caller]
fn assert_sound(program: &Command) -> Checked {
    let run = check_with(&["--deny-warnings", "--deny-unchecked", "--require=unwind"], program);
    assert_eq!(run.status, 0, "{program:?}: {}", run.stderr);
    run
}

#[track_caller]
fn fault(scenario: &str, label: &str, words: &str, unwinders: &[Unwinder]) {
    let unwinders = Vec::from_iter(unwinders.iter().filter(|it| it.is_at_hand()));
    assert!(!unwinders.is_empty());
    for &unwinder in unwinders {
        let run = check_with(&[], &frames(unwinder, &[scenario]));
        let [first, rest @ ..] = run.findings() else { panic!("{unwinder:?}: {}", run.stderr) };
        assert!(run.labels()[0] == label && rest.iter().all(|it| it["follows"] == 0), "{unwinder:?}: {}", run.stderr);
        assert!(first["message"].as_str().unwrap().contains(words), "{unwinder:?}: {}", run.stderr);
        assert!(has_frame(&first["events"][0], scenario, "frames.c"), "{unwinder:?}: {}", run.stderr);
        assert_sound(&frames(unwinder, &[scenario, "fixed"]));
    }
}

macro_rules! faults {
    ($($(#[$attribute:meta])? $scenario:ident => $label:literal $words:literal $unwinders:expr,)*) => {$(
        #[test]
        $(#[$attribute])?
        fn $scenario() {
            fault(stringify!($scenario), $label, $words, $unwinders);
        }
    )*};
}

const LIBGCCS: &[Unwinder] = UNWINDERS.split_at(3).0;

faults! {
    table_freed => "error[stale-frames]" "when it was freed" &UNWINDERS,
    table_freed_at_exit => "warning[stale-frames]" "when it was freed" &UNWINDERS,
    table_overwritten => "error[stale-frames]" "when it was changed" &UNWINDERS,
    code_unmapped => "error[stale-frames]" "its code was unmapped" &UNWINDERS,
    code_unmapped_by_a_raw_call => "error[stale-frames]" "its code was unmapped" &UNWINDERS,
    code_moved => "error[stale-frames]" "its code was unmapped" &UNWINDERS,
    code_detached => "error[stale-frames]" "its code was unmapped" &UNWINDERS,
    code_mapped_over => "error[stale-frames]" "its code was unmapped" &UNWINDERS,
    code_mapped_again_with_other_bytes => "error[stale-frames]" "its code was unmapped" &UNWINDERS,
    second_block_freed => "error[stale-frames]" "its code was freed" LIBGCCS,
    #[ignore = "`scripts/test wide conda` runs it"]
    freed_then_deregistered => "error[stale-frames]" "when it was freed" &[Unwinder::NewLibgcc],
    fdes_overlap => "error[frames-overlap]" "has two FDEs" LIBGCCS,
    tables_interleave => "error[frames-overlap]" "is interleaved with" LIBGCCS,
    terminator_is_unreadable => "error[bad-frames]" "does not end with a zero word" LIBGCCS,
    code_unmapped_just_before => "warning[stale-frames]" "its code was unmapped" &UNWINDERS,
    middle_function_unmapped => "error[stale-frames]" "its code was unmapped" LIBGCCS,
    address_reused => "error[frames-overlap]" "still does" &UNWINDERS,
    no_terminator => "error[bad-frames]" "does not end with a zero word" LIBGCCS,
    terminator_lent_by_the_next_table => "error[bad-frames]" "does not end with a zero word" LIBGCCS,
    malformed => "error[bad-frames]" "is malformed at offset" &UNWINDERS,
    never_registered => "error[bad-frames]" "had not been registered" &UNWINDERS,
    deregistered_twice => "error[bad-frames]" "twice" &UNWINDERS,
    wrong_unit => "error[bad-frames]" "takes" &UNWINDERS,
}

#[test]
fn libgcc_does_lose_a_frame_among_interleaved_tables() {
    for &unwinder in LIBGCCS.iter().filter(|it| it.is_at_hand()) {
        assert!(!output(&mut frames(unwinder, &["tables_interleave"])).status.success(), "{unwinder:?}");
    }
}

#[test]
fn a_finding_says_what_this_unwinder_will_do() {
    let debians = by_debian("grows with the square", "it aborts or stops");
    let effects = [debians, debians, "it aborts or stops", "FDE is really a CIE"];
    for (unwinder, words) in UNWINDERS.into_iter().zip(effects).filter(|(it, _)| it.is_at_hand()) {
        let run = check_with(&[], &frames(unwinder, &["wrong_unit"]));
        assert!(run.root_cause("bad-frames")["effect"].as_str().unwrap().contains(words), "{}", run.stderr);
    }
}

#[test]
fn each_registration_counts_once_and_a_programs_own_table_never() {
    for unwinder in UNWINDERS.into_iter().filter(|it| it.is_at_hand()) {
        assert_eq!(assert_sound(&frames(unwinder, &["threads_and_forks"])).unwind_counts(), (801, 802), "{unwinder:?}");
        assert_eq!(assert_sound(&frames(unwinder, &["from_its_first_fde"])).unwind_counts(), (1, 0), "{unwinder:?}");
    }
    for &unwinder in LIBGCCS.iter().filter(|it| it.is_at_hand()) {
        assert_eq!(assert_sound(&frames(unwinder, &["empty_at_first"])).unwind_counts(), (2, 1));
        assert_eq!(assert_sound(&frames(unwinder, &["own_object"])).unwind_counts(), (1, 1));
    }
}

#[test]
fn a_program_that_throws_and_has_no_jit_is_left_alone() {
    for linking in ["-shared-libgcc", "-static"] {
        let run = check(&build("g++", "endings.cpp", &[linking]), &["throw"]);
        assert!(
            run.status == 128 + 6 && run.stderr.contains("no JIT was seen") && run.unchecked().is_empty(),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn a_crash_in_a_later_throw_leads_to_the_memory_manager() {
    let program = frames_outlive_memory();
    let run = check(&program, &[]);
    let finding = run.root_cause("stale-frames");
    // From version 13 on, libgcc reads only the tables that cover a frame.
    let (last, signal) = by_debian(("crash", Some(11)), ("unwind", None));
    assert_eq!(roles(finding), ["register-frames", "freed", last], "{}", run.stderr);
    assert!(
        finding["events"][1].to_string().contains("~SectionMemoryManager")
            && run.json["exit_signal"].as_i64() == signal
    );
    assert!(has_frame(&finding["events"][2], "main", "frames_outlive_memory.cpp"), "{}", run.stderr);
    assert!(
        run.stderr.contains("the unwind table of query was still registered when it was unmapped")
            && run.stderr.contains("call deregisterEHFrames()")
    );
    assert_sound(&command(&program, &["fixed"]));
}

#[test]
fn a_trace_gives_the_same_findings_and_suppressions_apply() {
    let folder = tempfile::tempdir().unwrap();
    let live = check_with(&["--trace=trace"], frames(Unwinder::Shared, &["code_unmapped"]).current_dir(&folder));
    assert_eq!(jitsan(&folder, &["report", "trace", "--json=later", "--html=page"]).0, 66);
    assert_eq!(live.json, json(folder.path().join("later")));
    assert!(std::fs::read_to_string(folder.path().join("page")).unwrap().contains(r#""name":"the unwind table at"#));
    std::fs::write(folder.path().join("known"), "stale-frames:code_unmapped").unwrap();
    assert_eq!(jitsan(&folder, &["report", "trace", "--suppressions=known"]).0, 0);
}
