//! Reads a database's whole schema, in a few round trips however large it is.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use txtrail_producer::is_own_name;
use txtrail_runtime::db::mysql::{Flavor, identifier};
use txtrail_runtime::{Error, Result};

use super::accounts::{Account, Grant, Rights};
use super::connection::{Connection, Row};
use super::program::{Context, Firing, Program, Sort};
use super::set_aside;
use super::table::{Kind, Table};

const ACCESS_DENIED: [&str; 3] = ["1044", "1142", "1143"];

pub(super) struct Catalog {
    pub database: String,
    pub flavor: Flavor,
    pub collation: String,
    pub tables: BTreeMap<String, Table>,
    /// Triggers are in the order in which they fire.
    pub programs: Vec<Program>,
    /// The triggers and events that were set aside, if the table for them exists.
    pub set_aside: Option<Vec<Program>>,
    /// Views that name something that is gone, or closed to the user.
    pub broken_views: Vec<String>,
    /// The server's databases, as far as the user sees them.
    pub databases: Vec<String>,
    pub grants: BTreeSet<Grant>,
    /// None if the user may not list them, and so sees no grants but its own.
    pub accounts: Option<BTreeSet<Account>>,
    pub rights: Rights,
    /// In a grant, `_` and `%` in the database's name are wildcards, and the user may name it with those escaped.
    pub grants_take_patterns: bool,
    /// Triggers and functions take `SUPER`, because of the binlog.
    pub distrusts_creators: bool,
    /// A sink has begun to write here, and so follows the source's new tables and columns.
    pub has_sink: bool,
}

impl Catalog {
    pub(super) async fn read(connection: &mut Connection) -> Result<Self> {
        Self::read_some(connection, |_| true).await
    }

    /// Reads no objects but triggers and events.
    pub(super) async fn read_triggers(connection: &mut Connection) -> Result<Self> {
        Self::read_some(connection, |kind| ["TRIGGER", "EVENT"].contains(&kind)).await
    }

    async fn read_some(connection: &mut Connection, wants: fn(&str) -> bool) -> Result<Self> {
        let unexpected = || Error::stop("the server's catalog has an unknown form").help("report this");
        let lists: [Vec<Row>; 12] =
            connection.results(include_str!("catalog.sql")).await?.try_into().map_err(|_| unexpected())?;
        let [server, partial_revokes, own_grants, databases, tables, routines, triggers, events, columns, grants @ ..] =
            lists;
        let (server, database) = (server.first().ok_or_else(unexpected)?, connection.database().to_owned());
        let has_table = |name: &str| tables.iter().any(|row| row[1] == name);
        let has_columns: BTreeSet<_> = columns.iter().map(|row| &row[0]).collect();
        let is_broken = |row: &&Row| row[0] == "VIEW" && !has_columns.contains(&row[1]);
        let rights = Rights::new(Account::parse(&server[0]), &database, own_grants.iter().map(|row| &*row[0]));
        let mut catalog = Self {
            flavor: connection.flavor(),
            collation: server[1].clone(),
            tables: BTreeMap::new(),
            programs: Vec::new(),
            set_aside: if has_table(set_aside::TABLE) { Some(set_aside::read(connection).await?) } else { None },
            broken_views: tables.iter().filter(is_broken).map(|row| row[1].clone()).collect(),
            databases: databases.concat(),
            grants: grants.iter().flatten().map(grant).collect(),
            accounts: None,
            grants_take_patterns: rights.has_on_server("GRANT OPTION")
                && partial_revokes.iter().all(|it| it[1] != "ON"),
            rights,
            distrusts_creators: server[2] == "1",
            has_sink: has_table("txtrail_tables"),
            database,
        };
        let objects = [&tables, &routines, &triggers, &events].into_iter().flatten();
        catalog
            .read_objects(connection, objects.filter(|row| wants(&row[0]) && !is_own_name(&row[1])).collect())
            .await?;
        catalog.note_types(&columns);
        catalog.read_accounts(connection).await?;
        Ok(catalog)
    }

    async fn read_objects(&mut self, connection: &mut Connection, objects: Vec<&Row>) -> Result<()> {
        let show = |row: &&Row| {
            format!("SHOW CREATE {} {}", Sort::named(&row[0]).map_or("TABLE", Sort::keyword), identifier(&row[1]))
        };
        let shown = connection.results_of(objects.iter().map(show).collect()).await?;
        for (listed, shown) in objects.iter().zip(&shown) {
            let (name, shown) = (&listed[1], shown.first().map_or(&[][..], |row| row));
            match Sort::named(&listed[0]) {
                Some(sort) => self.programs.push(program(sort, listed, shown)),
                None => _ = self.tables.insert(name.clone(), Table::parse(name, shown.get(1).map_or("", |it| it))?),
            }
        }
        Ok(())
    }

    fn note_types(&mut self, columns: &[Row]) {
        let types: HashMap<_, _> = columns.iter().map(|row| ((&row[0], &row[1]), &row[2..])).collect();
        for (name, table) in &mut self.tables {
            for column in table.parts.iter_mut().filter(|part| part.kind == Kind::Column) {
                let Some([data_type, collation]) = types.get(&(name, &column.name)) else { continue };
                let width =
                    data_type.split_once("int(").and_then(|(start, rest)| Some((start, rest.split_once(')')?.1)));
                let data_type = match width.filter(|(start, _)| !start.contains('(')) {
                    Some((start, end)) => format!("{start}int{end}"),
                    None => data_type.clone(),
                };
                column.data_type = format!("{data_type} {}", collation.replace("utf8_", "utf8mb3_")).trim().into();
            }
        }
    }

    async fn read_accounts(&mut self, connection: &mut Connection) -> Result<()> {
        let sql = "SELECT User, Host FROM mysql.user;
            SELECT User, Host, Routine_type, Routine_name, Proc_priv FROM mysql.procs_priv WHERE Db = DATABASE()";
        let mut results = match connection.results(sql).await {
            Err(error) if error.has_code(&ACCESS_DENIED) => return Ok(()),
            results => results?.into_iter(),
        };
        self.accounts = results.next().map(|rows| rows.iter().map(|row| Account::new(&row[0], &row[1])).collect());
        for row in results.flatten() {
            let privileges = row[4].split(',').filter(|it| !["", "Grant"].contains(it));
            self.grants.extend(privileges.map(|privilege| Grant {
                account: Account::new(&row[0], &row[1]),
                sort: row[2].clone(),
                object: row[3].clone(),
                is_grantable: row[4].contains("Grant"),
                privilege: privilege.to_uppercase(),
                column: String::new(),
            }));
        }
        Ok(())
    }

    /// Lists its programs together with those that were set aside, each at its place.
    pub(super) fn with_set_aside(&self) -> Vec<Program> {
        let mut all = self.set_aside.clone().unwrap_or_default();
        for program in self.programs.iter().cloned() {
            match all.iter_mut().find(|it| it.is(&program)) {
                Some(stored) => *stored = program,
                None => all.push(program),
            }
        }
        all
    }

    pub(super) fn has_account(&self, account: &Account) -> bool {
        *account == self.rights.account || self.accounts.as_ref().is_some_and(|all| all.contains(account))
    }

    /// Tells whether the user can create a program that runs as this account.
    pub(super) fn can_define_as(&self, account: &Account) -> bool {
        self.rights.may_define_as(account) && self.has_account(account)
    }
}

fn grant(row: &Row) -> Grant {
    let [sort, object, privilege, column] = [1, 2, 4, 5].map(|at| row[at].clone());
    Grant { account: Account::parse(&row[0]), sort, object, is_grantable: row[3] == "YES", privilege, column }
}

/// Makes a program of its row in the catalog and its row of `SHOW CREATE`.
fn program(sort: Sort, listed: &Row, shown: &[String]) -> Program {
    let field = |at: usize| shown.get(at).cloned();
    let (sql_mode, time_zone, text_at) = match sort {
        Sort::Sequence | Sort::View => (None, None, 1),
        Sort::Event => (field(1), field(2), 3),
        _ => (field(1), None, 2),
    };
    let (character_set_client, collation_connection) = (field(text_at + 1), field(text_at + 2));
    Program {
        sort,
        name: listed[1].clone(),
        sql: field(text_at).unwrap_or_default(),
        context: Context { sql_mode, character_set_client, collation_connection, time_zone },
        firing: (sort == Sort::Trigger).then(|| Firing { table: listed[2].clone(), moment: listed[3].clone() }),
    }
}
