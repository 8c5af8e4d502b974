//! Writes a first configuration. It connects to nothing, and no message quotes a URL, which may hold a password.

use std::fs::{OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use txtrail_runtime::config::{Deferred, is_name};
use txtrail_runtime::db::{SourceUrl, iceberg};
use txtrail_runtime::{Error, Result};

use crate::report;

pub(crate) const FIRST_STEPS: &str = "Example:
  txtrail init --source postgres://app@localhost/shop --target sqlite:copy.db
  txtrail check
  txtrail run";
const EXAMPLES: &str = "Examples:
  txtrail init --source postgres://app@localhost/shop --target sqlite:copy.db
  txtrail init --source 'mysql://app:${PASSWORD}@db/shop' --target '${WAREHOUSE}' --kafka localhost:9092
  txtrail init --source postgres://app@localhost/shop --target iceberg:/var/lake
  txtrail init --migrate --source postgres://app@old/shop --target postgres://app@new/shop";
/// The commands that come next, each with its purpose.
const STEPS: &[(&str, &str)] = &[
    ("check", "changes nothing; lists what stands in the way"),
    ("run", "loads, then follows"),
    ("status", "shows how far it is"),
];
const STEPS_OF_MOVE: &[(&str, &str)] = &[
    STEPS[0],
    ("schema apply", "creates types, functions, sequences and tables"),
    ("run", "loads, then follows; leave it running"),
    ("wait", "returns once the target has caught up"),
    ("schema apply", "adds indexes and unique constraints"),
    ("cutover --way-back back.toml", "rehearses; stop the application, then add --yes"),
];
const SECRET_PARAMETERS: [&str; 5] = ["password", "token", "s3.secret-access-key", "s3.session-token", "s3.sse.key"];
const NAME_BYTES: usize = 48;
const PRIVATE: u32 = 0o600;

/// Write a short configuration, to the file that --config names
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The database to capture: postgres://…, mysql://…, mariadb://… or sqlite:PATH
    #[arg(long, value_name = "URL")]
    source: String,
    /// The database to write, or an Iceberg lake: iceberg:FOLDER or iceberg+https://…
    #[arg(long, value_name = "URL")]
    target: String,
    /// Move the source to the target: write a replica, and no history
    #[arg(long)]
    migrate: bool,
    /// Go through these brokers, as HOST:PORT,HOST:PORT; otherwise `run` connects the two directly
    #[arg(long, value_name = "BROKERS")]
    kafka: Option<String>,
    /// The pipeline's name; by default that of the source's database
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// Overwrite the file if it exists
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    // The parser's own refusal would quote a URL that lacks its flag.
    #[arg(hide = true)]
    strays: Vec<String>,
}

impl Arguments {
    pub(crate) fn execute(self, path: &Path) -> Result<()> {
        let pipeline = self.validate()?;
        let private = has_password(&self.source) || has_password(&self.target);
        write(path, &self.render(&pipeline, private), private, self.force)?;

        let file = path.display().to_string();
        let flag = if file == "txtrail.toml" { String::new() } else { format!(" --config={}", shell_word(&file)) };
        let next = if self.migrate { STEPS_OF_MOVE } else { STEPS };
        let steps: Vec<_> = next.iter().map(|(command, _)| format!("txtrail {command}{flag}")).collect();
        if self.json {
            report::json(
                &serde_json::json!({"file": file, "pipeline": pipeline, "holds_password": private, "next": steps}),
            );
            return Ok(());
        }
        report::line(format!("Wrote {}, for the pipeline {pipeline}.", report::harmless(&file)));
        if private {
            report::line("It holds a password, so only you may read it. Its first lines say how to keep that out.");
        }
        report::line("\nNext:");
        let width = steps.iter().map(|step| step.chars().count()).max().unwrap_or(0);
        for (step, (_, purpose)) in steps.iter().zip(next) {
            report::line(format!("  {:width$}  # {purpose}", report::harmless(step)));
        }
        Ok(())
    }

    /// Returns the pipeline's name.
    fn validate(&self) -> Result<String> {
        if !self.strays.is_empty() {
            return Err(Error::config("init takes no argument without a flag")
                .help("put a URL in quotes if it has spaces, and commas between brokers"));
        }
        let source = read_url("--source", &self.source)?;
        let is_lake = self.is_lake()?;
        let target = if is_lake { None } else { read_url("--target", &self.target)? };
        if is_lake && self.migrate {
            return Err(Error::config("--migrate does not apply to an Iceberg lake").help("leave it out"));
        }
        let file = |url: &Option<SourceUrl>| Some(std::path::absolute(url.as_ref()?.file()?).ok());
        let same_file = file(&source).is_some() && file(&source) == file(&target);
        if same_file || self.source.trim() == self.target.trim() {
            return Err(Error::config("--source and --target are the same database")
                .help("name another; to copy within one, write the file yourself and give the sink a `schema`"));
        }
        if self.kafka.as_ref().is_some_and(|brokers| !brokers.split(',').all(is_broker)) {
            return Err(Error::config("--kafka is no list of brokers")
                .help("write HOST:PORT,HOST:PORT; TLS and logins go in the file, under [kafka.properties]"));
        }
        match &self.pipeline {
            Some(name) if is_name(name, NAME_BYTES) => Ok(name.clone()),
            Some(_) => Err(Error::config("--pipeline takes 1 to 48 letters, digits, _ - or .")),
            None => Ok(name_after(&source.map(|url| url.database()).unwrap_or_default())),
        }
    }

    fn is_lake(&self) -> Result<bool> {
        let Ok(url) = Deferred::from(&*self.target).resolve() else {
            return Ok(self.target.trim().to_ascii_lowercase().starts_with("iceberg"));
        };
        let address = iceberg::Address::parse(url.trim()).map_err(|error| error.context("cannot use --target"))?;
        Ok(address.is_some())
    }

    fn render(&self, pipeline: &str, private: bool) -> String {
        let is_lake = self.is_lake().unwrap_or_default();
        let advice = if private {
            "# This file holds a password. To keep it out, write ${NAME} in its place, and set NAME in the environment.\n"
        } else {
            "# ${NAME} in a string is read from the environment, which keeps a password out of this file.\n"
        };
        let kafka = match &self.kafka {
            Some(brokers) => format!(
                "[kafka]\nbrokers = {}\n# retention = \"7d\"    # how long a sink may be away\n",
                quoted(brokers)
            ),
            None => "# With Kafka, each sink can run apart from the producer, at its own pace.\n\
                     # [kafka]\n# brokers = \"localhost:9092\"\n"
                .into(),
        };
        let outputs = if self.migrate {
            "write = [\"replica\"]          # the copy, and no history\n\
             on_drop = \"drop\"             # a table that the application drops goes from the copy too\n\
             migrate = true               # it is to replace the source, so `check` also tests what a move needs"
        } else if is_lake {
            "write = [\"replica\", \"ct\"]    # the copy, and each change in <table>__ct; there is also \"acd\""
        } else {
            "write = [\"replica\", \"ct\"]    # the copy, and each change in <table>__ct; there are also \"acd\" and \"versions\""
        };
        let option = if is_lake {
            "# commit_interval = \"60s\"    # how long a change may wait for its snapshot"
        } else {
            "# on_error = \"park\"          # set a change that the target refuses aside, rather than stop"
        };
        format!(
            r#"{advice}
# Names what txtrail creates. Keep it once the pipeline has run.
pipeline = "{pipeline}"

{kafka}
[source]
url = {}
tables = ["*"]               # or such as ["orders", "order_*"]; new tables that match are picked up
# exclude = ["sessions"]

[[sink]]
url = {}
{outputs}
{option}
"#,
            quoted(&self.source),
            quoted(&self.target)
        )
    }
}

/// Parses a URL. Gives None if it names a variable that only the pipeline's processes will have.
fn read_url(flag: &str, text: &str) -> Result<Option<SourceUrl>> {
    let Ok(url) = Deferred::from(text).resolve() else {
        tracing::warn!("{flag} has a ${{NAME}} that is not set, so it goes unchecked; set that before the next step");
        return Ok(None);
    };
    SourceUrl::parse(&url).map(Some).map_err(|error| error.context(format!("cannot use {flag}")))
}

/// Derives a pipeline's name from only what a slot's name may have, so that this needs no hash.
fn name_after(database: &str) -> String {
    let lower = database.to_ascii_lowercase();
    let words: Vec<_> = lower.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "main".into() } else { words.join("_").chars().take(NAME_BYTES).collect() }
}

fn is_broker(text: &str) -> bool {
    let text = text.trim();
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, "9092"));
    let plain = !host.is_empty() && !host.contains(|it: char| it.is_whitespace() || "@/;".contains(it));
    text.contains("${") || plain && port.parse::<u16>().is_ok()
}

fn has_password(url: &str) -> bool {
    let Some((_, rest)) = url.split_once("://") else { return false };
    let in_login = rest.rsplit_once('@').and_then(|(login, _)| Some(login.split_once(':')?.1));
    let parameters = rest.split(['?', '&']).filter_map(|pair| match pair.split_once('=')? {
        ("credential", pair) => Some(pair.split_once(':').map_or(pair, |(_, secret)| secret)),
        (name, value) => (SECRET_PARAMETERS.contains(&name) || name.starts_with("header.")).then_some(value),
    });
    let is_variable = |text: &str| {
        let name = text.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
        name.is_some_and(|name| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_'))
    };
    in_login.into_iter().chain(parameters).any(|password| !password.is_empty() && !is_variable(password))
}

/// TOML has all of JSON's escapes, and needs one more.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text.trim()).to_string().replace('\x7f', "\\u007f")
}

fn shell_word(text: &str) -> String {
    if text.chars().all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', "'\\''"))
}

fn write(path: &Path, text: &str, private: bool, force: bool) -> Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).create_new(!force).mode(if private { PRIVATE } else { 0o666 });
    let written = options.open(path).and_then(|mut file| {
        // One that existed keeps its mode, and its text too if that cannot be changed.
        if file.metadata()?.is_file() {
            if private {
                file.set_permissions(Permissions::from_mode(PRIVATE))?;
            }
            file.set_len(0)?;
        }
        file.write_all(text.as_bytes())
    });
    written.map_err(|error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => Error::config(format!("{} exists already", path.display()))
            .help("name another file with --config, or overwrite it with --force"),
        _ => Error::config(format!("cannot write {}: {error}", path.display()))
            .help("name a file with --config, in a folder that exists and that you may write"),
    })
}
