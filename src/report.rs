//! Results, on standard output. A reader that has gone away, as `head` does, is no error.

use std::io::Write;

use txtrail_runtime::Finding;

pub(crate) fn line(text: impl std::fmt::Display) {
    _ = writeln!(std::io::stdout(), "{text}");
}

pub(crate) fn json(value: &impl serde::Serialize) {
    line(serde_json::to_string_pretty(value).expect("plain data"));
}

/// Escapes users' text, so that it cannot steer the terminal.
pub(crate) fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|it| if it.is_control() { shown.extend(it.escape_debug()) } else { shown.push(it) });
    shown
}

/// Prints a finding under a heading, with its fix.
pub(crate) fn finding(label: &str, finding: &Finding) {
    line(format!("  {label}: {}", harmless(&finding.message)));
    for (place, text) in finding.fix.iter().flat_map(|fix| fix.lines()).enumerate() {
        line(format!("      {} {}", if place == 0 { "fix:" } else { "    " }, harmless(text)));
    }
}

/// Prints rows in aligned columns.
pub(crate) fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<[String; N]> =
        [headings.map(harmless)].into_iter().chain(rows.into_iter().map(|row| row.map(|it| harmless(&it)))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count().min(60)).max().unwrap_or(0));
    for row in rows {
        line(
            row.iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}"))
                .collect::<Vec<_>>()
                .join("  ")
                .trim_end(),
        );
    }
}
