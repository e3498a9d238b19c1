//! The legend of a timeline. It accounts for every call that the report's heading counts, drawn or not.

use std::collections::HashSet;

use serde::Serialize;

use super::evidence::VouchedLinks;
use crate::detector::check::Rule;
use crate::detector::report::timeline::{BEFORE_ATTACH, Kind, Life, Timeline};
use crate::detector::report::words::counted;

#[derive(Serialize)]
pub(super) struct Row {
    title: String,
    items: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
    /// The name of a colour in `page.css`, if this is drawn.
    colour: Option<&'static str>,
    label: String,
    count: u64,
    /// How many of them are drawn, if that is not all.
    drawn: Option<u64>,
}

/// Leaves out what there is none of.
pub(super) fn rows(timeline: &Timeline, links: &[VouchedLinks]) -> Vec<Row> {
    let count = |kind: Kind, is_replaced: bool| {
        timeline.entries.iter().filter(|life| (life.kind, life.replaced) == (kind, is_replaced)).count()
    };
    let names = vec![
        item(Some("perf"), "map line", count(Kind::Line, false)),
        item(Some("replaced"), "map line that was lost", count(Kind::Line, true)),
        item(Some("perf"), "dump record", count(Kind::Record, false)),
        item(Some("replaced"), "dump record that was replaced or lost", count(Kind::Record, true)),
        item(None, "past the drawing limit", timeline.names_left_out),
    ];
    let mut others = Vec::from_iter(links.iter().map(link_item));
    others.push(item(Some("test"), "test", timeline.tests.iter().map(|it| &it.name).collect::<HashSet<_>>().len()));

    let mut rows = calls(timeline, Kind::Entry);
    rows.extend(calls(timeline, Kind::Table));
    rows.extend(row(|total| format!("{} for perf", counted(total, "name")), names));
    rows.extend(row(|_| "Also shown".to_owned(), others));
    rows
}

/// The rows for the entries, or for the tables.
fn calls(timeline: &Timeline, kind: Kind) -> Vec<Row> {
    let ((left_out, undrawn), is_table) = (timeline.undrawn_of(kind), kind == Kind::Table);
    let (noun, unregistered) = if is_table { ("unwind table", "deregistered") } else { ("entry", "unregistered") };
    let (freed, left) = if is_table { ("table", "table-left") } else { ("freed", "left") };
    let all = || timeline.entries.iter().filter(|life| life.kind == kind);
    let fates = |is_from_before: bool, left_out: u64| {
        let lives = || all().filter(|life| (life.thread == BEFORE_ATTACH) == is_from_before);
        vec![
            item(Some(freed), format!("later {unregistered}"), lives().filter(|life| is_freed(life)).count()),
            item(Some(left), format!("never {unregistered}"), lives().filter(|life| life.end.is_none()).count()),
            item(Some("replaced"), "replaced by a second registration", lives().filter(|life| life.replaced).count()),
            item(None, "past the drawing limit", left_out),
        ]
    };

    let mut registrations = fates(false, left_out);
    registrations.push(item(None, if is_table { "empty" } else { "unreadable" }, undrawn.blank));
    let unregistrations = vec![
        item(None, "at the end of a bar", all().filter(|life| is_freed(life)).count()),
        item(None, "past the drawing limit", undrawn.of_left_out),
        item(None, format!("a forked child's copy of its parent's {noun}"), undrawn.of_inherited),
        item(None, "not registered at the time", undrawn.of_unknown),
    ];
    let subject = |total: u64| if is_table { counted(total, noun) } else { total.to_string() };
    let rows = [
        row(|total| format!("{total} listed before attach"), fates(true, undrawn.before_attach)),
        row(|total| format!("{} registered", subject(total)), registrations),
        row(|total| format!("{total} {unregistered}"), unregistrations),
    ];
    rows.into_iter().flatten().collect()
}

fn is_freed(life: &Life) -> bool {
    life.end.is_some() && !life.replaced
}

fn link_item(&VouchedLinks { rule, ref links, reported }: &VouchedLinks) -> Item {
    let (colour, meaning) = match rule {
        Rule::KeyReused => ("key", "reused key"),
        Rule::DuplicateImage => ("image", "image listed twice"),
        Rule::FramesOverlap => ("code", "overlapping tables"),
        _ => ("code", "overlapping code"),
    };
    Item { drawn: Some(links.len() as u64).filter(|&drawn| drawn != reported), ..item(Some(colour), meaning, reported) }
}

fn item(colour: Option<&'static str>, label: impl Into<String>, count: impl TryInto<u64>) -> Item {
    Item { colour, label: label.into(), count: count.try_into().unwrap_or(u64::MAX), drawn: None }
}

/// `title` is given the sum of the items.
fn row(title: impl Fn(u64) -> String, mut items: Vec<Item>) -> Option<Row> {
    items.retain(|item| item.count > 0);
    let total = items.iter().map(|item| item.count).fold(0, u64::saturating_add);
    (total > 0).then(|| Row { title: title(total), items })
}
