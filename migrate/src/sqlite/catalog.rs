//! Reads a file's schema.

use rusqlite::Connection;
use txtrail_producer::is_own_name;
use txtrail_runtime::Result;
use txtrail_runtime::db::sqlite::tokens;

/// The numbers in a file's header that are the application's. Many keep their schema's version there.
pub(super) const PRAGMAS: [&str; 2] = ["user_version", "application_id"];

pub(super) struct Object {
    /// `table`, `index`, `view` or `trigger`.
    pub kind: String,
    pub name: String,
    /// The table that it belongs to.
    pub table: String,
    pub sql: String,
}

pub(super) struct Column {
    pub name: String,
    pub is_generated: bool,
}

pub(super) struct Catalog {
    /// In the order of their creation, which decides in what order triggers fire. Without shadow tables.
    pub objects: Vec<Object>,
    /// The tables in which virtual tables keep their data.
    pub shadows: Vec<String>,
    /// The modules for virtual tables that txtrail has.
    modules: Vec<String>,
    pub pragmas: Vec<i64>,
    /// A sink has begun to write here, and so follows the source's new tables and columns.
    pub has_sink: bool,
}

impl Object {
    pub(super) fn describe(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }

    pub(super) fn is_virtual(&self) -> bool {
        self.kind == "table" && tokens(&self.sql).get(1).is_some_and(|it| it.is("VIRTUAL"))
    }

    /// Returns the value of a virtual table's argument `name = value`.
    pub(super) fn argument(&self, name: &str) -> Option<String> {
        tokens(&self.sql).windows(3).find(|it| it[0].is(name) && it[1].is("=")).map(|it| it[2].unquoted())
    }

    /// Tells whether a table's name is like those of this virtual table's shadows.
    pub(super) fn may_own(&self, table: &str) -> bool {
        table.to_ascii_lowercase().starts_with(&format!("{}_", self.name.to_ascii_lowercase()))
    }
}

impl Catalog {
    /// `schema` is the name under which the file is attached.
    pub(super) fn read(connection: &Connection, schema: &str) -> Result<Self> {
        let query =
            format!("SELECT type, name, tbl_name, sql FROM {schema}.sqlite_schema WHERE sql NOTNULL ORDER BY rowid");
        let mut objects: Vec<_> = (connection.prepare(&query)?)
            .query_map([], |row| {
                Ok(Object { kind: row.get(0)?, name: row.get(1)?, table: row.get(2)?, sql: row.get(3)? })
            })?
            .collect::<Result<_, _>>()?;
        let shadows = texts(
            connection,
            &format!("SELECT name FROM pragma_table_list WHERE schema = '{schema}' AND type = 'shadow'"),
        )?;
        let has_sink = objects.iter().any(|it| it.name == "txtrail_tables");
        let is_hidden = |name: &String| name.starts_with("sqlite_") || is_own_name(name) || shadows.contains(name);
        objects.retain(|it| !is_hidden(&it.table) && (it.kind == "index" || !is_hidden(&it.name)));
        let pragma = |name| connection.query_row(&format!("PRAGMA {schema}.{name}"), [], |row| row.get(0));
        let pragmas = PRAGMAS.into_iter().map(pragma).collect::<Result<_, _>>()?;
        Ok(Self {
            objects,
            shadows,
            modules: texts(connection, "SELECT name FROM pragma_module_list")?,
            pragmas,
            has_sink,
        })
    }

    pub(super) fn find(&self, like: &Object) -> Option<&Object> {
        self.objects.iter().find(|it| it.kind == like.kind && it.name.eq_ignore_ascii_case(&like.name))
    }

    pub(super) fn has_module_of(&self, table: &Object) -> bool {
        let module = tokens(&table.sql).into_iter().skip_while(|it| !it.is("USING")).nth(1);
        module.is_some_and(|module| self.modules.iter().any(|it| module.names(it)))
    }
}

pub(super) fn texts(connection: &Connection, query: &str) -> Result<Vec<String>> {
    Ok(connection.prepare(query)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(super) fn columns(connection: &Connection, schema: &str, table: &str) -> Result<Vec<Column>> {
    let mut statement = connection.prepare_cached("SELECT name, hidden > 1 FROM pragma_table_xinfo(?1, ?2)")?;
    let columns =
        statement.query_map([table, schema], |row| Ok(Column { name: row.get(0)?, is_generated: row.get(1)? }))?;
    Ok(columns.collect::<Result<_, _>>()?)
}
