//! Says where a history may have more of a row than a search by its key can find.

use txtrail_runtime::config::SinkConfig;
use txtrail_schemas::{Effect, Reference};

use super::subject::Subject;
use crate::plan::Withheld;
use crate::query::Discontinuities;

pub(crate) fn limits_of_search(settings: &SinkConfig, subject: &Subject, past: &Discontinuities) -> Vec<String> {
    let (record, mut warnings) = (subject.record, Vec::new());
    let tables = Vec::from_iter([&record.ct, &record.acd, &record.versions].into_iter().flatten());
    if tables.is_empty() {
        return warnings;
    }
    for table in tables {
        let missing = subject.key_columns.iter().find(|family| subject.key_places(family, table).is_empty());
        warnings
            .extend(missing.map(|it| format!("{} has no column {}, so nothing in it is erased", table.name, it.name)));
    }

    let rules = || record.source_rules.all().chain(record.sink_rules.all());
    let has_key = |ids: &[i32]| subject.key_columns.iter().any(|it| it.id.is_some_and(|id| ids.contains(&id)));
    let sets_key = |it: &Reference| it.on_update != Effect::None && has_key(&it.columns);
    let lacks_before_images = record.acd.is_none() && (record.ct.is_none() || !settings.ct.before_images);
    let unseen_moves = [
        (lacks_before_images, "without before images"),
        (rules().any(|it| it.is_filtered), "across a time in which a where left the row out"),
        (past.is_purged && (record.versions.is_some() || record.acd.is_some()), "before the last purge"),
        (subject.definition().references.iter().any(sets_key), "where a foreign key's cascade made them"),
    ];
    let unseen_moves = unseen_moves.into_iter().filter(|(applies, _)| *applies).map(|(_, when)| when);
    warnings.extend(unseen_moves.map(|when| format!("{when}, changes of the key cannot be followed; erase each key")));
    if past.has_changed_key {
        warnings.push("the table has had another key, and earlier history that lacks today's is not found".into());
    }
    if past.may_have_changed_rules && rules().any(|it: &Withheld| has_key(&it.masked)) {
        warnings.push("if the key's mask or mask_key has changed, earlier history may not be found".into());
    }
    warnings
}
