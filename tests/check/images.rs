//! Images that are untrue, each with its corrected twin. gdb and lldb say whether jitsan is right.

use std::process::Command;

use crate::support::server::*;
use crate::support::*;

fn images(arguments: &[&str]) -> Command {
    command(build_c("images.c", &["-O0"]), arguments)
}

/// What a backtrace from `probe` shows when all is well.
#[derive(Clone, Copy, PartialEq)]
enum Shows {
    Name,
    Line,
    Caller,
    NoWarning,
    /// No section of the image overlaps those of others.
    NoSectionAtZero,
}

impl Shows {
    fn in_gdb(self, program: &Command) -> bool {
        let printed = gdb("break probe\nrun\nbacktrace\nmaint info sections -all-objects ALLOC", program);
        let frame = |number| printed.lines().find(|line| line.starts_with(&format!("#{number} "))).unwrap_or_default();
        assert!(frame(0).contains("probe"), "{printed}");
        match self {
            Self::Name => frame(1).contains("kernel"),
            Self::Line => frame(1).contains("toy.src:7"),
            Self::Caller => frame(2).contains(" run "),
            Self::NoWarning => !printed.contains("past end of file"),
            Self::NoSectionAtZero => !printed.contains("0x00000000->"),
        }
    }

    /// lldb is asked only what it does not work out from the instructions.
    fn in_lldb(self, program: &Command) -> bool {
        let printed = lldb(&["breakpoint set --name probe", "run", "thread backtrace"], program);
        let frame = printed.lines().find(|line| line.contains("frame #1:")).unwrap_or_else(|| panic!("{printed}"));
        frame.contains(if self == Self::Line { "toy.src:7" } else { "kernel" })
    }
}

#[track_caller]
fn fault(scenario: &str, label: &str, words: &str, shows: Shows) {
    let (faulty, fixed) = (images(&[scenario]), images(&[scenario, "fixed"]));
    let run = check_with(&[], &faulty);
    assert!(run.labels() == [label] && run.status == 0 && run.stderr.contains(words), "{}", run.stderr);
    assert!(has_frame(&run.findings()[0]["events"][0], scenario, "images.c"), "{}", run.stderr);
    check_with(&[], &fixed).assert_clean();
    assert_eq!([faulty, fixed].map(|program| shows.in_gdb(&program)), [false, true]);
}

macro_rules! faults {
    ($($scenario:ident => $label:literal $words:expr, $shows:ident,)*) => {$(
        #[test]
        fn $scenario() {
            fault(stringify!($scenario), $label, $words, Shows::$shows);
        }
    )*};
}

faults! {
    nothing_relocated => "warning[misplaced-code]" "the symbols in the image of kernel put code at 0x1040", Name,
    dwarf_not_relocated => "warning[misplaced-code]" "the .debug_info in the image of kernel", Line,
    lines_not_relocated => "warning[misplaced-code]" "the .debug_line in the image of kernel", Line,
    rules_not_relocated => "warning[misplaced-code]" "the frame rules in the image of kernel", Caller,
    offsets_in_a_shared_object => "warning[misplaced-code]" "put code at 0x0,", Name,
    addresses_in_a_relocatable_object => "warning[misplaced-code]" "; the code is at", Name,
    staging_buffer => "warning[misplaced-code]" "never executable; the code is at", Name,
    writable_alias => "warning[misplaced-code]" "never executable; the code is at", Name,
    length_in_old_dwarf => "warning[bad-image]" "has DWARF 3", Line,
    unknown_dwarf => "warning[bad-image]" "cannot be read", Line,
    text_without_bytes => "warning[bad-image]" "SHT_NOBITS", NoWarning,
    allocated_at_zero => "warning[bad-image]" ".eh_frame allocated at address 0", NoSectionAtZero,
    short_symbol => "warning[bad-image]" "the symbol kernel has 4 bytes", Name,
    no_rules => "warning[bad-image]" "keeps no frame pointer", Caller,
    late_prologue => "warning[bad-image]" "from its start on", Caller,
    frame_size_wrong => "warning[wrong-frames]" by_cpu(
        "4 bytes into kernel: they say that the CFA is rsp+16, but it is rsp+48",
        "8 bytes into kernel: they say that the CFA is sp+16, but it is sp+48",
    ), Caller,
    frame_size_wrong_in_debug_frame => "warning[wrong-frames]" by_cpu("`call rdi`", "`blr x0`"), Caller,
}

#[test]
fn lldb_loses_misplaced_names_and_lines_too() {
    for (scenario, shows) in
        [("nothing_relocated", Shows::Name), ("staging_buffer", Shows::Name), ("dwarf_not_relocated", Shows::Line)]
    {
        let programs = [images(&[scenario]), images(&[scenario, "fixed"])];
        assert_eq!(programs.map(|program| shows.in_lldb(&program)), [false, true], "{scenario}");
    }
}

#[test]
fn code_that_comes_after_its_registration_is_not_misplaced() {
    check_with(&[], &images(&["discarded_before_withdrawal"])).assert_clean();
    check_with(&[], &images(&["mapped_after_registration"])).assert_clean();
}

#[test]
fn a_function_that_never_runs_needs_no_rules_unless_that_cannot_be_seen() {
    check_with(&[], &images(&["never_called"])).assert_clean();
    assert_eq!(check_with(&["--no-watchpoints"], &images(&["never_called"])).labels(), ["warning[bad-image]"]);
}

#[test]
fn wrong_rules_count_where_a_run_cannot_be_seen() {
    assert_eq!(check_with(&[], &images(&["frame_size_wrong_in_a_child"])).labels(), ["warning[wrong-frames]"]);
    check_with(&[], &images(&["frame_size_wrong_in_a_child", "fixed"])).assert_clean();
}

/// What `inspect --stacks` says of a scenario that waits inside its function.
fn inspect(scenario: &str) -> String {
    let mut server = Server::start(&mut images(&[scenario]));
    let printed = server.read_until("waiting");
    let (status, report) = jitsan(ROOT, &["inspect", "--stacks", "--pid", &server.id().to_string()]);
    perf::remove_maps(&printed);
    assert_eq!(status, 0, "{report}");
    report
}

#[test]
fn inspect_unwinds_by_debug_frame() {
    let report = inspect("waits_with_debug_frame");
    assert!(
        report.contains("waits_under") && report.contains("no findings") && !report.contains("ends here"),
        "{report}"
    );
}

#[test]
fn inspect_reports_the_symbols_that_it_has_put_right() {
    let report = inspect("waits_with_offsets");
    assert!(report.contains("kernel  at 0x") && report.contains("warning[misplaced-code]"), "{report}");
}

#[test]
fn inspect_takes_names_from_the_perf_map_and_says_why_a_stack_ends() {
    let report = inspect("waits_with_a_map");
    let (_, rest) = report.split_once("from_the_map  at 0x").unwrap_or_else(|| panic!("{report}"));
    assert!(rest.lines().nth(1).unwrap().contains("that frame has no rules, and no frame pointer"), "{report}");
}
