//! Carries a schema from one engine to another.
//!
//! Each engine's catalog is read into one `model`. `wanted` puts the source's tables under the sink's names and types,
//! `compare` works out what the target lacks of them, and the target's engine spells that.

mod catalog;
mod compare;
mod database;
mod defaults;
mod limits;
mod model;
mod mysql;
mod names;
mod postgres;
mod sqlite;
#[cfg(test)]
mod tests;
mod types;
mod wanted;
mod workers;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use txtrail_runtime::config::{Config, SinkConfig, TableConfig};
use txtrail_runtime::db::{SourceUrl, TargetUrl};
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::TableName;
use txtrail_sink::{Replica, ReplicaColumn, Target};

use self::compare::{Change, compare};
use self::database::{Counted, Database, Job};
use self::model::{Engine, Schema};
use self::wanted::finding;
use crate::{Phase, Plan, SchemaCopy, Step};

pub(crate) struct Translation {
    config: Arc<Config>,
    sink: SinkConfig,
    source: Box<dyn Database>,
    target: Box<dyn Database>,
    /// The jobs of the last plan, by their steps' SQL.
    jobs: HashMap<String, Job>,
    /// The validations of the last plan, by the SQL that adds their foreign keys.
    validations: HashMap<String, Job>,
    /// The validations of the foreign keys that were added. Only PostgreSQL's catalog would show that they are due.
    due: Vec<Job>,
    /// The counters as of the last plan, which saves a cutover from reading the schemas again.
    counters: Option<(Vec<Counted>, Vec<Counted>)>,
}

/// Both schemas at one moment.
struct Survey {
    replicas: Vec<Replica>,
    source: Schema,
    target: Schema,
}

impl Survey {
    /// Lists the counters that both ends have: the source's, and in the same order the target's.
    fn counters(&self) -> (Vec<Counted>, Vec<Counted>) {
        let columns = self.replicas.iter().flat_map(|it| it.columns.iter().map(move |column| (it, column)));
        let pair = |(replica, column): (&Replica, &ReplicaColumn)| {
            counted(&self.source, &replica.source, &column.source).zip(counted(
                &self.target,
                &replica.name,
                &column.name,
            ))
        };
        columns.filter_map(pair).unzip()
    }
}

impl Translation {
    pub(crate) fn new(config: &Config, sink: &SinkConfig) -> Result<Self> {
        let leaves_out = |it: &TableConfig| it.columns.is_some() || !it.exclude_columns.is_empty();
        if sink.shapes()
            || sink.has_constants()
            || config.source.table.iter().any(|it| it.shapes_rows() || leaves_out(it))
        {
            return Err(Error::config("a copy that is filtered, masked or shared cannot take its source's place")
                .help("take where, mask, columns, exclude_columns and constants out of the configuration"));
        }
        let workers = config.sink_load_workers(sink);
        let source: Box<dyn Database> = match config.source.url()? {
            SourceUrl::Postgres(address) => Box::new(postgres::Postgres::new(address, "source", 1)),
            SourceUrl::MySql(address) => Box::new(mysql::MySql::new(address, "source", 1)),
            SourceUrl::Sqlite(path) => Box::new(sqlite::Sqlite::new(path, "source")),
        };
        let target: Box<dyn Database> = match sink.target_url()? {
            TargetUrl::Postgres(address) => Box::new(postgres::Postgres::new(address, "target", workers)),
            TargetUrl::MySql(address) => Box::new(mysql::MySql::new(address, "target", workers)),
            TargetUrl::Sqlite(path) => Box::new(sqlite::Sqlite::new(path, "target")),
        };
        let (jobs, validations, due, counters) = Default::default();
        Ok(Self {
            config: Arc::new(config.clone()),
            sink: sink.clone(),
            source,
            target,
            jobs,
            validations,
            due,
            counters,
        })
    }

    async fn replicas(&self) -> Result<Vec<Replica>> {
        let tables = txtrail_producer::source_definitions(self.config.clone()).await?;
        Target::new(self.config.pipeline(), &self.sink)?.describe_replicas(tables).await
    }

    async fn survey(&mut self) -> Result<Survey> {
        let mut replicas = self.replicas().await?;
        let [in_source, in_target] = namespaces(&replicas);
        let (source, mut target) = tokio::try_join!(self.source.read(&in_source), self.target.read(&in_target))?;
        for replica in &mut replicas {
            respell(self.target.engine(), replica, &target);
            // A target that is not loaded had its tables before this source did, even if a translation once made them.
            if let Some(table) = target.tables.get_mut(&replica.name) {
                table.is_own = replica.is_created || table.is_own && self.config.source.load;
            }
        }
        Ok(Survey { replicas, source, target })
    }

    fn add_step(&mut self, plan: &mut Plan, phase: Phase, job: Job) {
        let sql = job.script();
        if self.jobs.insert(sql.clone(), job.clone()).is_none() {
            plan.steps.push(Step { phase, object: job.object, sql });
        }
    }

    fn spell(&mut self, changes: Vec<(TableName, Change)>, mut target: Schema, plan: &mut Plan) {
        let mut added = None;
        for (name, change) in changes {
            let is_new = matches!(change, Change::CreateTable(_)) && target.namespaces.insert(name.schema.clone());
            if let Some(create) = self.target.create_namespace(&name.schema).filter(|_| is_new) {
                let (table, object) = (TableName::new(&name.schema, ""), format!("schema {}", name.schema));
                self.add_step(plan, Phase::BeforeLoad, Job { table, object, ..Job::of([create]) });
            }
            let (object, table) = (change.describe(&name), target.tables.entry(name.clone()).or_default());
            let job = self.target.spell(table, &change);
            change.apply(table);
            let Some(job) = job.map(|job| Job { table: name, object: object.clone(), ..job }) else {
                let message = format!("{object} differs from the source's, and has more than txtrail can declare anew");
                plan.drift.push(finding(message, "give it the source's NOT NULL, default and counter by hand"));
                continue;
            };
            if let (Change::CheckForeignKey(_), Some(sql)) = (&change, added.take()) {
                self.validations.insert(sql, job.clone());
            }
            added = matches!(change, Change::AddForeignKey(_)).then(|| job.script());
            self.add_step(plan, change.phase(), job);
        }
    }
}

/// Lists the namespaces that the tables have in the source, and in the target.
fn namespaces(replicas: &[Replica]) -> [BTreeSet<String>; 2] {
    let in_source = replicas.iter().map(|it| it.source.schema.clone()).collect();
    [in_source, replicas.iter().map(|it| it.name.schema.clone()).collect()]
}

/// Spells a replica's names as a target has them to which case makes no difference.
fn respell(engine: Engine, replica: &mut Replica, target: &Schema) {
    let is_alike = |name: &&TableName| engine == Engine::Sqlite && name.name.eq_ignore_ascii_case(&replica.name.name);
    if !target.tables.contains_key(&replica.name)
        && let Some(name) = target.tables.keys().find(is_alike)
    {
        replica.name = name.clone();
    }
    let Some(table) = target.tables.get(&replica.name).filter(|_| engine != Engine::Postgres) else { return };
    for name in replica.columns.iter_mut().map(|it| &mut it.name).chain(&mut replica.key) {
        let found = table.columns.iter().find(|it| it.name.eq_ignore_ascii_case(name));
        found.into_iter().for_each(|column| name.clone_from(&column.name));
    }
}

fn counted(schema: &Schema, table: &TableName, column: &str) -> Option<Counted> {
    let counter = schema.tables.get(table)?.column(column)?.counter.clone()?;
    Some(Counted { table: table.clone(), column: column.into(), counter })
}

#[async_trait(?Send)]
impl SchemaCopy for Translation {
    async fn check(&mut self, findings: &mut Findings) -> Result<()> {
        let [in_source, in_target] = namespaces(&self.replicas().await?);
        self.source.check(&in_source, findings).await?;
        self.target.check(&in_target, findings).await
    }

    async fn plan(&mut self) -> Result<Plan> {
        let survey = self.survey().await?;
        self.counters = Some(survey.counters());
        let (Survey { replicas, source, target }, mut plan) = (survey, Plan::default());
        // A catalog hides what its user has no privilege on, and a plan would take that for all there is.
        let (mut lacking, [in_source, _]) = (Findings::default(), namespaces(&replicas));
        self.source.check(&in_source, &mut lacking).await?;
        let wanted = wanted::tables(&source, &replicas, &mut plan.untranslated);
        let differences = compare(self.target.engine(), &wanted, &target);
        plan.drift = [lacking.problems, differences.drift].concat();
        plan.untranslated.extend(differences.untranslated.into_iter().chain(lacking.warnings));
        if self.source.has_large_objects().await? {
            let fix = "move their contents to a bytea column, and unlink them";
            plan.uncopied.push(finding("the source has large objects, which no pipeline copies".into(), fix));
        }
        (self.jobs, self.validations) = Default::default();
        self.spell(differences.changes, target, &mut plan);
        self.due.clone().into_iter().for_each(|job| self.add_step(&mut plan, Phase::AfterCutover, job));
        Ok(plan)
    }

    async fn apply(&mut self, steps: &[&Step]) -> Result<()> {
        let Some(phase) = steps.first().map(|step| step.phase) else { return Ok(()) };
        self.counters.take_if(|_| phase < Phase::Cutover);
        let find = |step: &&Step| {
            self.jobs.get(&step.sql).ok_or_else(|| Error::stop(format!("{} is not of the last plan", step.object)))
        };
        let jobs = steps.iter().map(find).collect::<Result<Vec<_>>>()?;
        let (namespaces, rest): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.table.name.is_empty());
        for jobs in [namespaces, rest].iter().filter(|jobs| !jobs.is_empty()) {
            self.target.run(phase, jobs).await?;
        }
        self.due.retain(|job| phase != Phase::AfterCutover || !steps.iter().any(|step| step.object == job.object));
        self.due.extend(steps.iter().filter_map(|step| self.validations.get(&step.sql)).cloned());
        Ok(())
    }

    async fn copy_sequences(&mut self) -> Result<usize> {
        let (from, to) = match self.counters.take() {
            Some(counters) => counters,
            None => self.survey().await?.counters(),
        };
        if from.is_empty() {
            return Ok(0);
        }
        let (given, own) = tokio::try_join!(self.source.last_numbers(&from), self.target.last_numbers(&to))?;
        let behind = to.iter().zip(given).zip(own).filter(|((_, given), own)| given > own).map(|(behind, _)| behind);
        let behind: Vec<_> = behind.collect();
        if !behind.is_empty() {
            self.target.go_on_after(&behind).await?;
        }
        Ok(to.len())
    }
}
