//! Finds the parts of a timeline that the findings are about.

use crate::detector::check::{Role, Rule};
use crate::detector::report::event::NamedEvent;
use crate::detector::report::finding::{Finding, PerfName};
use crate::detector::report::timeline::{Clash, Kind, Life, Link, Timeline};

/// The indices of the bars that a finding is about, each once.
pub(super) fn entries_of(finding: &Finding, timeline: &Timeline) -> Vec<usize> {
    let of_events = finding.events.iter().filter_map(|event| entry_of(event, timeline));
    let mut entries = Vec::new();
    for entry in of_events.chain(finding.perf_names.iter().filter_map(|name| bar_of(name, timeline))) {
        if !entries.contains(&entry) {
            entries.push(entry);
        }
    }
    entries
}

fn bar_of(PerfName { name, address }: &PerfName, timeline: &Timeline) -> Option<usize> {
    // Hexadecimal numbers without leading zeros are in the order of their lengths, and then of their digits.
    let holds =
        |[start, end]: &[String; 2], at: &String| ((start.len(), start)..(end.len(), end)).contains(&(at.len(), at));
    timeline.entries.iter().position(|life| {
        matches!(life.kind, Kind::Line | Kind::Record)
            && life.name == *name
            && address.as_ref().is_none_or(|at| life.code.iter().any(|code| holds(code, at)))
    })
}

fn entry_of(event: &NamedEvent, timeline: &Timeline) -> Option<usize> {
    let is_table = matches!(event.role, Role::RegisterFrames | Role::DeregisterFrames);
    let lives =
        || timeline.entries.iter().enumerate().filter(|(_, life)| matches!(life.kind, Kind::Entry | Kind::Table));
    let is_at = |thread: u32, time: u64| (thread, time) == (event.thread, event.time_ns);
    let has_its_name = |life: &Life| {
        life.kind == Kind::Table || !is_table && event.code.as_ref().is_none_or(|code| *code == life.name)
    };
    match event.role {
        // This call of the hook was about some other entry than the one at fault.
        Role::Noticed => None,
        Role::HeldAtHook | Role::HookMeanwhile | Role::HeldAtWrite | Role::Write => {
            let contender = timeline.contenders.iter().find(|it| is_at(it.thread, it.time))?;
            (contender.entry < timeline.entries.len()).then_some(contender.entry)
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
    pub rule: Rule,
    pub links: Vec<Link>,
    /// How many occurrences the findings count, drawn or not.
    pub reported: u64,
}

impl VouchedLinks {
    /// `has_suppressed` says that some occurrences, of whatever rule, were left out of `findings`.
    pub fn all(timeline: &Timeline, findings: &[Finding], has_suppressed: bool) -> [Self; 4] {
        let kinds = [
            (Rule::KeyReused, Clash::Key, Kind::Entry),
            (Rule::CodeOverlap, Clash::Code, Kind::Entry),
            (Rule::FramesOverlap, Clash::Code, Kind::Table),
            (Rule::DuplicateImage, Clash::Image, Kind::Entry),
        ];
        kinds.map(|kind| Self::new(kind, timeline, findings, has_suppressed))
    }

    fn new(
        (rule, clash, kind): (Rule, Clash, Kind),
        timeline: &Timeline,
        findings: &[Finding],
        has_suppressed: bool,
    ) -> Self {
        let findings = || findings.iter().filter(|finding| finding.rule == rule);
        let reported = findings().map(|finding| finding.count).fold(0, u64::saturating_add);
        let is_drawn = |link: &Link| {
            link.kind == clash && timeline.entries.get(link.from.max(link.to)).is_some_and(|life| life.kind == kind)
        };
        let mut links: Vec<_> = timeline.links.iter().copied().filter(is_drawn).collect();

        let seen = links.len() as u64;
        let are_all_reported =
            if has_suppressed { seen == reported && timeline.undrawn_of(kind).0 == 0 } else { seen <= reported };
        if !are_all_reported {
            // A finding describes only its first occurrence, so only that one is known not to be suppressed.
            let examples: Vec<_> = findings().map(|finding| entries_of(finding, timeline)).collect();
            links.retain(|link| examples.iter().any(|it| it.contains(&link.from) && it.contains(&link.to)));
        }
        Self { rule, links, reported }
    }
}
