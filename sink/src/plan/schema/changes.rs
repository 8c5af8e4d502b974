//! Compares a definition with the one before it.

use txtrail_schemas::Definition;

use crate::plan::catalog::{SourceKey, TableRecord};
use crate::plan::structure::Ddl;

/// Describes what changed, for `events`.
pub(crate) fn differences(old: &Definition, new: &Definition) -> Option<String> {
    let mut found = Vec::new();
    if old.id != new.id {
        return Some("a new table has the name of one that is gone".into());
    }
    found.extend((old.table_name() != new.table_name()).then(|| format!("renamed from {}", old.table_name())));
    found.extend(
        old.columns.iter().filter(|it| new.column(it.id).is_none()).map(|it| format!("column {} dropped", it.name)),
    );
    for column in &new.columns {
        let (name, native) = (&column.name, &column.data_type.native);
        let Some(before) = old.column(column.id) else {
            found.push(format!("column {name} {native} added"));
            continue;
        };
        found.extend((before.name != *name).then(|| format!("column {} renamed to {name}", before.name)));
        found.extend(
            (before.data_type.native != *native)
                .then(|| format!("column {name} changed from {} to {native}", before.data_type.native)),
        );
    }
    found.extend((SourceKey::of(old) != SourceKey::of(new)).then(|| "key changed".into()));
    (!found.is_empty()).then(|| found.join("; "))
}

/// Hands the tables of a source table that is gone to a new one of its name. Columns are matched by their names.
pub(crate) fn carry_over(record: &mut TableRecord, definition: &Definition) {
    let columns: Vec<_> = definition.columns.iter().chain(&definition.computed).collect();
    let gone = record.definition.clone();
    let new_id = |id: &i32| Some(definition.columns[definition.place_of(&gone.source().column(*id)?.name)?].id);
    record.not_null = record.not_null.iter().filter_map(new_id).collect();
    record.sink_rules.renumber(new_id);
    record.source_rules.renumber(new_id);
    let versions_ids =
        |record: &TableRecord| Vec::from_iter(record.versions.iter().flat_map(|it| &it.columns).map(|it| it.id));
    let ids_before = versions_ids(record);
    for table in record.outputs_mut() {
        table.lookups.clear();
        table.types = None;
        let mut ids = Vec::new();
        for (column, unmatched) in table.columns.iter_mut().zip(1..) {
            let is_current = gone.column(column.id).is_some_and(|it| it.name == column.name);
            let name = gone.source().column(column.id).filter(|_| is_current).map_or(&column.name, |it| &it.name);
            let id = columns.iter().find(|new| new.name == *name).map_or(-unmatched, |new| new.id);
            ids.push((std::mem::replace(&mut column.id, id), id));
        }
        for id in table.key.iter_mut().flat_map(|key| &mut key.column_ids) {
            *id = ids.iter().find(|(from, _)| from == id).map_or(0, |(_, to)| *to);
        }
    }
    let ids: Vec<_> = ids_before.into_iter().zip(versions_ids(record)).collect();
    record.versioning.renumber(&ids);
}

/// Makes the steps that rename columns, through temporary names where one takes the name that another gives up.
pub(crate) fn renames(pairs: Vec<(String, String)>) -> Vec<Ddl> {
    let step = |from, to| Ddl::RenameColumn { from, to };
    if !pairs.iter().any(|(_, to)| pairs.iter().any(|(from, _)| from.eq_ignore_ascii_case(to))) {
        return pairs.into_iter().map(|(from, to)| step(from, to)).collect();
    }
    let temporary = |place| format!("txtrail_renaming_{place}");
    let away = pairs.iter().enumerate().map(|(place, (from, _))| step(from.clone(), temporary(place)));
    away.chain(pairs.iter().enumerate().map(|(place, (_, to))| step(temporary(place), to.clone()))).collect()
}
