//! A `postgres://` URL, read once for both the driver and the replication connection.

use percent_encoding::percent_decode_str;
use sqlx::postgres::PgConnectOptions;
pub use sqlx::postgres::PgSslMode as SslMode;

use crate::config::suggest;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// A name, an IP address, or the folder of a Unix socket.
    pub name: String,
    pub port: u16,
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

#[derive(Clone)]
pub struct Address {
    /// Tried in turn, until one is a primary.
    pub hosts: Vec<Host>,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub options: Option<String>,
    pub application: String,
    pub ssl_mode: SslMode,
    pub ssl_root_cert: Option<String>,
    pub ssl_cert: Option<String>,
    pub ssl_key: Option<String>,
}

const PARAMETERS: [&str; 13] = [
    "application_name",
    "connect_timeout",
    "dbname",
    "host",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "target_session_attrs",
    "user",
];

/// No message quotes the URL: where it is malformed, any piece may be part of the password.
fn malformed(what: &str) -> Error {
    Error::config(format!("the URL has {what}"))
        .help("write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? or % in the password percent-encoded")
}

fn decode(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    text.map(Into::into).ok_or_else(|| malformed("a bad percent-encoding"))
}

fn port(text: &str) -> Result<u16> {
    text.parse().map_err(|_| malformed("a port that is no number"))
}

fn host(text: &str) -> Result<Host> {
    let (name, port) = match text.rsplit_once(':') {
        Some((name, digits)) if !text.ends_with(']') => (name, port(digits)?),
        _ => (text, 5432),
    };
    let name = decode(name.trim_matches(['[', ']']))?;
    Ok(Host { name: if name.is_empty() { "localhost".into() } else { name }, port })
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (_, rest) = url.split_once("://").ok_or_else(|| malformed("no //"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, password) = login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
        let variable = |name| std::env::var(name).ok();
        let mut address = Self {
            hosts: hosts.split(',').map(host).collect::<Result<_>>()?,
            user: decode(user)?,
            password: password.map(decode).transpose()?.or_else(|| variable("PGPASSWORD")),
            database: decode(database)?,
            options: None,
            application: "txtrail".into(),
            ssl_mode: variable("PGSSLMODE").and_then(|mode| mode.parse().ok()).unwrap_or_default(),
            ssl_root_cert: variable("PGSSLROOTCERT"),
            ssl_cert: variable("PGSSLCERT"),
            ssl_key: variable("PGSSLKEY"),
        };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| malformed("a parameter with no value"))?;
            address.set(key, decode(value)?)?;
        }
        if address.user.is_empty() {
            address.user = variable("PGUSER").or_else(|| variable("USER")).ok_or_else(|| malformed("no user"))?;
        }
        if address.database.is_empty() {
            address.database.clone_from(&address.user);
        }
        // As in libpq, a root certificate is there to be checked.
        if matches!(address.ssl_mode, SslMode::Require) && address.ssl_root_cert.is_some() {
            address.ssl_mode = SslMode::VerifyCa;
        }
        Ok(address)
    }

    fn set(&mut self, key: &str, value: String) -> Result<()> {
        match key {
            "application_name" => self.application = value,
            "dbname" => self.database = value,
            "host" => self.hosts.iter_mut().for_each(|host| host.name.clone_from(&value)),
            "options" => self.options = Some(value),
            "password" => self.password = Some(value),
            "port" => self.hosts.iter_mut().try_for_each(|host| port(&value).map(|port| host.port = port))?,
            "sslcert" => self.ssl_cert = Some(value),
            "sslkey" => self.ssl_key = Some(value),
            "sslrootcert" => self.ssl_root_cert = Some(value).filter(|path| path != "system"),
            "sslmode" => {
                let modes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
                self.ssl_mode = value.parse().map_err(|_| malformed("a bad sslmode").help(suggest(&value, &modes)))?;
            }
            "user" => self.user = value,
            // txtrail always wants a primary, and has its own timeouts.
            "target_session_attrs" | "connect_timeout" => {}
            _ => return Err(malformed("an unknown parameter").help(suggest(key, &PARAMETERS))),
        }
        Ok(())
    }

    pub(super) fn driver_options(&self, host: &Host) -> Result<PgConnectOptions> {
        // The driver takes raw options only through a URL.
        let raw = self.options.as_deref().unwrap_or_default();
        let raw = percent_encoding::utf8_percent_encode(raw, percent_encoding::NON_ALPHANUMERIC);
        let options: PgConnectOptions =
            format!("postgres://?options={raw}").parse().map_err(|_| malformed("bad options"))?;
        let options = if host.name.starts_with('/') { options.socket(&host.name) } else { options.host(&host.name) };
        let mut options = options
            .port(host.port)
            .username(&self.user)
            .password(self.password.as_deref().unwrap_or_default())
            .database(&self.database)
            .application_name(&self.application)
            .ssl_mode(self.ssl_mode);
        if let Some(path) = &self.ssl_root_cert {
            options = options.ssl_root_cert(path);
        }
        if let (Some(certificate), Some(key)) = (&self.ssl_cert, &self.ssl_key) {
            options = options.ssl_client_cert(certificate).ssl_client_key(key);
        }
        Ok(sqlx::ConnectOptions::disable_statement_logging(options))
    }
}

#[test]
fn a_url_may_list_several_hosts() {
    let address = Address::parse("postgres://a%40b:p@ss@one,two:6432,[::1]:7/my%20db?sslmode=require").unwrap();
    let hosts: Vec<_> = address.hosts.iter().map(Host::to_string).collect();
    assert_eq!(hosts, ["one:5432", "two:6432", "::1:7"]);
    assert_eq!((&*address.user, address.password.as_deref(), &*address.database), ("a@b", Some("p@ss"), "my db"));
}
