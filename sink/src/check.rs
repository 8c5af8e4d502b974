//! Looks at a target as a start would, and changes nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use txtrail_runtime::config::{Config, OnExistingRows, Output, SinkConfig};
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::{Definition, TableName};

use crate::replica::Layout;
use crate::schema::{Placed, Record, wanted};
use crate::store::read_records_if_any;
use crate::target::{self, Examined, Target};

/// Waits for the source's `tables` only once the target has answered.
pub async fn check_target(
    config: &Config,
    sink: &SinkConfig,
    tables: &OnceLock<Vec<Definition>>,
    findings: &mut Findings,
) -> Result<()> {
    let mut target = target::examine(sink, findings).await?;
    let records = findings.passes(read_records_if_any(&mut *target, [config.pipeline(), &sink.name]).await);
    let known: HashMap<_, _> = records.iter().flatten().map(|it| (it.definition.table_name(), it)).collect();
    let mut places = vec![target.own_table("checkpoints", false)];
    for table in tables.wait().iter().filter(|table| sink.takes(&table.table_name())) {
        target.set_source_engine(&table.engine);
        let outputs = [Output::Replica, Output::Ct, Output::Acd].into_iter().filter(|output| sink.writes(*output));
        let names: Vec<_> = outputs.map(|output| wanted(sink, &*target, table, output)).collect();
        let outcome = match known.get(&table.table_name()) {
            Some(record) => check_known(&mut *target, sink, record, findings).await,
            // Without the records, rows of its own would pass for someone else's.
            None if records.is_none() => Ok(()),
            None => check_new(&mut *target, config, sink, table, &names, findings).await,
        };
        findings.passes(outcome.map_err(|error| error.context(format!("table {}", table.table_name()))));
        places.extend(names);
    }
    target.check_privileges(&places, findings).await
}

/// A table that this sink has yet to see, whose replica and history will have these `names`.
async fn check_new(
    target: &mut dyn Examined,
    config: &Config,
    sink: &SinkConfig,
    table: &Definition,
    names: &[TableName],
    findings: &mut Findings,
) -> Result<()> {
    let mut creates = false;
    for (place, name) in names.iter().enumerate() {
        let Some(structure) = target.inspect(name).await? else {
            findings.setup.push(format!("-- creates the table {name}"));
            creates = true;
            continue;
        };
        if place > 0 || !sink.writes(Output::Replica) {
            continue;
        }
        findings.passes(Layout::new(name, table, &structure, None, false));
        if config.source.load && target.has_rows(name).await? {
            let message = format!("{name} has rows already, before its first load");
            match sink.on_existing_rows {
                OnExistingRows::Stop => findings
                    .problem(Error::stop(message).help("empty it, or set on_existing_rows = \"replace\" or \"merge\"")),
                OnExistingRows::Replace => findings.warn(message, "the load deletes them: save any that matter"),
                OnExistingRows::Merge => findings.warn(message, "the load overwrites those whose key the source has"),
            }
        }
    }
    let mut texts = Vec::new();
    for column in table.columns.iter().filter(|it| creates && !it.data_type.native.is_empty()) {
        if !target::is_textual(column.data_type.kind) && target.becomes_text(&column.data_type).await? {
            texts.push(format!("{} ({})", column.name, column.data_type.native));
        }
    }
    if !texts.is_empty() {
        findings.warn(
            format!("columns of {} will become text: {}", table.table_name(), texts.join(", ")),
            "values stay exact; to have other types, create them or the table in the target first",
        );
    }
    Ok(())
}

async fn check_known(
    target: &mut dyn Target,
    sink: &SinkConfig,
    record: &Record,
    findings: &mut Findings,
) -> Result<()> {
    if let Some(Placed { name, .. }) = record.replica.as_ref().filter(|_| sink.writes(Output::Replica))
        && target.inspect(name).await?.is_none()
    {
        let fix = format!("run `txtrail reload {}`", record.definition.table_name());
        findings.warn(format!("the replica {name} is missing"), fix);
    }
    let histories = [(Output::Ct, &record.ct, &*sink.ct.header_prefix), (Output::Acd, &record.acd, "CNX_ACD_")];
    for (output, placed, own_prefix) in histories {
        if let Some(placed) = placed.as_ref().filter(|_| sink.writes(output)) {
            check_history(target, placed, own_prefix, findings).await?;
        }
    }
    Ok(())
}

async fn check_history(
    target: &mut dyn Target,
    placed: &Placed,
    own_prefix: &str,
    findings: &mut Findings,
) -> Result<()> {
    let name = &placed.name;
    let Some(structure) = target.inspect(name).await? else {
        findings.warn(
            format!("the history table {name} is missing"),
            "restore it; otherwise the sink makes an empty one, and records the gap",
        );
        return Ok(());
    };
    let lost = placed.columns.iter().filter(|it| structure.column(&it.name).is_none());
    let added = structure.columns.iter().filter(|found| {
        !found.name.to_lowercase().starts_with(&own_prefix.to_lowercase())
            && !placed.columns.iter().any(|it| structure.same_name(&it.name, &found.name))
    });
    let differences: BTreeSet<_> = (lost.map(|it| format!("it lacks {}", it.name)))
        .chain(added.filter(|_| placed.created).map(|it| format!("it has gained {}", it.name)))
        .collect();
    if !differences.is_empty() {
        findings.warn(
            format!("someone altered the history table {name}: {}", Vec::from_iter(differences).join(", ")),
            "undo that, unless it was meant",
        );
    }
    Ok(())
}
