//! The legend of a timeline. It accounts for every call that the report's heading counts, drawn or not.

use std::collections::HashSet;

use serde::Serialize;

use super::evidence::VouchedLinks;
use crate::detector::report::timeline::{BEFORE_ATTACH, Clash, Life, Timeline};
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
    let (undrawn, shows_tables) = (timeline.undrawn, timeline.shows_tables);
    let (noun, unregistered) = if shows_tables { ("unwind table", "deregistered") } else { ("entry", "unregistered") };
    let fates = |is_from_before: bool, left_out: u64| {
        let lives = || timeline.entries.iter().filter(|life| (life.thread == BEFORE_ATTACH) == is_from_before);
        vec![
            item(Some("freed"), format!("later {unregistered}"), lives().filter(|life| is_freed(life)).count()),
            item(Some("left"), format!("never {unregistered}"), lives().filter(|life| life.end.is_none()).count()),
            item(Some("replaced"), "replaced by a second registration", lives().filter(|life| life.replaced).count()),
            item(None, "past the drawing limit", left_out),
        ]
    };

    let mut registrations = fates(false, timeline.left_out);
    registrations.push(item(None, if shows_tables { "empty" } else { "unreadable" }, undrawn.blank));
    let unregistrations = vec![
        item(None, "at the end of a bar", timeline.entries.iter().filter(|life| is_freed(life)).count()),
        item(None, "past the drawing limit", undrawn.of_left_out),
        item(None, format!("a forked child's copy of its parent's {noun}"), undrawn.of_inherited),
        item(None, "not registered at the time", undrawn.of_unknown),
    ];
    let mut others = Vec::from_iter(links.iter().map(link_item));
    others.push(item(Some("test"), "test", timeline.tests.iter().map(|it| &it.name).collect::<HashSet<_>>().len()));

    let subject = |total: u64| if shows_tables { counted(total, noun) } else { total.to_string() };
    let rows = [
        row(|total| format!("{total} listed before attach"), fates(true, undrawn.before_attach)),
        row(|total| format!("{} registered", subject(total)), registrations),
        row(|total| format!("{total} {unregistered}"), unregistrations),
        row(|_| "Also shown".to_owned(), others),
    ];
    rows.into_iter().flatten().collect()
}

fn is_freed(life: &Life) -> bool {
    life.end.is_some() && !life.replaced
}

fn link_item(&VouchedLinks { kind, ref links, reported }: &VouchedLinks) -> Item {
    let (colour, meaning) = match kind {
        Clash::Key => ("key", "reused key"),
        Clash::Code => ("code", "overlapping code"),
        Clash::Image => ("image", "image listed twice"),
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
