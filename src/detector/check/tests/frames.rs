//! The rules for unwind tables, where they turn on the order of events.

use std::sync::Arc;

use super::events::{A, B, freed, module, register, site};
use super::{Nameless, opened, summary};
use crate::detector::check::{Checker, Suppressions};
use crate::detector::trace::{
    Address, Event, FramesEvent, FramesObservation, ListEvent, ListId, Loss, Observation, Part, Site, Stack, Table,
    UnwinderId, UnwinderKind,
};

fn findings<const N: usize>(events: [Event; N]) -> String {
    findings_with(UnwinderKind::OldLibgcc, events)
}

fn findings_with<const N: usize>(kind: UnwinderKind, events: [Event; N]) -> String {
    let mut checker = Checker::default();
    let start = [list(opened(1, 1)), frames(FramesObservation::Opened { process: 1, owner: module(2), kind })];
    start.into_iter().chain(events).for_each(|event| checker.observe(event));
    summary(&checker.finish(Suppressions::default(), &mut Nameless))
}

fn list(what: impl Into<Observation>) -> Event {
    Event::List(ListEvent { list: ListId(1), what: what.into() })
}

fn frames(what: FramesObservation) -> Event {
    Event::Frames(FramesEvent { unwinder: UnwinderId(1), what })
}

/// A table at `start` for the code of the entry `like`.
fn table(start: Address, like: Address) -> Event {
    registered(start, like, true)
}

/// The same as LLVM's libunwind takes it.
fn fde(start: Address, like: Address) -> Event {
    registered(start, like, false)
}

fn registered(start: Address, like: Address, starts_with_cie: bool) -> Event {
    let table = Table { start, size: 8, starts_with_cie, code: register(like).image.code, ..Table::default() };
    frames(FramesObservation::Registered {
        site: Site { stack: Stack::new([].into()), ..site(1) },
        table: Arc::new(table),
    })
}

fn lost(start: Address) -> Event {
    frames(FramesObservation::Lost { site: Some(site(1)), start, loss: Loss::TableFreed })
}

fn withdrawn(start: Address) -> Event {
    frames(FramesObservation::Withdrawn { site: site(1), start, is_empty: false })
}

#[test]
fn stale_frames_is_an_error_only_if_something_could_have_unwound() {
    assert_eq!(findings([table(A, A), lost(A)]), "warning stale-frames");
    assert_eq!(findings([table(A, A), lost(A), withdrawn(A), table(B, B)]), "warning stale-frames");
    assert_eq!(findings([table(A, A), lost(A), table(B, B)]), "error stale-frames");
    for then in
        [FramesObservation::Unwinding { site: site(2) }, FramesObservation::Closed { by_signal: true, crash: None }]
    {
        assert_eq!(findings([table(A, A), lost(A), frames(then)]), "error stale-frames");
    }
}

#[test]
fn a_table_that_takes_the_address_of_a_lost_one_answers_only_for_itself() {
    let after_a_loss = |[one, two]: [Event; 2]| findings([table(A, A), lost(A), table(A, B), one, two]);
    assert_eq!(after_a_loss([withdrawn(A), lost(A)]), "error stale-frames");
    assert_eq!(after_a_loss([withdrawn(A), table(B, B)]), "error stale-frames");
    assert_eq!(after_a_loss([withdrawn(A), withdrawn(A)]), "error stale-frames");
    assert_eq!(after_a_loss([withdrawn(A), table(B, A)]), "error stale-frames -> error frames-overlap");
}

#[test]
fn libunwind_drops_a_lost_table_with_the_one_at_its_address() {
    let events = [fde(A, A), lost(A), fde(A, B), withdrawn(A), fde(B, A)];
    assert_eq!(findings_with(UnwinderKind::Libunwind, events), "error stale-frames");
}

#[test]
fn frames_overlap_and_bad_frames() {
    assert_eq!(findings([table(A, A), withdrawn(A), table(B, A)]), "");
    assert_eq!(findings([table(A, A), table(B, A)]), "error frames-overlap");
    assert_eq!(findings([table(A, A), lost(A), table(B, A)]), "error stale-frames -> error frames-overlap");
    assert_eq!(findings([table(A, A), withdrawn(A), withdrawn(A)]), "error bad-frames");
}

#[test]
fn code_that_is_mapped_again_in_place_was_never_lost() {
    let unmapped = || frames(FramesObservation::Lost { site: None, start: A, loss: Loss::CodeUnmapped });
    let remapped = || frames(FramesObservation::Remapped { start: A });
    assert_eq!(findings([table(A, A), unmapped(), table(B, B)]), "error stale-frames");
    assert_eq!(findings([table(A, A), unmapped(), table(B, B), remapped(), withdrawn(A)]), "");
    assert_eq!(
        findings([table(A, A), unmapped(), remapped(), table(B, A)]),
        "error stale-frames -> error frames-overlap"
    );
}

#[test]
fn an_entry_and_a_table_have_one_cause_only_if_they_are_for_the_same_code() {
    let with_table_for = |like| findings([list(register(A).keyed()), table(A, like), lost(A), list(freed(Part::Key))]);
    assert_eq!(with_table_for(A), "warning key-freed (missing-free) -> warning stale-frames");
    assert_eq!(with_table_for(B), "warning key-freed (missing-free); warning stale-frames");
}
