//! Keeps the record of values that do not fit: the metric and the events for those that a rule adapts, and the advice for
//! those that are refused.

use std::collections::BTreeMap;

use txtrail_runtime::config::{OnError, SinkConfig};
use txtrail_runtime::metrics::METRICS;
use txtrail_runtime::{Error, now_micros};
use txtrail_schemas::{Change, ChangeKind, TableId};

use super::tables::Tables;
use super::writer::Writer;
use crate::destination::Flow;
use crate::plan::columns::{Misfit, rule_advice};
use crate::plan::{Catalog, Entry};

const DAY_MICROS: i64 = 86_400_000_000;

/// How many values are adapted and not committed yet, by their table and the place of their column.
#[derive(Clone, Default)]
pub(super) struct UnfitTally(BTreeMap<(TableId, usize), u64>);

impl UnfitTally {
    /// Counts the values of these changes that will be adapted, and queues the events that are due for them.
    pub(super) async fn add(&mut self, writer: &mut Writer, entries: &[Entry]) -> Flow {
        if writer.tables.settings().column_rules.iter().all(|rule| rule.unfit.is_none()) {
            return Ok(());
        }
        writer.open_for(entries).await?;
        let mut firsts = BTreeMap::new();
        for entry @ Entry { change, .. } in entries {
            let Some(table) = writer.tables.open_tables().get(&change.table) else { continue };
            for (place, adapter) in table.adapted(change) {
                *self.0.entry((change.table, place)).or_default() += 1;
                let is_loaded = change.kind == ChangeKind::Load;
                firsts.entry((change.table, place, is_loaded)).or_insert_with(|| (entry.seq(), adapter.clone()));
            }
        }
        let (Writer { transaction, tables, .. }, today) = (writer, now_micros() / DAY_MICROS);
        for ((table, place, is_loaded), (seq, adapter)) in firsts {
            let mut record = tables.catalog().get(table)?.clone();
            let column = &record.definition.source().columns[place];
            if record.unfit.add(column.id, (!is_loaded).then_some(today)) {
                let (position, detail) = (transaction.position(), adapter.describe(&column.name));
                tracing::warn!("{}, {detail}", record.definition.table_name());
                transaction.move_to(seq);
                transaction.event("unfit", &record.definition, &detail);
                transaction.move_to(position);
                tables.save(transaction, record).await?;
            }
        }
        Ok(())
    }

    /// Adds the counts to the metric, once their changes are committed.
    pub(super) fn flush(&mut self, catalog: &Catalog) {
        for ((table, place), count) in std::mem::take(&mut self.0) {
            let Some(source) = catalog.find(table).map(|record| record.definition.source()) else { continue };
            let Some(column) = source.columns.get(place) else { continue };
            let labels = ["sink", &catalog.settings().name, &source.table_name().to_string(), &column.name];
            METRICS.unfit_values.with_label_values(&labels).inc_by(count);
        }
    }
}

/// Writes the column rules that would let a refused change in, if it has values that do not fit.
pub(super) fn advice(tables: &Tables, change: &Change) -> Option<String> {
    let (open, source) =
        (tables.open_tables().get(&change.table)?, tables.catalog().find(change.table)?.definition.source());
    let misfit = |(place, column)| {
        let values = || [&change.new, &change.old].into_iter().filter_map(move |row| row.values().nth(place));
        open.fields(place)
            .find_map(|field| values().find_map(|it| Misfit::of(source, column, field, it, open.capacity?)))
    };
    rule_advice(tables.settings(), source, &source.columns.iter().enumerate().filter_map(misfit).collect::<Vec<_>>())
}

/// Logs those rules for a table's first change that is refused and is no stop.
pub(super) fn advise(Writer { tables, parking, .. }: &Writer, Entry { change, .. }: &Entry, refusal: &Error) {
    let is_first = tables.settings().on_error != OnError::Stop && !parking.has_any(change.table);
    if let Some(advice) = is_first.then(|| advice(tables, change)).flatten() {
        tracing::warn!(help = advice, "the target refuses a value: {}", refusal.summary());
    }
}

/// Begins a refusal's help with what is likeliest during a move: the target has constraints that a migration has outdated.
pub(super) fn with_schema_advice(refusal: Error, settings: &SinkConfig) -> Error {
    let Some(help) = refusal.advice().filter(|_| settings.migrate) else { return refusal };
    let help = format!(
        "after a migration, run `txtrail schema apply` with this configuration to add what is new, such as a partition; \
         drop or loosen in the target a constraint that the source no longer has, as `txtrail schema diff` shows; \
         and start again. Otherwise {help}"
    );
    refusal.help(help)
}

/// Adds those rules to a refusal's help.
pub(super) fn with_advice(refusal: Error, advice: Option<String>) -> Error {
    match (refusal.advice().map(String::from), advice) {
        (Some(help), Some(advice)) => refusal.help(format!("{help}; or {advice}")),
        (None, Some(advice)) => refusal.help(advice),
        (_, None) => refusal,
    }
}
