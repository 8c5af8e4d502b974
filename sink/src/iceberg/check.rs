//! Looks at a lake as a start would, and changes nothing.
//!
//! Names, schemas and values go through the functions that the sink writes with, so the two cannot disagree.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::OnceLock;

use futures_util::{StreamExt, stream};
use iceberg::spec::{PrimitiveType, Schema, Type};
use txtrail_iceberg::{Loaded, MAIN, live_files};
use txtrail_runtime::config::{OnError, OutputKind, SinkConfig, Unfit};
use txtrail_runtime::db::sqlite;
use txtrail_runtime::{Error, ErrorKind, Findings, Result};
use txtrail_schemas::{Definition, Kind, TableName};

use super::encoder::{Input, Origin};
use super::{IcebergTarget, evolution, naming, state};
use crate::check::{shape_tables, warn_of_names};
use crate::plan::history::{admit_names, headers};
use crate::plan::{Catalog, NewColumn, OUTPUTS, ReplicaState, TableRecord, TargetDefinition, reload_advice};

/// How many tables the catalog is asked for at once.
const REQUESTS_AT_ONCE: usize = 16;

/// A table that the sink writes, or is about to.
struct Output {
    kind: OutputKind,
    name: TableName,
    source: TableName,
    /// A record of the sink has it.
    is_known: bool,
    schema: Schema,
}

/// Adds to `findings` what a start would run into. It waits for the source's `tables` only once the catalog has answered.
pub(crate) async fn check(
    target: &IcebergTarget,
    (tables, loads): (&OnceLock<Vec<Definition>>, bool),
    findings: &mut Findings,
) -> Result<()> {
    findings.passes(target.admit_cache());
    let (catalog, settings) = (target.catalog(false).await?, &*target.settings);
    catalog.check(findings).await?;
    let found = target.lake_in(catalog.clone()).await?.read_state().await?.unwrap_or_default();
    let records = state::read(&found, BTreeMap::new())?.0.records;
    let mut preflight = Preflight { target, settings, loads, findings };
    let outputs = preflight.outputs(tables.wait(), &records);
    let load = async |output: &Output| {
        let table = catalog.load(&output.name).await?;
        // This refuses a table that another engine has given equality deletes, or a later format.
        if let Some(table) = table.as_ref().filter(|table| target.owns(table)) {
            live_files(table, MAIN).await?;
        }
        Ok(table)
    };
    let mut answers = stream::iter(&outputs).map(load).buffered(REQUESTS_AT_ONCE).zip(stream::iter(&outputs));
    while let Some((answer, output)) = answers.next().await {
        let answer: Result<Option<Loaded>> = answer;
        match answer {
            Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
            answer => {
                let outcome = answer.and_then(|found| preflight.output(output, found));
                preflight.table_passes(outcome);
            }
        }
    }
    Ok(())
}

impl IcebergTarget {
    /// Fails unless the sink may make files in its cache's folder, or make that.
    pub(super) fn admit_cache(&self) -> Result<()> {
        let folder = self.cache_folder().unwrap_or_else(std::env::temp_dir);
        let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(existing).map(drop).map_err(|error| {
            Error::stop(format!("cannot write in {}, for the sink's cache: {error}", folder.display()))
                .help("set cache_dir to a folder that txtrail's user may write")
        })
    }
}

struct Preflight<'a> {
    target: &'a IcebergTarget,
    settings: &'a SinkConfig,
    /// A new table's rows will be loaded.
    loads: bool,
    findings: &'a mut Findings,
}

impl Preflight<'_> {
    /// Notes a refusal that is one table's alone. It is no problem where `on_error` lets a start suspend that table.
    fn table_passes<T>(&mut self, outcome: Result<T>) -> Option<T> {
        match outcome {
            Err(error) if self.settings.on_error != OnError::Stop && error.kind() == ErrorKind::Stop => {
                let fix = error.advice().unwrap_or("mend the table in the lake");
                self.findings.warn(format!("{}, so the sink will suspend that table", error.summary()), fix);
                None
            }
            outcome => self.findings.passes(outcome),
        }
    }

    /// Checks the names and types of the source's tables, and lists what the sink writes for them.
    fn outputs(&mut self, tables: &[Definition], records: &[TableRecord]) -> Vec<Output> {
        let settings = self.settings;
        let known: HashMap<_, _> =
            records.iter().filter(|it| !it.displaced).map(|it| (it.definition.table_name(), it)).collect();
        let mut catalog = Catalog::new(self.target.settings.clone(), records.to_vec());
        let (mut outputs, mut claims) = (Vec::new(), HashMap::<TableName, TableName>::new());
        for (table, unused_id) in shape_tables(settings, tables, records, self.findings).iter().zip(i64::MIN..) {
            // The sink may have yet to hear of a rename. A table that the producer does not know may have no id.
            let renamed = || records.iter().find(|it| table.id != 0 && it.definition.id == table.id);
            let record = known.get(&table.table_name()).copied().or_else(renamed);
            let source = Definition { id: record.map_or(unused_id, |it| it.definition.id), ..(**table).clone() };
            let naming = naming(&source);
            let Some(table) = self.findings.passes(catalog.map(&naming, source, record)) else { continue };
            warn_of_names(&naming, settings, &table, self.findings);
            for kind in OUTPUTS.into_iter().filter(|kind| settings.writes(*kind)) {
                let (wanted, source) = (table.output_name(&naming, settings, kind), table.table_name());
                if let Some(other) = claims.insert(wanted.clone(), source.clone()) {
                    let error = Error::stop(format!("both {other} and {source} would be written to {wanted}"));
                    self.findings.problem(error.help("give one another name with the sink's rename"));
                }
                let names = admit_names(&naming, &headers(settings, &naming, kind), &table);
                let schema = names.and_then(|()| evolution::first_schema(&table, settings, kind));
                let Some(schema) = self.table_passes(schema) else { continue };
                let present = record.and_then(|record| match kind {
                    OutputKind::Replica => record.replica.as_ref(),
                    OutputKind::Ct => record.ct.as_ref(),
                    _ => record.acd.as_ref(),
                });
                // Another record's table is set aside when its name is needed.
                let is_known = present.is_some();
                if let Some(present) = present.filter(|present| present.name != wanted) {
                    outputs.push(Output {
                        kind,
                        name: present.name.clone(),
                        source: source.clone(),
                        is_known,
                        schema: schema.clone(),
                    });
                    outputs.push(Output { kind, name: wanted, source, is_known: false, schema });
                } else if is_known || !records.iter().any(|it| it.outputs().any(|table| table.name == wanted)) {
                    outputs.push(Output { kind, name: wanted, source, is_known, schema });
                }
            }
            self.columns(&table, record);
            if record.is_none() {
                catalog.set(unused_id, Some(TableRecord { state: ReplicaState::Planned, ..TableRecord::new(table) }));
            }
        }
        outputs
    }

    /// Finds the defaults that the lake cannot hold, and warns of a new table's types that may surprise.
    fn columns(&mut self, table: &TargetDefinition, record: Option<&TableRecord>) {
        let Ok(schema) = evolution::first_schema(table, self.settings, OutputKind::Replica) else { return };
        let (name, mut texts, mut times) = (table.table_name(), Vec::new(), Vec::new());
        for (column, field) in table.columns.iter().zip(schema.as_struct().fields()) {
            let is_text =
                matches!(column.data_type.kind, Kind::Char | Kind::Text | Kind::Json | Kind::Enum | Kind::Set);
            let is_usual = is_text || table.engine == sqlite::ENGINE || table.has_own_type(column.id);
            match &*field.field_type {
                Type::Primitive(PrimitiveType::String) if !is_usual => {
                    texts.push(format!("{} ({})", column.name, column.data_type.native))
                }
                Type::Primitive(PrimitiveType::Time) => times.push(&*column.name),
                _ => {}
            }
            // `check` has a column's default as its fill.
            let default = NewColumn::of(table, column).fill_row();
            let Some(default) = default.filter(|_| table.unfit(self.settings, column.id) != Some(Unfit::Error)) else {
                continue;
            };
            let input = Input::of_column(0, &Origin::new(self.target.settings.clone(), table), column, field);
            let stored = default.values().try_for_each(|value| input.put(value, &mut Vec::new(), &mut Vec::new()));
            let Err(error) = stored else { continue };
            let message = format!("the lake cannot hold a default of {name}: {}", error.summary());
            let advice = error.advice().unwrap_or_default();
            let fix = format!("{advice}\n# If no row has such a value, say unfit = \"error\" instead.");
            if self.loads && record.is_none_or(TableRecord::awaits_load) {
                self.findings.problem(Error::stop(message).help(fix))
            } else {
                self.findings.warn(message, fix)
            }
        }
        if record.is_none() && !texts.is_empty() {
            self.findings.warn(
                format!("columns of {name} will become strings: {}", texts.join(", ")),
                "values stay exact; to have other types, add column rules",
            );
        }
        if record.is_none() && !times.is_empty() {
            self.findings.warn(
                format!("columns of {name} will have the type time, which Spark cannot read: {}", times.join(", ")),
                "if you use Spark, add column rules with type = \"string\"",
            );
        }
    }

    /// Judges what the lake has under an output's name.
    fn output(
        &mut self,
        Output { kind, name, source, is_known, schema }: &Output,
        found: Option<Loaded>,
    ) -> Result<()> {
        match found {
            Some(table) => {
                self.target.admit(&table)?;
                if !is_known && *kind == OutputKind::Replica {
                    self.target.admit_as_replica(&table)?;
                }
            }
            None if !is_known => {
                let columns = schema.as_struct().fields().iter().map(|it| format!("{} {}", it.name, it.field_type));
                self.findings.setup.push(format!("create the table {name} ({})", Vec::from_iter(columns).join(", ")));
            }
            None if *kind == OutputKind::Replica => {
                self.findings.warn(format!("the replica {name} is missing"), reload_advice(self.settings, source))
            }
            None => self.findings.warn(
                format!("the history table {name} is missing"),
                "restore it; otherwise the sink makes an empty one, and records the gap",
            ),
        }
        Ok(())
    }
}
