//! `txtrail history`.

mod erase;
mod output;
mod print;

use std::sync::Arc;

use txtrail_ops::history::{EraseOptions, History, Position, Search, Time};
use txtrail_runtime::config::{Config, Pattern};
use txtrail_runtime::{Error, Result};

use output::Printer;
use print::Format;

/// Read, trim and erase from the history
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  txtrail history show orders 4711\n  txtrail history as-of orders 2h ago")]
pub(crate) struct Arguments {
    /// The sink's name; optional with one sink, and for erase
    #[arg(long, global = true, value_name = "NAME")]
    sink: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show when and by whom a row was changed, or all that a transaction, a user or some time changed
    #[command(after_help = "Examples:
  txtrail history show orders 4711
  txtrail history show order_lines order_id=4711 line=2
  txtrail history show --transaction 88213
  txtrail history show orders --user ann --since 2h ago")]
    #[command(group = clap::ArgGroup::new("what").args(["key", "transaction", "user", "since", "until"]).required(true).multiple(true))]
    Show {
        /// The table, named as in the source
        table: Option<Pattern>,
        /// The key's values in its order, or COLUMN=VALUE for each; in a table with no key, for any columns
        #[arg(allow_negative_numbers = true)]
        key: Vec<String>,
        /// The source's id of a transaction, or the 32 hex digits of a change table
        #[arg(long, value_name = "ID", conflicts_with = "table")]
        transaction: Option<String>,
        /// Only this user's changes
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// Only changes committed at or after this; a time as for as-of
        #[arg(long, value_name = "TIME", num_args = 1..)]
        since: Vec<String>,
        /// Only changes committed at or before this
        #[arg(long, value_name = "TIME", num_args = 1..)]
        until: Vec<String>,
    },
    /// Print a table as it was at some time
    #[command(after_help = "Examples:
  txtrail history as-of orders '2026-03-02 14:00'
  txtrail history as-of orders 2h ago --csv > orders.csv")]
    AsOf {
        /// The table, named as in the source
        table: Pattern,
        /// 2026-03-02 14:00 (local time, unless UTC or +01:00 follows), RFC 3339, 2h ago, or now
        #[arg(required = true)]
        time: Vec<String>,
        /// Print CSV
        #[arg(long, conflicts_with = "json")]
        csv: bool,
    },
    /// Print one net change for each key since a position, and the position to go on from
    #[command(after_help = "Example:\n  txtrail history net orders --since 20260302140711070000000000000000042 --json")]
    Net {
        /// The table, named as in the source
        table: Pattern,
        /// A position that net or as-of printed, the last change_seq that you have, or 0 for the start
        #[arg(long, value_name = "SEQ")]
        since: Position,
        /// Print CSV; the position then goes to standard error
        #[arg(long, conflicts_with = "json")]
        csv: bool,
    },
    /// Print the SQL that reverses a transaction in the source; runs nothing
    #[command(after_help = "Example:\n  txtrail history undo 88213 > undo.sql")]
    Undo {
        /// The source's id, or the 32 hex digits of a change table
        transaction: String,
    },
    /// Delete old rows from change tables, ACD tables and transactions; the sink may keep running
    #[command(after_help = "Example:\n  txtrail history purge --before '90d ago'")]
    Purge {
        /// Transactions committed before this go; a time as for as-of
        #[arg(long, value_name = "TIME", required = true, num_args = 1..)]
        before: Vec<String>,
        /// Count what would go, and delete nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Set one row's values to NULL in every sink's history, parked changes and events
    #[command(after_help = "Examples:
  txtrail history erase customers 4711
  txtrail history erase customers 4711 --columns email,phone --yes")]
    Erase {
        /// The table, named as in the source
        table: Pattern,
        /// The key's values in its order, or COLUMN=VALUE for each; in a table with no key, for any columns
        #[arg(required = true, allow_negative_numbers = true)]
        key: Vec<String>,
        /// Only these columns, in place of all but the key
        #[arg(long, value_name = "COLUMN", value_delimiter = ',', num_args = 1..)]
        columns: Vec<String>,
        /// Erase; without this it only lists what it would do
        #[arg(long)]
        yes: bool,
    },
}

impl Arguments {
    pub(crate) async fn execute(self, config: &Arc<Config>) -> Result<()> {
        let (sink, json, mut out) = (self.sink.as_deref(), self.json, Printer::new());
        let history = || History::of(config, sink);
        let format = |csv| match (json, csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Table,
        };
        match self.action {
            Action::Show { table, key, transaction, user, since, until } => {
                let (search, only_key) =
                    (search(&user, &since, &until)?, user.is_none() && since.is_empty() && until.is_empty());
                let change_list = match (table, transaction) {
                    (Some(table), _) if !key.is_empty() => history()?.row(&table, &key).await?.narrowed(search)?,
                    (_, Some(id)) => history()?.transaction(&id).await?.narrowed(search)?,
                    (table, None) => history()?.search(table.as_ref(), search).await?,
                };
                print::change_list(&mut out, &change_list, only_key, json)?;
            }
            Action::AsOf { table, time, csv } => {
                let time = Time::past(&time)?;
                print::as_of(&mut out, &history()?.as_of(&table, &time).await?, &time, format(csv))?;
            }
            Action::Net { table, since, csv } => {
                print::net(&mut out, &history()?.net(&table, since).await?, since, format(csv))?;
            }
            Action::Undo { transaction } => {
                print::script(&mut out, &history()?.undo(&transaction).await?, &transaction, json)?;
            }
            Action::Purge { before, dry_run } => {
                let before = Time::past(&before)?;
                print::purged(&mut out, &history()?.purge(&before, dry_run).await?, &before, dry_run, json)?;
            }
            Action::Erase { table, key, columns, yes } => {
                let options = EraseOptions { table: &table, key: &key, columns: &columns, sink, is_confirmed: yes };
                let report = txtrail_ops::history::erase(config, options).await?;
                if json {
                    crate::report::json(&report)
                } else {
                    erase::print(&report)
                }
                report.outcome()?;
            }
        }
        out.end()
    }
}

fn search(user: &Option<String>, since: &[String], until: &[String]) -> Result<Search> {
    let mut search = Search::default();
    search.user.clone_from(user);
    search.since_micros = (!since.is_empty()).then(|| Time::past(since)).transpose()?.map(|time| time.micros);
    search.until_micros = (!until.is_empty()).then(|| Time::any(until)).transpose()?.map(|time| time.micros);
    if search.since_micros.zip(search.until_micros).is_some_and(|(since, until)| since > until) {
        return Err(Error::config("--since is after --until").help("give the earlier time as --since"));
    }
    Ok(search)
}
