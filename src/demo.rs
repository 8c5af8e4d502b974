use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::Connection;
use txtrail_ops::reconfigure::Roles;
use txtrail_ops::roles::Team;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::sqlite::{as_value, open};
use txtrail_runtime::{Error, OnStop, Result};
use txtrail_schemas::Kind;

use crate::report;

const SOURCE: &str = "shop.db";
const TARGET: &str = "warehouse.db";
const CONFIG: &str = "txtrail.toml";
/// Marks a database as the demo's, in the place that SQLite's header has for that.
const APPLICATION_ID: [u8; 4] = *b"txtd";

const SHOP: &str = "CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, status TEXT, cents INTEGER);
    INSERT INTO orders VALUES (1, 'Ada', 'new', 1250), (2, 'Grace', 'new', 4000), (3, 'Edsger', 'new', 999)";
const CHANGES: [&str; 4] = [
    "INSERT INTO orders VALUES (4, 'Barbara', 'new', 7325);",
    "UPDATE orders SET status = 'paid' WHERE id = 1;",
    "UPDATE orders SET id = 20 WHERE id = 2;",
    "DELETE FROM orders WHERE id = 3;",
];

/// Replicate between two new SQLite files, and show the result; needs no server and no configuration
#[derive(clap::Args)]
#[command(after_help = "Example:\n  txtrail demo")]
pub(crate) struct Arguments {
    /// Where the files go; an earlier demo there is replaced
    #[arg(default_value = "txtrail-demo")]
    folder: PathBuf,
}

impl Arguments {
    pub(crate) async fn execute(self) -> Result<()> {
        let config = Arc::new(prepare(&self.folder)?);
        let catch_up = async || Team::new(&config, &Roles::All, true)?.run(OnStop::Exit).await;
        let (source, target) = (create(&self.folder.join(SOURCE))?, create(&self.folder.join(TARGET))?);
        source.execute_batch(SHOP)?;
        catch_up().await?;
        report::line(format!("The table orders is copied from {SOURCE} to {TARGET}:\n"));
        show_replica(&target)?;

        report::line(format!("\nNow {SOURCE} gets an insert, an update, a key change and a delete:\n"));
        for change in CHANGES {
            source.execute_batch(change)?;
            report::line(change);
        }
        catch_up().await?;
        report::line(format!("\nIn {TARGET}, the replica orders has followed:\n"));
        show_replica(&target)?;
        show_history(&target)?;
        suggest(&self.folder);
        Ok(())
    }
}

/// Leaves the folder with the configuration and without the databases.
fn prepare(folder: &Path) -> Result<Config> {
    let failed =
        |error| Error::stop(format!("cannot write in {}: {error}", folder.display())).help("name another folder");
    let whole = fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).map_err(failed)?;
    let url = |file| serde_json::Value::from(format!("sqlite:{}", whole.join(file).display()));
    let text = format!(
        "# Written by `txtrail demo`. With no [kafka] section, `txtrail run` needs no server.\npipeline = \"demo\"\n\n\
         [source]\nurl = {}\n\n[[sink]]\nurl = {}\nwrite = [\"replica\", \"ct\", \"acd\"]\n",
        url(SOURCE),
        url(TARGET)
    );
    let config = Config::parse(&text, CONFIG)?;
    let mut old = Vec::new();
    for (file, endings) in
        [(CONFIG, &[""][..]), (SOURCE, &["-wal", "-shm", "-journal", ""]), (TARGET, &["-wal", "-shm", "-journal", ""])]
    {
        let path = folder.join(file);
        let is_own =
            if file == CONFIG { fs::read(&path).is_ok_and(|it| it == text.as_bytes()) } else { is_marked(&path) };
        for path in
            endings.iter().map(|it| folder.join(format!("{file}{it}"))).filter(|it| it.symlink_metadata().is_ok())
        {
            if !is_own {
                return Err(Error::config(format!("{} exists, and is not as the demo left it", path.display()))
                    .help("name another folder: txtrail demo FOLDER"));
            }
            old.push(path);
        }
    }
    old.iter().try_for_each(fs::remove_file).and_then(|()| fs::write(folder.join(CONFIG), text)).map_err(failed)?;
    Ok(config)
}

fn is_marked(database: &Path) -> bool {
    let mut header = [0; 72];
    let read = fs::File::open(database).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut header));
    read.is_ok() && header.ends_with(&APPLICATION_ID)
}

fn create(path: &Path) -> Result<Connection> {
    let database = open(path, "demo's file", true)?;
    let id = i32::from_be_bytes(APPLICATION_ID);
    database.execute_batch(&format!("PRAGMA application_id = {id}; PRAGMA journal_mode = WAL"))?;
    Ok(database)
}

fn show<const N: usize>(database: &Connection, columns: [&str; N], from: &str) -> Result<()> {
    let mut select = database.prepare(&format!("SELECT {} FROM {from}", columns.join(", ")))?;
    let text = |row: &rusqlite::Row, at| row.get_ref(at).ok().and_then(|value| as_value(value).to_text(Kind::Any));
    let rows =
        select.query_map([], |row| Ok(std::array::from_fn(|at| text(row, at).unwrap_or_else(|| "NULL".into()))))?;
    report::table(columns, rows.collect::<Result<Vec<_>, _>>()?);
    Ok(())
}

fn show_replica(target: &Connection) -> Result<()> {
    show(target, ["id", "customer", "status", "cents"], "orders ORDER BY id")
}

fn show_history(target: &Connection) -> Result<()> {
    report::line("\nThe change table orders__ct has each row before and after (some headers are not shown):\n");
    let columns = ["header__timestamp", "header__operation", "id", "customer", "status", "cents"];
    show(target, columns, "orders__ct ORDER BY header__change_seq, header__change_oper")?;
    report::line("\nThe ACD table orders_CNX_ACD has the same as Add, Before, Change and Delete:\n");
    let columns = ["CNX_ACD_SequenceNumber", "CNX_ACD_ChangeType", "id", "customer", "status", "cents"];
    show(target, columns, "orders_CNX_ACD ORDER BY 1, 2")
}

fn suggest(folder: &Path) {
    let folder = folder.display().to_string();
    let plain = folder.chars().all(|it| it.is_alphanumeric() || "/._-".contains(it));
    let folder = if plain { folder } else { format!("'{}'", folder.replace('\'', r"'\''")) };
    report::line(format!(
        "\nBoth files and their {CONFIG} are yours to play with. Change {SOURCE} with any SQLite client:\n\n\
         cd {folder}\n\
         sqlite3 {SOURCE} \"UPDATE orders SET status = 'shipped'\"\n\
         txtrail run --until-caught-up\n\
         sqlite3 -header -column {TARGET} \"SELECT * FROM orders__ct\""
    ));
}
