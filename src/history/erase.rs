//! What `txtrail history erase` prints.

use txtrail_ops::history::EraseReport;

use crate::report::{self, harmless};

pub(super) fn print(erased: &EraseReport) {
    let EraseReport { table, key, columns, erasure, sinks, warnings, topics, out_of_reach, .. } = erased;
    let values = if columns.is_empty() { "all values but the key".into() } else { columns.join(", ") };
    let verb = if erasure.is_some() { "Will" } else { "Would" };
    report::line(
        harmless(&format!("{verb} erase {values} of {table} ({key}). The sinks have this of the row so far:")) + "\n",
    );
    let (mut lines, mut notes) = (Vec::new(), Vec::new());
    for (sink, listing) in sinks.iter().filter_map(|it| Some((&it.sink, it.listing.as_ref()?))) {
        let others = [("parked changes".into(), listing.parked_changes), ("events".into(), listing.events)];
        let counts = listing.tables.iter().cloned().chain(others);
        lines.extend(counts.map(|(place, rows)| [sink.clone(), place, rows.to_string()]));
        if listing.keys.len() > 1 {
            notes.push(format!("In sink {sink}, the row has had the keys ({}).", listing.keys.join("), (")));
        }
    }
    if lines.iter().all(|[.., rows]| rows == "0") {
        notes.push("No sink has anything under this key. Is it spelled as the source prints it?".into());
    }
    report::table(["sink", "where", "rows"], lines);
    report::line("");
    notes.extend(topics.iter().map(|it| match (&it.expired_by, &it.reason) {
        (Some(time), _) => {
            format!("Kafka's copy in {} will have expired by {} UTC.", it.topic, time[..16].replace('T', " "))
        }
        (_, reason) => {
            format!("Kafka's copy in {} may never expire: {}.", it.topic, reason.as_deref().unwrap_or_default())
        }
    }));
    notes.push(format!("It cannot reach {}.", out_of_reach.join("; ")));
    notes.iter().for_each(|note| report::line(harmless(note)));
    warnings.iter().for_each(|warning| report::line(format_args!("warning: {}", harmless(warning))));
    report::line(match erasure {
        Some(id) => format!(
            "The producer will put erasure {id} in the log now, or when it next starts. Each sink leaves an erase event."
        ),
        None => "Nothing has changed. Add --yes to erase, which cannot be undone.".into(),
    });
}
