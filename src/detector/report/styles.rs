//! How text looks on a terminal.

use anstyle::{AnsiColor, Style};

use crate::detector::check::Severity;

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();

pub(super) fn style(severity: Severity) -> Style {
    match severity {
        Severity::Error => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
    }
    .on_default()
    .bold()
}
