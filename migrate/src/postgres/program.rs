//! Finds `pg_dump`, and runs it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use txtrail_runtime::db::postgres::{Address, ChannelBinding, Host, SslMode};
use txtrail_runtime::{Error, Result, tasks};

/// Where packages put each version: a folder, and how the names of the versions' folders in it begin.
const VERSION_FOLDERS: [(&str, &str); 8] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/libexec", "postgresql"),
    ("/usr/lib", "postgresql"),
    ("/usr/local", "pgsql"),
    ("/opt/homebrew/opt", ""),
    ("/usr/local/opt", ""),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];
/// Earlier ones make a round trip for each sequence, and before 16 for each table.
const QUICKEST_VERSION: u32 = 18;
/// While it waits for one table it holds the others, where a migration and then the application would queue behind it.
const LOCK_WAIT: &str = "--lock-wait-timeout=200";
const LOCK_NOT_AVAILABLE: &str = "55P03";

#[derive(Clone)]
pub(super) struct PgDump(PathBuf);

/// What to dump, and how.
pub(super) struct Request<'a> {
    pub address: &'a Address,
    pub host: &'a Host,
    /// An exported snapshot.
    pub snapshot: &'a str,
    /// Quoted names.
    pub excluded_tables: &'a [String],
    /// The database's default would have backslashes doubled in strings.
    pub escapes_strings: bool,
}

impl PgDump {
    /// Takes the first of the version that is quickest, or else the first of this major version or a later one.
    pub(super) async fn find(major: u32) -> Result<Self> {
        tasks::on_thread(move || {
            let (mut first, mut newest) = (None, None);
            for path in candidates() {
                match major_version(&path) {
                    Some(version) if version == major.max(QUICKEST_VERSION) => return Ok(Self(path)),
                    Some(version) if version >= major => first = first.or(Some(path)),
                    Some(version) => newest = newest.max(Some((version, path))),
                    None => {}
                }
            }
            if let Some(path) = first {
                return Ok(Self(path));
            }
            Err(Error::stop(match newest {
                Some((version, path)) => format!(
                    "pg_dump is too old for PostgreSQL {major}: the newest is {}, of version {version}",
                    path.display()
                ),
                None => "pg_dump is missing, and the schema is read with it".into(),
            })
            .help(format!(
                "install pg_dump {major} or later, as in the package postgresql-client-{major}, or put its folder in PATH"
            )))
        })
        .await
    }

    /// Returns an archive of the schema, in the custom format.
    pub(super) async fn dump(&self, request: Request<'_>) -> Result<Vec<u8>> {
        let mut command = Command::new(&self.0);
        command.args([
            "--format=custom",
            "--compress=0",
            "--schema-only",
            "--encoding=UTF8",
            "--no-password",
            LOCK_WAIT,
        ]);
        command.args(["--no-publications", "--no-subscriptions", "--exclude-schema=txtrail"]);
        command.arg(format!("--snapshot={}", request.snapshot));
        command.args(request.excluded_tables.iter().map(|table| format!("--exclude-table={table}")));
        set_connection(&mut command, &request);
        let path = self.0.display().to_string();
        let failed = move |error| Error::stop(format!("cannot run {path}: {error}")).help("check that program");
        let output = tasks::on_thread(move || command.output().map_err(failed)).await?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let message = format!("pg_dump failed: {}", said.lines().next().unwrap_or("it was killed"));
        // Its locks also fail on a table that has just been dropped. So may the transaction whose snapshot it shares.
        Err(match said.contains("LOCK TABLE") || said.contains("could not import the requested snapshot") {
            true => Error::transient(message).with_code(LOCK_NOT_AVAILABLE),
            false => Error::stop(message).help("check that `pg_dump --schema-only` works with the same url"),
        })
    }
}

fn candidates() -> impl Iterator<Item = PathBuf> {
    let versions = VERSION_FOLDERS.iter().flat_map(|(folder, start)| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let entries = entries.filter(|it| it.file_name().to_string_lossy().starts_with(start));
        let mut found: Vec<_> = entries.map(|it| it.path().join("bin")).collect();
        // A later version needs fewer round trips.
        found.sort_by(|one, other| other.cmp(one));
        found
    });
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let folders = path.into_iter().filter(|it| it.is_absolute()).chain(versions);
    let folders = folders.chain(["/usr/local/bin".into(), "/usr/bin".into()]);
    folders.map(|folder| folder.join("pg_dump")).filter(|path| path.is_file())
}

/// Reads the version from a line such as `pg_dump (PostgreSQL) 18.1 (Debian 18.1-1)`.
fn major_version(program: &Path) -> Option<u32> {
    let line = String::from_utf8(Command::new(program).arg("--version").output().ok()?.stdout).ok()?;
    line.split_once(") ")?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

/// Passes the connection in the environment, which other users cannot read, and lets no other setting of libpq through.
fn set_connection(command: &mut Command, request: &Request) {
    let Request { address, host, .. } = request;
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("PG")) {
        command.env_remove(name);
    }
    let ssl_mode = match address.ssl_mode {
        SslMode::Disable => "disable",
        SslMode::Allow => "allow",
        SslMode::Prefer => "prefer",
        SslMode::Require => "require",
        SslMode::VerifyCa => "verify-ca",
        SslMode::VerifyFull => "verify-full",
    };
    let channel_binding = match address.channel_binding {
        ChannelBinding::Disable => "disable",
        ChannelBinding::Prefer => "prefer",
        _ => "require",
    };
    // A pooler may refuse any option, so none is passed without need.
    let standard_strings = request.escapes_strings.then_some("-c standard_conforming_strings=on");
    let options: Vec<_> = address.options.as_deref().into_iter().chain(standard_strings).collect();
    let (port, password, options) = (host.port.to_string(), address.password_at(host), options.join(" "));
    let variables = [
        ("PGHOST", &*host.name),
        ("PGPORT", &port),
        ("PGUSER", &address.user),
        ("PGPASSWORD", &password),
        ("PGDATABASE", &address.database),
        ("PGAPPNAME", &address.application),
        ("PGOPTIONS", &options),
        ("PGSSLMODE", ssl_mode),
        ("PGSSLROOTCERT", address.ssl_root_cert.as_deref().unwrap_or_default()),
        ("PGSSLCERT", address.ssl_cert.as_deref().unwrap_or_default()),
        ("PGSSLKEY", address.ssl_key.as_deref().unwrap_or_default()),
        ("PGSSLCRL", address.ssl_crl.as_deref().unwrap_or_default()),
        ("PGCHANNELBINDING", channel_binding),
        ("PGGSSENCMODE", "disable"),
        ("PGCONNECT_TIMEOUT", "10"),
        // Constants are printed in the session's time zone.
        ("PGTZ", "UTC"),
    ];
    command.envs(variables.into_iter().filter(|(_, value)| !value.is_empty()));
}
