//! A table of txtrail's own, which all pipelines and sinks of a target share.

use std::rc::Rc;

use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Kind, Row, TableName, Value};

use crate::destination::Interrupt;
use crate::plan::{
    Action, Checks, Ddl, Expect, Field, Naming, NewColumn, Query, Statement, Structure, Test, Write, admit_inserts,
};
use crate::sql::driver::{Durability, SqlRead, SqlWrite, select};

/// Whose rows they are. These are the first two columns of each table.
#[derive(Clone, PartialEq)]
pub(crate) struct Owner {
    pub pipeline: String,
    pub sink: String,
}

pub(crate) struct TableSpec {
    name: &'static str,
    /// What comes before the name where the table is among the users' own.
    prefix: &'static str,
    columns: Vec<NewColumn>,
    /// How many of the first columns are its key.
    key: usize,
    indexes: &'static [&'static str],
}

impl TableSpec {
    pub(crate) fn new(name: &'static str, columns: impl IntoIterator<Item = NewColumn>) -> Self {
        let columns = ["pipeline", "sink"].map(|name| NewColumn::text(name, 64)).into_iter().chain(columns).collect();
        Self { name, prefix: "txtrail_", columns, key: 0, indexes: &[] }
    }

    /// Specifies a table whose name is part of an interface, and so gets no prefix.
    pub(crate) fn public(name: &'static str, columns: impl IntoIterator<Item = NewColumn>) -> Self {
        Self { prefix: "", ..Self::new(name, columns) }
    }

    /// Gives it a key: the owner, and this many of the columns after that.
    pub(crate) fn keyed(self, columns: usize) -> Self {
        Self { key: 2 + columns, ..self }
    }

    pub(crate) fn indexed(self, indexes: &'static [&'static str]) -> Self {
        Self { indexes, ..self }
    }

    pub(crate) fn name(&self, naming: &Naming) -> TableName {
        naming.own_table(self.prefix, self.name)
    }

    /// Makes the steps that create the table.
    pub(crate) fn steps(&self, naming: &Naming) -> Vec<Ddl> {
        let columns: Vec<_> =
            self.columns.iter().map(|it| NewColumn { name: naming.added(&it.name), ..it.clone() }).collect();
        let key: Vec<_> = columns[..self.key].iter().map(|column| column.name.clone()).collect();
        let mut steps = vec![Ddl::Create { columns, key: key.clone(), deferrable: false }];
        steps.extend((!key.is_empty()).then_some(Ddl::AddKey {
            columns: key,
            deferrable: false,
            engine: String::new(),
        }));
        steps.extend(self.indexes.iter().map(|column| Ddl::AddIndex(vec![naming.added(column)])));
        steps
    }
}

#[derive(Clone)]
pub(crate) struct OwnTable {
    /// This has the table's name, its fields and its key.
    insert: Rc<Statement>,
    owner: Owner,
}

impl OwnTable {
    pub(crate) async fn find(target: &mut dyn SqlRead, owner: &Owner, spec: &TableSpec) -> Result<Option<Self>> {
        let found = target.inspect(&spec.name(&target.dialect().naming)).await?;
        found.map(|structure| Self::new(&target.dialect().naming, owner, spec, &structure)).transpose()
    }

    fn new(naming: &Naming, owner: &Owner, spec: &TableSpec, structure: &Structure) -> Result<Self> {
        let name = spec.name(naming);
        admit_inserts(&name, structure)?;
        let field = |column: &NewColumn| {
            let wanted = naming.added(&column.name);
            let missing = || Error::stop(format!("{name} in the target has no column {wanted}"));
            Ok(Field {
                column: structure.column(&wanted).ok_or_else(missing)?.clone(),
                values: column.data_type.clone(),
            })
        };
        let fields: Vec<_> = spec.columns.iter().map(field).collect::<Result<_>>()?;
        let key = fields[..spec.key].iter().map(|field| field.column.name.clone()).collect();
        let insert = Rc::new(Statement { key, ..Statement::new(&name, Action::Insert, Vec::new(), fields) });
        Ok(Self { insert, owner: owner.clone() })
    }

    /// Opens each table as `open` does, in fewer round trips.
    pub(crate) async fn open_all(target: &mut dyn SqlWrite, owner: &Owner, specs: &[TableSpec]) -> Result<Vec<Self>> {
        let names: Vec<_> = specs.iter().map(|spec| spec.name(&target.dialect().naming)).collect();
        let mut known = target.inspect_together(&names).await?;
        let is_missing = |name: &TableName| known.iter().any(|(found, structure)| found == name && structure.is_none());
        let missing: Vec<_> =
            specs.iter().zip(&names).filter(|(_, name)| is_missing(name)).map(|(spec, _)| spec).collect();
        if let [first, others @ ..] = &missing[..] {
            // The first goes by itself, so that each try either gets further or names a refusal.
            Self::open(target, owner, first).await?;
            create_together(target, others).await.map_err(|error| error.with_kind(ErrorKind::Transient))?;
            known = target.inspect_together(&names).await?;
        }
        let mut tables = Vec::new();
        for (spec, name) in specs.iter().zip(&names) {
            tables.push(match known.iter().find(|(found, _)| found == name) {
                Some((_, Some(structure))) => Self::new(&target.dialect().naming, owner, spec, structure)?,
                _ => Self::open(target, owner, spec).await?,
            });
        }
        Ok(tables)
    }

    /// Finds the table, or else creates it, in a transaction of its own.
    pub(crate) async fn open(target: &mut dyn SqlWrite, owner: &Owner, spec: &TableSpec) -> Result<Self> {
        if let Some(table) = Self::find(target, owner, spec).await? {
            return Ok(table);
        }
        let (name, steps) = (spec.name(&target.dialect().naming), spec.steps(&target.dialect().naming));
        let created = create(target, &name, &steps).await;
        // Another sink may have been first.
        Self::find(target, owner, spec).await?.ok_or_else(|| {
            let cause = created.err().unwrap_or_else(|| Error::stop("it is gone again"));
            cause.context(format!("cannot create {name} in the target"))
        })
    }

    /// Returns the same table, for the rows of another sink.
    pub(super) fn of(&self, owner: &Owner) -> Self {
        Self { insert: self.insert.clone(), owner: owner.clone() }
    }

    pub(crate) fn name(&self) -> &TableName {
        &self.insert.table
    }

    /// Returns the column that has this name in the table's spec.
    pub(crate) fn field(&self, name: &str) -> &Field {
        self.insert.set.iter().find(|it| it.column.name.eq_ignore_ascii_case(name)).expect("the spec has the column")
    }

    pub(crate) fn fields(&self, names: &[&str]) -> Vec<Field> {
        names.iter().map(|name| self.field(name).clone()).collect()
    }

    fn owned<'a>(&'a self, values: impl IntoIterator<Item = Value<'a>>) -> impl Iterator<Item = Value<'a>> {
        [&self.owner.pipeline, &self.owner.sink].map(|name| Value::text(name)).into_iter().chain(values)
    }

    /// Adds a row of this sink, with the values of the columns after the owner's.
    pub(crate) fn add<'a>(&'a self, writes: &mut Vec<Write>, values: impl IntoIterator<Item = Value<'a>>) {
        let row = Write::last_of(writes, &self.insert).add_row();
        self.owned(values).for_each(|value| value.put(row));
    }

    pub(crate) fn upsert<'a>(&'a self, values: impl IntoIterator<Item = Value<'a>>) -> Write {
        let statement = Statement::new(self.name(), Action::Upsert, Vec::new(), self.insert.set.clone());
        self.write(&Rc::new(Statement { key: self.insert.key.clone(), in_order: true, ..statement }), values)
    }

    /// Makes an update or delete of one row at a time, which finds this sink's rows by the columns `by`.
    pub(crate) fn statement(&self, action: Action, by: &[&str], set: &[&str]) -> Rc<Statement> {
        let by = self.fields(&[&["pipeline", "sink"], by].concat());
        Rc::new(Statement { in_order: true, ..Statement::new(self.name(), action, by, self.fields(set)) })
    }

    pub(crate) fn write<'a>(&'a self, statement: &Rc<Statement>, values: impl IntoIterator<Item = Value<'a>>) -> Write {
        Write::one(statement, self.owned(values))
    }

    pub(crate) fn delete(&self, column: &str, value: Value) -> Write {
        self.write(&self.statement(Action::Delete(Expect::Any), &[column], &[]), [value])
    }

    /// Makes a query for those of this sink's rows that pass the test.
    pub(crate) fn query<'a>(&'a self, wanted: &'a [Field], test: Option<Test<'a>>) -> Query<'a> {
        let own = self.insert.set.iter().zip(self.owned([])).map(|(field, value)| field.is(value));
        Query { tests: own.chain(test).collect(), ..Query::new(self.name(), wanted) }
    }

    pub(crate) async fn select(
        &self,
        target: &mut dyn SqlRead,
        columns: &[&str],
        test: Option<Test<'_>>,
    ) -> Result<Vec<Row>> {
        select(target, &self.query(&self.fields(columns), test)).await
    }
}

/// Creates the tables, if the target can do that without a round trip for each step.
async fn create_together(target: &mut dyn SqlWrite, specs: &[&TableSpec]) -> Result<()> {
    target.begin(Checks::AtCommit, None).await?;
    for spec in if target.hurry() { specs } else { &[] } {
        let (name, steps) = (spec.name(&target.dialect().naming), spec.steps(&target.dialect().naming));
        for step in &steps {
            if let Err(Interrupt::Failed(error)) = target.alter(&name, step).await {
                return Err(error);
            }
        }
    }
    target.commit(Durability::Deferred).await
}

async fn create(target: &mut dyn SqlWrite, name: &TableName, steps: &[Ddl]) -> Result<()> {
    target.begin(Checks::AtCommit, None).await?;
    for step in steps {
        if let Err(Interrupt::Failed(error)) = target.alter(name, step).await {
            return target.rollback().await.and(Err(error));
        }
    }
    target.commit(Durability::Deferred).await
}

/// Returns the text of one of a row's values, which is empty for NULL.
pub(crate) fn text_at(row: &Row, place: usize) -> String {
    row.values().nth(place).and_then(|value| value.to_text(Kind::Text)).unwrap_or_default()
}
