//! Each rule, on the shortest list of events that breaks it, and on the nearest list that does not.

mod events;
mod fork_locks;
mod frames;
mod profiles;

use self::events::*;
use super::{Checker, Suppressions, Verdict};
use crate::detector::trace::{
    Address, Damage, Ending, Event, Flaw, FoundEntry, Frame, Image, ImageDefect, ListEvent, ListId, Location, Moment,
    Names, Notice, Observation, Part, Point, Release, Unlisted,
};

struct Nameless;

impl Names for Nameless {
    fn frame(&mut self, _: &Frame) -> &[Location] {
        &[]
    }
}

/// Each event comes with the number of its list.
fn verdict(events: impl IntoIterator<Item = (u64, Observation)>) -> Verdict {
    let mut checker = Checker::default();
    checker.name_leaking_tests();
    for (list, what) in events {
        checker.observe(Event::List(ListEvent { list: ListId(list), what }));
    }
    checker.finish(Suppressions::default(), &mut Nameless)
}

/// The findings, as in `error key-reused (missing-free) -> error code-overlap; warning test-leak`.
fn summary(verdict: &Verdict) -> String {
    let parts = verdict.findings.iter().enumerate().map(|(index, finding)| {
        let joint = match finding.follows {
            Some(_) => " -> ",
            None if index > 0 => "; ",
            None => "",
        };
        let cause = finding.cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        format!("{joint}{} {}{cause}", finding.severity, finding.rule)
    });
    parts.chain((!verdict.unchecked.is_empty()).then(|| "unchecked".to_owned())).collect()
}

fn opened(process: u32, owner: u32) -> Observation {
    Observation::Opened { process, owner: module(owner) }
}

/// The summary of one list's whole life.
macro_rules! findings {
    ($($event:expr),* $(,)?) => {
        summary(&verdict([opened(1, 1), $($event.into(),)* Observation::Closed].map(|event| (1, event))))
    };
}

#[test]
fn list_race_and_notify_race() {
    let met = |held, arrived| Observation::Met { held: (held, site(1)), arrived: (arrived, site(2)) };
    assert_eq!(findings![met(Point::Write, Point::Write)], "error list-race");
    assert_eq!(findings![met(Point::Hook, Point::Write)], "error notify-race");
    assert_eq!(findings![met(Point::Write, Point::Hook)], "error notify-race");
    assert_eq!(
        findings![unregister(A), met(Point::Hook, Point::Hook), met(Point::Write, Point::Write)],
        "error list-race -> error notify-race -> error unknown-unregister"
    );
}

#[test]
fn key_reused() {
    let load = |entry| register(entry).keyed();
    assert_eq!(findings![load(A), freeing(), unregister(A), load(B)], "");
    assert_eq!(findings![load(A), load(B)], "error key-reused (missing-free)");
    assert_eq!(findings![load(A), load(B), freeing(), unregister(B)], "error key-reused (missing-free)");
    assert_eq!(findings![load(A), load(B), freeing(), unregister(B), freeing()], "error key-reused (late-free)");
    let aborted = Observation::AbortedLoad { site: site(1), key: KEY };
    assert_eq!(findings![load(A), aborted], "error key-reused (missing-free)");
}

#[test]
fn key_freed_is_an_error_only_if_another_thread_loads_before_the_notice() {
    let (load, other) = (|| register(A).keyed(), |thread| register(B).under_another_key_on(thread));
    let (freed, late) = (|| freed(Part::Key), "warning key-freed (late-free)");
    assert_eq!(findings![load(), freeing(), freed(), other(2)], "");
    assert_eq!(findings![load(), freed()], "warning key-freed (missing-free)");
    assert_eq!(findings![load(), other(2), freed(), freeing()], late);
    assert_eq!(findings![load(), freed(), other(1), freeing()], late);
    assert_eq!(findings![load(), freed(), freeing(), other(2)], late);
    assert_eq!(findings![load(), freed(), other(2), freeing()], "error key-freed (late-free)");
}

#[test]
fn a_notice_for_a_reused_key_is_not_taken_for_the_first_owners() {
    assert_eq!(
        findings![register(A).keyed(), freed(Part::Key), register(B).keyed(), freeing(), unregister(B)],
        "error key-reused (missing-free) -> warning key-freed (missing-free)"
    );
}

#[test]
fn listener_destroyed_and_fork_locked_and_unread_descriptor() {
    let late = Observation::AfterDestructor { destroyed: site(1), site: site(1), key: KEY, is_free: true };
    assert_eq!(findings![late, unregister(A)], "error listener-destroyed -> error unknown-unregister");

    assert_eq!(
        findings![Observation::Unread { site: site(1), instead: module(2) }, register(A)],
        "error unread-descriptor"
    );
}

#[test]
fn hook_mismatch() {
    assert_eq!(
        findings![Observation::WrongHook { site: site(1), hook: module(2) }, register(A)],
        "error hook-mismatch"
    );
}

#[test]
fn bad_descriptor() {
    assert_eq!(findings![hook(Notice::Nothing)], "");
    assert_eq!(findings![hook(Notice::Invalid { action: 3 })], "error bad-descriptor");
    let version_0 = Observation::Hook { site: site(1), version: 0, notice: Notice::Nothing };
    assert_eq!(findings![version_0], "error bad-descriptor");
    let image = Image { defect: Some(ImageDefect::Malformed("it is cut".into())), ..Image::default() };
    assert_eq!(findings![Register { image, ..register(A) }], "error bad-descriptor");
}

#[test]
fn duplicate_register() {
    assert_eq!(findings![register(A), unregister(A), register(A)], "");
    assert_eq!(findings![register(A), register(A)], "error duplicate-register");
}

#[test]
fn list_corrupt_needs_more_than_a_glimpse_of_another_threads_work() {
    let cycle = |moment| audit(moment, |found| found.flaws.push(Flaw::Cycle { entry: A, to: A }));
    assert_eq!(findings![register(A), cycle(alone())], "error list-corrupt");
    assert_eq!(findings![register(A), cycle(beside_others(1)), cycle(beside_others(2))], "unchecked");
    assert_eq!(findings![register(A), cycle(beside_others(1)), cycle(beside_others(1))], "error list-corrupt");
    assert_eq!(findings![register(A), cycle(Moment::Last), ended(&[2])], "unchecked");
    assert_eq!(findings![register(A), cycle(beside_others(1)), cycle(Moment::Last), ended(&[2])], "error list-corrupt");
    assert_eq!(findings![register(A), cycle(Moment::Last), ended(&[])], "error list-corrupt");
}

#[test]
fn list_corrupt_by_a_walk_without_end_or_an_entry_that_was_never_linked() {
    assert_eq!(findings![audit(alone(), |it| it.flaws.push(Flaw::Endless { entries: 9 }))], "error list-corrupt");
    let unlinked = |moment| audit(moment, |it| it.unlisted.push(Unlisted { entry: A, was_ever_listed: false }));
    assert_eq!(findings![register(A), unlinked(alone()), audit(Moment::Last, |_| {}), ended(&[])], "");
    assert_eq!(findings![register(A), unlinked(Moment::Last), ended(&[])], "error list-corrupt");
    let (own, last) = (|| unlinked(beside_others(1)), || unlinked(Moment::Last));
    assert_eq!(findings![register(A), own(), last(), ended(&[2])], "unchecked");
    assert_eq!(findings![register(A), own(), register(B), own(), last(), ended(&[1])], "unchecked");
    assert_eq!(findings![register(A), own(), register(B), own(), last(), ended(&[2])], "error list-corrupt");
}

#[test]
fn missed_notify() {
    let stranger = |moment| audit(moment, |found| found.unannounced.push(B));
    assert_eq!(findings![register(A), stranger(alone()), register(B), audit(Moment::Last, |_| {}), ended(&[])], "");
    assert_eq!(findings![register(A), stranger(Moment::Last), ended(&[])], "error missed-notify");
    assert_eq!(findings![register(A), stranger(Moment::Last), ended(&[2])], "unchecked");
    assert_eq!(findings![register(A), stranger(alone())], "unchecked");
    let gone = audit(Moment::Last, |found| found.unlisted.push(Unlisted { entry: A, was_ever_listed: true }));
    assert_eq!(findings![register(A), gone, ended(&[])], "error missed-notify");
}

#[test]
fn a_change_that_was_cut_short_is_a_fault_only_if_it_was_seen_to_be_over() {
    let stranger = |moment| audit(moment, |found| found.unannounced.push(B));
    let (seen, last) = (|| stranger(beside_others(1)), || stranger(Moment::Last));
    assert_eq!(findings![register(A), seen(), last(), ended(&[1])], "unchecked");
    assert_eq!(findings![register(A), seen(), last(), ended(&[Ending::ANY_THREAD])], "unchecked");
    assert_eq!(findings![register(A), seen(), last(), ended(&[2])], "error missed-notify");
    assert_eq!(findings![register(A), seen(), unregister(A), last(), ended(&[1])], "error missed-notify");
    assert_eq!(findings![register(A), stranger(Moment::Unloading), register(C), last(), ended(&[1])], "unchecked");

    let linked_by =
        |author| Observation::Ended(Ending { halfway: vec![2], authors: vec![(B, author)], ..Ending::default() });
    assert_eq!(findings![last(), linked_by(1)], "error missed-notify");
    assert_eq!(findings![register(A), seen(), unregister(A), last(), linked_by(2)], "unchecked");
}

#[test]
fn a_jit_that_has_announced_late_before_may_be_about_to_again() {
    let stranger = |entry, moment| audit(moment, |found| found.unannounced.push(entry));
    let (late, again) = (stranger(B, alone()), |moment| stranger(C, moment));
    let found = findings![
        register(A),
        late,
        unregister(A),
        register(B),
        again(alone()),
        unregister(B),
        again(Moment::Last),
        ended(&[1])
    ];
    assert_eq!(found, "unchecked");
}

#[test]
fn a_child_does_not_answer_for_a_list_that_it_has_inherited_torn() {
    let stranger = |moment| audit(moment, |found| found.unannounced.push(B));
    assert_eq!(findings![stranger(Moment::Birth), stranger(Moment::Last), ended(&[])], "");
    assert_eq!(findings![stranger(Moment::Birth), unregister(B)], "unchecked");
}

#[test]
fn unknown_unregister() {
    assert_eq!(findings![register(A), unregister(B)], "error unknown-unregister");
    assert_eq!(findings![register(A), unregister(A), unregister(A)], "error unknown-unregister");
}

fn a_is_damaged(moment: Moment) -> Observation {
    audit(moment, |found| found.damaged.push((A, Damage::ImageChanged)))
}

#[test]
fn stale_entry_is_an_error_only_if_the_program_goes_on() {
    assert_eq!(findings![register(A), register(B), a_is_damaged(alone())], "error stale-entry");
    assert_eq!(findings![register(A), a_is_damaged(Moment::Last), ended(&[])], "warning stale-entry");
    let crashed = Observation::Ended(Ending { by_signal: true, ..Ending::default() });
    assert_eq!(findings![register(A), a_is_damaged(Moment::Last), crashed], "error stale-entry");
    let unmapped = || withdrawal(A, Some(Damage::CodeUnmapped), false);
    assert_eq!(findings![register(A).keyed(), freeing(), unmapped()], "");
    assert_eq!(findings![register(A).keyed(), unmapped()], "warning stale-entry");
}

#[test]
fn stale_entry_needs_no_audit_once_the_free_has_been_seen() {
    assert_eq!(findings![register(A), freed(Part::Image), register(B)], "error stale-entry");
    assert_eq!(findings![register(A), freed(Part::Image), unregister(A), register(B)], "warning stale-entry");
    assert_eq!(findings![register(A), freed(Part::Code), register(B)], "");
    let unlinked = |part| Observation::Freed { site: site(1), entry: A, part, how: Release::Heap, linked: false };
    assert_eq!(findings![register(A), unlinked(Part::Image), unregister(A)], "");
    assert_eq!(findings![register(A), unlinked(Part::Entry), unregister(A)], "error stale-entry");
}

#[test]
fn code_overlap() {
    assert_eq!(findings![register(A), register(B)], "");
    assert_eq!(findings![register(A), unregister(A), register(B).at_code_of(A)], "");
    assert_eq!(findings![register(A), register(B).at_code_of(A)], "error code-overlap");
}

#[test]
fn an_entry_may_replace_those_whose_code_it_takes_in() {
    let (merged, kept) = (|| register(C).at_code_of_both(A, B), |entry| withdrawal(entry, None, true));
    assert_eq!(findings![register(A), register(B), merged(), kept(A), kept(B), ended(&[])], "");
    assert_eq!(findings![register(A), register(B), merged(), kept(A), ended(&[])], "error code-overlap");
    assert_eq!(findings![register(A), register(B), merged(), kept(A), ended(&[1])], "unchecked");
    assert_eq!(findings![register(A), merged(), unregister(A)], "error code-overlap");
    assert_eq!(findings![register(A), freed(Part::Code), merged(), kept(A)], "error code-overlap");
    assert_eq!(findings![register(A), merged(), register(Address(0xd0)), kept(A)], "error code-overlap");
}

#[test]
fn a_merge_may_follow_a_patch_and_may_leave_dead_functions_out() {
    let one = |name| register(A).naming(&[name]);
    let (both, kept) = (|| register(C).at_code_of_both(A, B).naming(&["f", "g"]), withdrawal(C, None, true));
    assert_eq!(findings![one("f"), both(), unregister(A)], "");
    assert_eq!(findings![one("other"), both(), unregister(A)], "error code-overlap");
    assert_eq!(findings![both(), one("f"), kept.clone()], "");
    assert_eq!(findings![both(), one("f"), unregister(C)], "error code-overlap");
    assert_eq!(findings![both(), one("other"), kept], "error code-overlap");
}

#[test]
fn a_descriptor_that_announces_an_entry_needs_a_call_of_the_hook() {
    let untold = |halfway: &[u32]| Ending { halfway: halfway.into(), untold: Some(A), ..Ending::default() };
    assert_eq!(findings![Observation::Ended(untold(&[]))], "error missed-notify");
    assert_eq!(findings![Observation::Ended(untold(&[1]))], "unchecked");
}

#[test]
fn a_change_that_was_under_way_at_an_attach_is_excused_once() {
    let stranger = || audit(Moment::Last, |found| found.unannounced.push(B));
    let found =
        FoundEntry { entry: B, image: register(B).image.into(), damage: None, is_running: false, functions: vec![] };
    let settled = Observation::Settled { site: site(0), joined: vec![found], left: Vec::new() };
    assert_eq!(findings![settled, stranger(), ended(&[])], "unchecked");
    assert_eq!(findings![stranger(), ended(&[])], "error missed-notify");
}

#[test]
fn faults_are_cause_and_effect_only_if_one_stack_registered_both_entries() {
    let with = |second: Register| findings![register(A), second, a_is_damaged(alone()), register(C).at_code_of(B)];
    assert_eq!(with(register(B)), "error stale-entry -> error code-overlap");
    assert_eq!(with(register(B).called_from(9)), "error stale-entry; error code-overlap");
}

#[test]
fn duplicate_image() {
    assert_eq!(findings![register(A), Register { entry: B, ..register(A) }], "warning duplicate-image");
    assert_eq!(findings![register(A), freed(Part::Code), Register { entry: B, ..register(A) }], "error code-overlap");
}

#[test]
fn split_descriptor() {
    let second_list_in = |process| {
        let events = [(1, opened(1, 1)), (1, register(A).into()), (2, opened(process, 2)), (2, register(B).into())];
        summary(&verdict(events))
    };
    assert_eq!(second_list_in(1), "warning split-descriptor");
    assert_eq!(second_list_in(2), "");
}

#[test]
fn test_leak() {
    let overlap_in = |test| findings![register(A).in_test("first"), register(B).at_code_of(A).in_test(test)];
    assert_eq!(overlap_in("first"), "error code-overlap");
    assert_eq!(overlap_in("second"), "error code-overlap; warning test-leak");
    let codeless = audit(Moment::Last, |found| found.codeless.push(A));
    assert_eq!(findings![register(A).in_test("first"), codeless, ended(&[])], "warning test-leak");
}

#[test]
fn a_forked_child_inherits_entries_and_then_goes_its_own_way() {
    let forked = Observation::Forked { process: 2, parent: ListId(1) };
    let events = [(1, opened(1, 1)), (1, register(A).into()), (2, forked), (2, unregister(A)), (1, unregister(A))];
    let verdict = verdict(events);
    assert_eq!((summary(&verdict), verdict.counts.registered, verdict.counts.unregistered), (String::new(), 1, 2));
}
