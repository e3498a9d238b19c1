//! The rules for perf maps, jitdumps and samples, where they turn on the order of events.

use super::events::site;
use super::{Nameless, summary};
use crate::detector::check::{Checker, Suppressions};
use crate::detector::trace::{
    Address, Clock, DumpEvent, DumpObservation, Event, Load, PerfEvent, PerfLine, PerfObservation, Placements,
    SampleEvent, SampleObservation,
};

const SECOND: u64 = 1_000_000_000;

fn findings<const N: usize>(events: [Vec<Event>; N]) -> String {
    let mut checker = Checker::default();
    events.into_iter().flatten().for_each(|event| checker.observe(event));
    summary(&checker.finish(Suppressions::default(), &mut Nameless))
}

fn map(what: PerfObservation) -> Vec<Event> {
    vec![Event::Perf(PerfEvent { map: 1, what })]
}

fn line(start: u64, name: &str) -> Vec<Event> {
    map(PerfObservation::Lines(vec![PerfLine { start: Address(start), size: 8, name: format!("{name}()") }]))
}

fn replaced() -> Vec<Event> {
    map(PerfObservation::Replaced { site: None })
}

/// Enough samples to be worth a finding.
fn runs(process: u32, at: u64, second: u64) -> Vec<Event> {
    let what = SampleObservation::Ran { at: Address(at), time: second * SECOND, microseconds: 1000, site: None };
    vec![Event::Sample(SampleEvent { process, what }); 10]
}

fn dump(what: DumpObservation) -> Vec<Event> {
    vec![Event::Dump(DumpEvent { dump: 1, what })]
}

fn opened() -> Vec<Event> {
    dump(DumpObservation::Opened { process: 1, path: "jit-1.dump".into(), site: None })
}

/// The process lives from second 1 to second 9.
fn load(start: u64, index: u64, second: u64) -> Vec<Event> {
    let (code, name) = (Address(start).span(8), format!("at_{start}"));
    let load = Load { pid: 1, tid: 1, process: 1, index, time: second * SECOND, code, name: Some(name) };
    let clock = Clock { is_counter: false, lifetime: SECOND..9 * SECOND };
    dump(DumpObservation::Read { records: 1, loads: vec![load], clock })
}

#[test]
fn perf_map_lost() {
    let foreign = || map(PerfObservation::Foreign { site: site(2) });
    assert_eq!(findings([line(0, "f"), replaced(), line(0, "f")]), "");
    assert_eq!(findings([line(0, "f"), replaced(), line(0, "g")]), "warning perf-map-lost");
    assert_eq!(findings([foreign()]), "");
    assert_eq!(findings([line(0, "f"), foreign()]), "warning perf-map-lost");

    let stubs = |count: u64| Vec::from_iter((1..=count).flat_map(|stub| line(8 * stub, "stub")));
    let after_snapshot_of = |count| findings([line(0, "f"), stubs(count), replaced(), stubs(count)]);
    assert_eq!([after_snapshot_of(2), after_snapshot_of(100)], ["warning perf-map-lost", ""]);
}

#[test]
fn perf_overlap() {
    assert_eq!(findings([line(0, "f"), line(8, "g"), line(0, "f")]), "");
    assert_eq!(findings([line(0, "f"), line(7, "g")]), "warning perf-overlap");

    let in_memory = |executable| {
        let placements = Placements { mapped: vec![Address(0).span(16)], executable, ..Placements::default() };
        findings([line(0, "f"), line(7, "g"), map(PerfObservation::Placed(placements))])
    };
    assert_eq!([in_memory(Vec::new()), in_memory(vec![Address(0).span(16)])], ["", "warning perf-overlap"]);
}

#[test]
fn two_names_are_aliases_if_nothing_comes_between_them() {
    let placed = || map(PerfObservation::Placed(Placements::default()));
    assert_eq!(findings([line(0, "f"), line(0, "g"), runs(1, 4, 2), placed()]), "");
    assert_eq!(findings([line(0, "f"), line(0, "g")]), "warning perf-overlap");
    let rewritten = map(PerfObservation::Rewritten(vec![Address(4)]));
    for between in [runs(1, 4, 2), line(8, "h"), rewritten, map(PerfObservation::Outdated)] {
        assert_eq!(findings([line(0, "f"), between, line(0, "g"), placed()]), "warning perf-overlap");
    }
}

#[test]
fn a_line_may_come_late_and_a_loads_time_may_not() {
    assert_eq!(findings([runs(1, 4, 3), line(0, "f")]), "");
    assert_eq!(findings([runs(1, 8, 3), line(0, "f")]), "warning undescribed-code");
    assert_eq!(findings([opened(), runs(1, 4, 3), load(0, 0, 2)]), "");
    assert_eq!(findings([opened(), runs(1, 4, 3), load(0, 0, 4)]), "warning undescribed-code");
}

#[test]
fn a_child_has_the_loads_from_before_its_fork() {
    let what = SampleObservation::Forked { parent: 1, time: 3 * SECOND };
    let forked = || vec![Event::Sample(SampleEvent { process: 2, what: what.clone() })];
    let with_load_at = |second| findings([opened(), load(8, 0, 1), forked(), runs(2, 4, 5), load(0, 1, second)]);
    assert_eq!([with_load_at(2), with_load_at(4)], ["", "warning undescribed-code"]);
}

#[test]
fn bad_dump_and_dump_lost() {
    let truncated = || dump(DumpObservation::Truncated { site: None });
    assert_eq!(findings([opened(), load(0, 0, 2), load(0, 0, 2), load(8, 1, 1)]), "");
    for wrong in [load(8, 0, 2), load(8, 1, 0), load(8, 1, 10)] {
        assert_eq!(findings([opened(), load(0, 0, 2), wrong]), "warning bad-dump");
    }
    assert_eq!(findings([opened(), truncated(), load(0, 0, 2), truncated(), load(0, 0, 2)]), "");
    assert_eq!(findings([opened(), load(0, 0, 2), truncated(), load(8, 0, 2)]), "warning dump-lost");
}
