//! Divides each change to a table's structure into what goes ahead of the commit and what comes after.

use txtrail_runtime::db::mysql::{Base, ColumnType, ENGINE, Flavor, Session, identifier, literal, qualified};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{TableName, Value, cells};

use super::catalog::{self, Declarations, Stored, Table};
use super::connection::Connection;
use super::journal;
use super::keys::prefixed_parts;
use super::step::{self, OWN_INDEX, Step, alter_table, has_index, has_key, new_index_name, nullable};
use super::tables::{Alias, Overlay, TEMPORARY};
use super::transaction::{EarlyStep, Transaction, run_first_that_fits};
use super::types::{Types, exact_collation, fit_key, index_parts, off_row, without_width};
use crate::destination::Flow;
use crate::plan::{Ddl, NewColumn, is_shadow};
use crate::sql::driver::list;

/// How tables are made and altered on one server.
pub(super) struct Policy {
    /// What follows the columns of a table that txtrail creates.
    pub table_options: String,
    /// The declaration of the key that a table gets if it has none, where the server wants one.
    pub row_id: Option<String>,
    /// A step that waits for the commit is first tried on an empty copy, while a refusal can still suspend its table.
    pub rehearses: bool,
    /// Other tenants may create the same tables and columns, and would make a rename after the commit fail. So those
    /// get their names at once, which harms no one if the transaction is undone.
    pub shares_tables: bool,
}

pub(super) fn table_options(flavor: Flavor, comment: &str) -> String {
    format!("ENGINE = InnoDB ROW_FORMAT = DYNAMIC COLLATE = {} COMMENT = {}", exact_collation(flavor), literal(comment))
}

/// Refuses a name that MySQL cannot have. After the commit it would be too late.
fn check_name(name: &str) -> Result<()> {
    if name.ends_with(' ') || name.chars().count() > 64 || name.chars().any(|it| it == '\0' || it.len_utf8() > 3) {
        return Err(Error::stop(format!("MySQL cannot have the name \"{name}\""))
            .help("give a table another with the sink's rename, or leave a column out with exclude_columns"));
    }
    Ok(())
}

fn check_column_name(table: &Table, name: &str, but: Option<&str>) -> Result<()> {
    let same =
        |it: &&Stored| !but.is_some_and(|but| it.is_called(but)) && it.name.to_lowercase() == name.to_lowercase();
    match table.columns.iter().find(same) {
        Some(twin) => {
            Err(Error::stop(format!("MySQL takes the column {name} for {}, which is there already", twin.name))
                .help("leave one out with exclude_columns"))
        }
        None => check_name(name),
    }
}

fn fill(column: &NewColumn, stored: &ColumnType) -> Result<String> {
    let (kind, mut encoded, mut sql) = (column.data_type.kind, Vec::new(), String::new());
    if let Some(text) = column.fill.as_ref().filter(|text| !Value::put_parsed(kind, text.as_bytes(), &mut encoded)) {
        Value::text(text).put(&mut encoded);
    }
    let value = cells(&encoded).next().map_or(Value::Null, |(value, _)| value);
    super::literal::put(&mut sql, value, kind, stored).ok_or_else(|| super::literal::refusal(&column.name, stored))?;
    Ok(sql)
}

/// Gives the columns of the key types that fit into an index whole.
pub(super) fn fit_key_types(types: &mut [ColumnType], columns: &[NewColumn], key: &[String]) {
    let places: Vec<_> = key.iter().filter_map(|name| columns.iter().position(|it| it.name == *name)).collect();
    let fitted = fit_key(&places.iter().map(|&place| &types[place]).collect::<Vec<_>>());
    places.iter().zip(fitted).for_each(|(&place, fitted)| types[place] = fitted);
}

/// Spells what follows a new table's name; then the same for a row that is too long for that.
pub(super) fn table_bodies(
    spelling: &Types,
    policy: &Policy,
    columns: &[NewColumn],
    key: &[String],
    deferrable: bool,
) -> [String; 2] {
    let mut types: Vec<_> = columns.iter().map(|column| spelling.spell(&column.data_type)).collect();
    let places: Vec<_> = key.iter().filter_map(|name| columns.iter().position(|it| it.name == *name)).collect();
    let named: Vec<_> = places.iter().map(|&at| (&*columns[at].name, &types[at])).collect();
    let prefixed = prefixed_parts(&named).filter(|_| places.iter().any(|&at| columns[at].data_type.is_of(ENGINE)));
    let parts = index_parts(&named);
    if !deferrable && prefixed.is_none() {
        fit_key_types(&mut types, columns, key);
    }
    let row_id = policy.row_id.as_ref().map_or(String::new(), |declaration| format!(", {declaration}"));
    let index = match key {
        [] => row_id,
        _ if deferrable => format!("{row_id}, INDEX {OWN_INDEX}key ({parts})"),
        _ => format!(", PRIMARY KEY ({})", prefixed.unwrap_or_else(|| list(key, |name| identifier(name)))),
    };
    [ColumnType::clone, off_row].map(|spell| {
        let declarations =
            list(columns.iter().zip(&types), |(NewColumn { name, not_null, .. }, stored)| {
                match *not_null || key.contains(name) {
                    true => format!("{} {stored} NOT NULL", identifier(name)),
                    false => format!("{} {} NULL", identifier(name), spell(stored)),
                }
            });
        format!("({declarations}{index}) {}", policy.table_options)
    })
}

pub(super) struct Alter<'a> {
    transaction: &'a mut Transaction,
    types: &'a Types,
    policy: &'a Policy,
}

impl<'a> Alter<'a> {
    pub(super) fn new(transaction: &'a mut Transaction, types: &'a Types, policy: &'a Policy) -> Self {
        Self { transaction, types, policy }
    }

    fn connection(&mut self) -> &mut Connection {
        self.transaction.connection()
    }

    fn overlay(&mut self) -> &mut Overlay {
        self.connection().tables().overlay()
    }

    pub(super) async fn apply(&mut self, name: &TableName, ddl: &Ddl) -> Flow {
        // Without the checkpoint, there are no rows to keep in step with.
        let at_once = !self.transaction.locks_checkpoint();
        if !at_once {
            self.transaction.read_notes().await?;
        }
        let outcome = match ddl {
            Ddl::Create { columns, key, deferrable } => self.create(name, columns, key, *deferrable).await,
            _ => self.change(name, ddl).await,
        };
        self.connection().tables().forget(name);
        if at_once {
            for step in std::mem::take(&mut self.overlay().steps) {
                self.transaction.aside(async |side| journal::run(side, &step, false).await).await?;
            }
        }
        outcome
    }

    async fn change(&mut self, name: &TableName, ddl: &Ddl) -> Flow {
        if !matches!(ddl, Ddl::Drop | Ddl::Rename(_)) {
            self.add_row_id(name).await?;
        }
        let table = self.connection().table(name).await?;
        let index = |names: Vec<String>| (!has_index(&table, &names)).then(|| Step::Index(name.clone(), names));
        let step = match ddl {
            Ddl::Create { .. } => None,
            Ddl::Rename(to) => Some(self.rename(name, to).await?),
            Ddl::Drop => {
                self.overlay().tables.insert(name.clone(), None);
                Some(Step::Run(format!("DROP TABLE IF EXISTS {}", qualified(name))))
            }
            Ddl::AddKey { columns, deferrable: false, engine } => {
                let step = if engine == ENGINE { Step::PrefixKey } else { Step::Key };
                (!has_key(&table, columns)).then(|| step(name.clone(), columns.clone()))
            }
            Ddl::AddKey { columns, .. } | Ddl::AddIndex(columns) => index(columns.clone()),
            Ddl::AddLookup { by, .. } => index(by.iter().map(|column| column.name.clone()).collect()),
            Ddl::Order(names) => Some(Step::Order(name.clone(), names.clone())),
            Ddl::DropKey => return self.drop_key(name, &table).await,
            Ddl::AddColumn(column) => return self.add_column(name, &table, column).await,
            Ddl::Fill(column) => return Ok(self.fill_column(&table, column).await?),
            Ddl::Retype(column) => return self.retype(&table, column).await,
            Ddl::DropColumn(column) => return self.drop_column(name, &table, column).await,
            Ddl::DropNotNull(column) => return self.drop_not_null(&table, column).await,
            Ddl::RenameColumn { from, to } => {
                check_column_name(&table, to, Some(from))?;
                let clause = format!("RENAME COLUMN {} TO {TEMPORARY}name", table.column(from)?.quoted());
                self.rehearse(name, &table, vec![clause]).await?;
                self.overlay().name_column(name, &table.column(from)?.physical, Some(to));
                Some(Step::Rename(alter_table(
                    name,
                    &format!("RENAME COLUMN {} TO {}", identifier(from), identifier(to)),
                )))
            }
        };
        self.overlay().steps.extend(step);
        Ok(())
    }

    async fn prepare_name(&mut self, name: &TableName) -> Result<()> {
        check_name(&name.name)?;
        let exists = format!("SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {}", literal(&name.schema));
        let session = self.connection().session();
        if name.schema != session.backend.address.database && session.value(exists).await?.is_none() {
            self.transaction.run_aside(format!("CREATE DATABASE IF NOT EXISTS {}", identifier(&name.schema))).await?;
        }
        match self.connection().find(name).await? {
            Some(_) => Err(Error::stop(format!("{name} exists already"))),
            None => Ok(()),
        }
    }

    async fn create(&mut self, name: &TableName, columns: &[NewColumn], key: &[String], deferrable: bool) -> Flow {
        self.prepare_name(name).await?;
        let bodies = table_bodies(self.types, self.policy, columns, key, deferrable);
        let statements =
            |table| bodies.iter().map(|body| format!("CREATE TABLE {} {body}", qualified(table))).collect::<Vec<_>>();
        if !self.transaction.locks_checkpoint() || self.policy.shares_tables && !is_shadow(name) {
            return Ok(self.transaction.aside(async |side| run_first_that_fits(side, &statements(name)).await).await?);
        }
        // A load's table has another name in each replay.
        let lasting = if name.name.starts_with("txtrail_") { "" } else { &name.name };
        let id = self.transaction.step_id(&format!("create {}.{lasting} {}", name.schema, bodies[0]));
        let temporary = TableName::new(&name.schema, format!("{TEMPORARY}{id}"));
        if catalog::read(self.connection().session(), &temporary).await?.is_none() {
            let undo = Some(format!("DROP TABLE {}", qualified(&temporary)));
            let (table, statements) = (temporary.clone(), statements(&temporary));
            self.transaction.run_early(EarlyStep { table, statements, id, undo, may_empty: false }).await?;
        }
        self.overlay().tables.insert(name.clone(), Some(Alias::new(&temporary)));
        self.overlay().steps.push(Step::Rename(format!(
            "RENAME TABLE {} TO {}",
            qualified(&temporary),
            qualified(name)
        )));
        Ok(())
    }

    async fn rename(&mut self, from: &TableName, to: &TableName) -> Result<Step> {
        self.prepare_name(to).await?;
        let overlay = self.overlay();
        overlay.tables.insert(to.clone(), overlay.alias(from));
        overlay.tables.insert(from.clone(), None);
        Ok(Step::Rename(format!("RENAME TABLE {} TO {}", qualified(from), qualified(to))))
    }

    /// Runs a step that is not undone if the transaction is.
    async fn alter_early(&mut self, table: &Table, id: String, clauses: &[String], may_empty: bool) -> Flow {
        let statements = clauses.iter().map(|clauses| alter_table(&table.physical, clauses)).collect();
        self.transaction
            .run_early(EarlyStep { table: table.physical.clone(), statements, id, undo: None, may_empty })
            .await
    }

    /// Gives a key to a table from before the server wanted one, since no other change to it is allowed.
    async fn add_row_id(&mut self, name: &TableName) -> Flow {
        let (Some(declaration), table) = (&self.policy.row_id, self.connection().table(name).await?) else {
            return Ok(());
        };
        if !table.has_row_id && table.primary_key().is_none() {
            let id = self.transaction.step_id(&format!("add row id {}", table.physical));
            self.alter_early(&table, id, &[format!("ADD COLUMN {declaration}")], false).await?;
            self.connection().tables().forget(name);
        }
        Ok(())
    }

    /// Tries a step on an empty copy of the table, without the columns that earlier steps drop.
    async fn rehearse(&mut self, name: &TableName, table: &Table, clauses: Vec<String>) -> Result<()> {
        if !self.policy.rehearses || table.physical.name.starts_with("txtrail_") {
            return Ok(());
        }
        let copy =
            TableName::new(&table.physical.schema, format!("{TEMPORARY}{}", self.transaction.step_id("rehearse")));
        let columns = self.overlay().alias(name).map(|alias| alias.columns).unwrap_or_default();
        let gone = columns
            .iter()
            .filter(|(_, name)| name.is_none())
            .flat_map(|(physical, _)| step::drop_column(table, physical));
        let clauses: std::collections::BTreeSet<_> = gone.chain(clauses).collect();
        let (alter, discard) =
            (alter_table(&copy, &list(clauses, |it| it)), format!("DROP TABLE IF EXISTS {}", qualified(&copy)));
        let create = format!("{discard}; CREATE TABLE {} LIKE {}", qualified(&copy), qualified(&table.physical));
        let work = async |side: &mut Session| {
            side.run(create).await?;
            let outcome = side.run(alter).await;
            side.run(discard).await.and(outcome).map(drop)
        };
        self.transaction.aside(work).await
    }

    async fn drop_not_null(&mut self, table: &Table, column: &str) -> Flow {
        let declarations = self.transaction.aside(async |side| Declarations::read(side, &table.physical).await).await?;
        let stored = table.column(column)?;
        let clause = declarations.drop_not_null(stored);
        let clause = clause.ok_or_else(|| Error::stop(format!("cannot read the declaration of {column}")))?;
        let id = self.transaction.step_id(&format!("loosen {} {}", table.physical, stored.physical));
        self.alter_early(table, id, &[clause], false).await
    }

    async fn drop_key(&mut self, name: &TableName, table: &Table) -> Flow {
        self.overlay()
            .steps
            .retain(|step| !matches!(step, Step::Key(table, _) | Step::PrefixKey(table, _) if table == name));
        let Some(key) = table.primary_key() else { return Ok(()) };
        let row_id = self.policy.row_id.as_ref().map(|declaration| format!("ADD COLUMN {declaration}"));
        // The server lets go of the key that it generated only together with its column.
        let release = |it: &Stored| match it.invisible_key && row_id.is_some() {
            true => format!("DROP COLUMN {}", it.quoted()),
            false => nullable(it),
        };
        let clauses = list(table.columns_of(key).into_iter().map(release).chain(row_id.clone()), |it| it);
        let id = self.transaction.step_id(&format!("drop key {}", table.physical));
        self.alter_early(table, id, &[format!("DROP PRIMARY KEY, {clauses}")], false).await
    }

    async fn add_column(&mut self, name: &TableName, table: &Table, column: &NewColumn) -> Flow {
        check_column_name(table, &column.name, None)?;
        let wanted = self.types.spell(&column.data_type);
        let fill = fill(column, &wanted)?;
        let id = self.transaction.step_id(&format!("add {} {} {wanted} {fill}", table.physical, column.name));
        if self.policy.shares_tables && !is_shadow(name) {
            let add = |stored| format!("ADD COLUMN {} {stored} NULL", identifier(&column.name));
            return self.alter_early(table, id, &[wanted.clone(), off_row(&wanted)].map(add), false).await;
        }
        let temporary = format!("{TEMPORARY}{id}");
        let found = catalog::read(self.connection().session(), &table.physical).await?;
        if found.is_none_or(|found| found.column(&temporary).is_err()) {
            let statements = [wanted.clone(), off_row(&wanted)].map(|stored| {
                // Oracle's server takes the default of a long value only as an expression.
                let long = matches!(stored.base, Base::Text(_) | Base::Blob(_) | Base::Json | Base::Geometry(_));
                let default = if long && column.fill.is_some() { format!("({fill})") } else { fill.clone() };
                alter_table(&table.physical, &format!("ADD COLUMN {temporary} {stored} NULL DEFAULT {default}"))
            });
            let undo = Some(alter_table(&table.physical, &format!("DROP COLUMN {temporary}")));
            let (table, statements) = (table.physical.clone(), statements.into());
            self.transaction.run_early(EarlyStep { table, statements, id, undo, may_empty: false }).await?;
        }
        let overlay = self.overlay();
        overlay.name_column(name, &temporary, Some(&column.name));
        if column.fill.is_some() {
            overlay.steps.push(Step::DropDefault(name.clone(), temporary.clone()));
        }
        overlay.steps.push(Step::Rename(alter_table(
            name,
            &format!("RENAME COLUMN {temporary} TO {}", identifier(&column.name)),
        )));
        Ok(())
    }

    async fn fill_column(&mut self, table: &Table, column: &NewColumn) -> Result<()> {
        let stored = table.column(&column.name)?;
        let stamped = table.columns.iter().filter(|it| it.stamped && it.name != stored.name);
        let kept: String = stamped.map(|it| format!(", {0} = {0}", it.quoted())).collect();
        let (name, fill) = (qualified(&table.physical), fill(column, &stored.column_type)?);
        self.connection().touch(table);
        self.connection().run_exactly(&format!("UPDATE {name} SET {} = {fill}{kept}", stored.quoted())).await
    }

    /// Drops a column. Until the commit it is still there, and must let in rows that have no value for it.
    async fn drop_column(&mut self, name: &TableName, table: &Table, column: &str) -> Flow {
        let Ok(stored) = table.column(column) else { return Ok(()) };
        let in_key = table.primary_key().is_some_and(|key| key.columns.contains(&stored.physical));
        if self.policy.rehearses
            && let Some(key) = self.connection().tables().foreign_keys().using(&table.physical, &stored.physical)
        {
            return Err(Error::stop(format!("the foreign key {key} needs the column {column}")).into());
        }
        // A table's last column can go only once the one that takes its place is there.
        if !in_key && table.columns.len() > 1 {
            self.rehearse(name, table, step::drop_column(table, &stored.physical)).await?;
        }
        if in_key {
            self.drop_key(name, table).await?;
        } else if !stored.nullable && !stored.generated {
            let id = self.transaction.step_id(&format!("loosen {} {}", table.physical, stored.physical));
            self.alter_early(table, id, &[nullable(stored)], false).await?;
        }
        self.overlay().name_column(name, &stored.physical, None);
        self.overlay().steps.push(Step::DropColumn(name.clone(), column.into()));
        Ok(())
    }

    async fn retype(&mut self, table: &Table, column: &NewColumn) -> Flow {
        let (stored, wanted) = (table.column(&column.name)?, without_width(self.types.spell(&column.data_type)));
        let may_empty = self.connection().has_just_emptied(&table.physical);
        let id = self.transaction.step_id(&format!("retype {} {} {wanted}", table.physical, stored.physical));
        // In a replay, the column may have the type of a later step.
        if self.transaction.is_noted(&id) {
            return Ok(());
        }
        let read = async |side: &mut _| Declarations::read(side, &table.physical).await;
        let declarations = self.transaction.aside(read).await?;
        let clauses = [wanted.clone(), off_row(&wanted)]
            .map(|to| retype_clauses(table, &declarations, stored, &to, column.data_type.is_of(ENGINE)));
        if clauses[0].is_empty() {
            Ok(self.transaction.note(&id, "").await?)
        } else {
            self.alter_early(table, id, &clauses, may_empty).await
        }
    }
}

/// Spells a change of type, with what the key and txtrail's indexes need to stay within their limit. It may be empty.
/// With `may_prefix`, a key that grows too long has the start of its columns, which keep their types.
fn retype_clauses(
    table: &Table,
    declarations: &Declarations,
    column: &Stored,
    to: &ColumnType,
    may_prefix: bool,
) -> String {
    let type_of = |it: &Stored| if it.name == column.name { to.clone() } else { it.column_type.clone() };
    let key = table.primary_key().filter(|key| key.columns.contains(&column.physical));
    let named: Vec<_> =
        key.iter().flat_map(|key| table.columns_of(key)).map(|it| (&*it.physical, type_of(it))).collect();
    let prefixed =
        prefixed_parts(&named.iter().map(|(name, it)| (*name, it)).collect::<Vec<_>>()).filter(|_| may_prefix);
    let key = key.filter(|key| !key.partial && prefixed.is_none());
    let columns = key.map_or(vec![column], |key| table.columns_of(key));
    let mut types: Vec<_> = columns.iter().map(|it| type_of(it)).collect();
    if key.is_some() {
        types = fit_key(&types.iter().collect::<Vec<_>>());
    }
    let changed = columns.iter().zip(&types).filter(|(it, to)| it.column_type != **to);
    let mut clauses: Vec<_> = changed.map(|(it, to)| declarations.retype(it, to)).collect();
    if clauses.is_empty() {
        return String::new();
    }
    clauses.extend(prefixed.map(|parts| format!("DROP PRIMARY KEY, ADD PRIMARY KEY ({parts})")));
    for index in
        table.indexes.iter().filter(|it| it.name.starts_with(OWN_INDEX) && it.columns.contains(&column.physical))
    {
        let parts: Vec<_> = table.columns_of(index).into_iter().map(|it| (&*it.physical, type_of(it))).collect();
        let parts = index_parts(&parts.iter().map(|(name, stored)| (*name, stored)).collect::<Vec<_>>());
        clauses.push(format!("DROP INDEX {}, ADD INDEX {} ({parts})", identifier(&index.name), new_index_name()));
    }
    clauses.join(", ")
}
