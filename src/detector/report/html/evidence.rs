//! Finds the parts of a timeline that the findings are about.

use crate::detector::check::{Role, Rule};
use crate::detector::report::event::NamedEvent;
use crate::detector::report::finding::Finding;
use crate::detector::report::timeline::{Clash, Life, Link, Timeline};

/// The indices of the drawn entries that a finding's events are about, each once.
pub(super) fn entries_of(finding: &Finding, timeline: &Timeline) -> Vec<usize> {
    let mut entries = Vec::new();
    for entry in finding.events.iter().filter_map(|event| entry_of(event, timeline)) {
        if !entries.contains(&entry) {
            entries.push(entry);
        }
    }
    entries
}

fn entry_of(event: &NamedEvent, timeline: &Timeline) -> Option<usize> {
    let lives = || timeline.entries.iter().enumerate();
    let is_at = |thread: u32, time: u64| (thread, time) == (event.thread, event.time_ns);
    let has_its_name = |life: &Life| timeline.shows_tables || event.code.as_ref().is_none_or(|code| *code == life.name);
    match event.role {
        // This call of the hook was about some other entry than the one at fault.
        Role::Noticed => None,
        Role::HeldAtHook | Role::HookMeanwhile | Role::HeldAtWrite | Role::Write => {
            let contender = timeline.contenders.iter().find(|it| is_at(it.thread, it.time))?;
            (contender.entry < timeline.entries.len()).then_some(contender.entry)
        }
        // The table is not drawn, but the entry that it is named after is, and a JIT registers the two together.
        Role::RegisterFrames if !timeline.shows_tables => {
            let twins = lives().filter(|(_, life)| event.code.as_ref() == Some(&life.name) && timeline.left_out == 0);
            twins.min_by_key(|(_, life)| life.start.abs_diff(event.time_ns)).map(|(index, _)| index)
        }
        _ => {
            let began = |life: &Life| is_at(life.thread, life.start) && has_its_name(life);
            let ended = |life: &Life| {
                !life.replaced && life.end.is_some_and(|end| is_at(life.ended_by.unwrap_or(life.thread), end))
            };
            // Entries from before an attach all have one time, so their names may not tell them apart.
            let mut found = lives().filter(|(_, life)| began(life) || ended(life)).map(|(index, _)| index);
            found.next().filter(|_| found.next().is_none())
        }
    }
}

/// The links of one kind that the report vouches for.
pub(super) struct VouchedLinks {
    pub kind: Clash,
    pub links: Vec<Link>,
    /// How many occurrences the findings count, drawn or not.
    pub reported: u64,
}

impl VouchedLinks {
    /// `has_suppressed` says that some occurrences, of whatever rule, were left out of `findings`.
    pub fn new(kind: Clash, timeline: &Timeline, findings: &[Finding], has_suppressed: bool) -> Self {
        let rule = match kind {
            Clash::Key => Rule::KeyReused,
            Clash::Code if timeline.shows_tables => Rule::FramesOverlap,
            Clash::Code => Rule::CodeOverlap,
            Clash::Image => Rule::DuplicateImage,
        };
        let findings = || findings.iter().filter(|finding| finding.rule == rule);
        let reported = findings().map(|finding| finding.count).fold(0, u64::saturating_add);
        let is_drawn = |link: &Link| link.kind == kind && link.from.max(link.to) < timeline.entries.len();
        let mut links: Vec<_> = timeline.links.iter().copied().filter(is_drawn).collect();

        let seen = links.len() as u64;
        let are_all_reported =
            if has_suppressed { seen == reported && timeline.left_out == 0 } else { seen <= reported };
        if !are_all_reported {
            // A finding describes only its first occurrence, so only that one is known not to be suppressed.
            let examples: Vec<_> = findings().map(|finding| entries_of(finding, timeline)).collect();
            links.retain(|link| examples.iter().any(|it| it.contains(&link.from) && it.contains(&link.to)));
        }
        Self { kind, links, reported }
    }
}
