//! Requests to a REST catalog, after its `config` endpoint has said how to make them.

use std::collections::HashMap;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;
use url::Url;

use super::http::{self, Answer};
use super::login::Login;
use super::settings::{self, CREDENTIAL, Settings, TOKEN};
use crate::store::s3::Properties;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const MAX_MESSAGE_CHARS: usize = 500;

pub(super) struct Client {
    http: reqwest::Client,
    login: Login,
    headers: HeaderMap,
    /// Has no parameters and no login, so it may be shown.
    pub(super) base: Url,
    /// What every path follows: the base, the version and the prefix.
    root: String,
    /// The catalog's defaults, then the URL's parameters, then the catalog's overrides.
    pub(super) properties: Properties,
    /// What the catalog says that it serves, if it says.
    pub(super) endpoints: Option<Vec<String>>,
}

/// Properties as a catalog sends them. Some send nulls, or numbers.
#[derive(Default, Deserialize)]
pub(super) struct Sent(Option<HashMap<String, Value>>);

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    defaults: Sent,
    #[serde(default)]
    overrides: Sent,
    endpoints: Option<Vec<String>>,
}

impl Sent {
    pub(super) fn iter(&self) -> impl Iterator<Item = (String, String)> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.0.iter().flatten().filter(|it| !it.1.is_null()).map(move |(name, value)| (name.clone(), text(value)))
    }
}

impl Client {
    pub(super) async fn connect(url: &Url) -> Result<Self> {
        let settings = Settings::parse(url).map_err(|error| error.context("sink.url"))?;
        let login = Login::new(&settings)?;
        let Settings { base, properties } = settings;
        let (http, headers, root) = (http::client(&base)?, settings::headers(&properties)?, root_of(&base, None));
        let mut client = Self { http, login, headers, base, root, properties, endpoints: None };

        let warehouse = client.properties.get("warehouse").map(|name| utf8_percent_encode(name, RESERVED));
        let path = warehouse.map_or_else(|| "config".into(), |name| format!("config?warehouse={name}"));
        let answer = client.get(&path).await?;
        let config: Config = client.read(&answer).map_err(|error| match answer.status.as_u16() {
            200..=299 | 400 | 404 | 405 | 501 => {
                error.help("check the warehouse and the path in the sink's url; the path ends before /v1")
            }
            _ => error,
        })?;

        let own = std::mem::take(&mut client.properties);
        client.properties = config.defaults.iter().chain(own).chain(config.overrides.iter()).collect();
        if let Some(uri) = config.overrides.iter().find_map(|(name, uri)| (name == "uri").then_some(uri)) {
            // The token must not leave TLS.
            let moved = Url::parse(&uri).ok().filter(|url| ["https", client.base.scheme()].contains(&url.scheme()));
            if let Some(moved) = moved.and_then(|url| Settings::parse(&url).ok()) {
                (client.http, client.base) = (http::client(&moved.base)?, moved.base);
            }
        }
        client.headers = settings::headers(&client.properties)?;
        client.root = root_of(&client.base, client.properties.get("prefix"));
        client.endpoints = config.endpoints.filter(|endpoints| !endpoints.is_empty());
        Ok(client)
    }

    pub(super) async fn get(&self, path: &str) -> Result<Answer> {
        self.send(Method::GET, path, None).await
    }

    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<Answer> {
        self.send(Method::POST, path, Some(ascii_json(body).into())).await
    }

    pub(super) async fn delete(&self, path: &str) -> Result<Answer> {
        self.send(Method::DELETE, path, None).await
    }

    /// Sends a request, and once more with a new token if the catalog refuses the old one.
    async fn send(&self, method: Method, path: &str, body: Option<Bytes>) -> Result<Answer> {
        let attempt = |token: Option<&str>| {
            let mut request = self.http.request(method.clone(), format!("{}/{path}", self.root));
            request = request.headers(self.headers.clone()).header("accept", "application/json");
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            if let Some(body) = &body {
                request = http::with_json(request, body.clone());
            }
            http::send(request)
        };
        let unreached = |error: Error| error.context(format!("cannot reach the catalog {}", self.base));
        let token = self.login.token(None).await?;
        let answer = attempt(token.as_deref()).await.map_err(unreached)?;
        if matches!(answer.status.as_u16(), 401 | 419) {
            let renewed = self.login.token(token.as_deref()).await?;
            if renewed != token {
                return attempt(renewed.as_deref()).await.map_err(unreached);
            }
        }
        Ok(answer)
    }

    /// Parses an answer, which must tell of success.
    pub(super) fn read<T: DeserializeOwned>(&self, answer: &Answer) -> Result<T> {
        self.require_success(answer)?;
        serde_json::from_slice(&answer.body).map_err(|error| {
            // The parser's own words may quote a credential.
            let place = format!("line {}, column {}", error.line(), error.column());
            Error::stop(format!("the answer of the catalog {} cannot be read, at {place}", self.base))
                .help("check that this is an Iceberg REST catalog, and that the table has format version 2")
        })
    }

    pub(super) fn require_success(&self, answer: &Answer) -> Result<()> {
        if answer.status.is_success() { Ok(()) } else { Err(self.refusal(answer)) }
    }

    pub(super) fn refusal(&self, answer: &Answer) -> Error {
        let message = format!("the catalog {} answers {}", self.base, answer.status);
        let error = match answer.status.as_u16() {
            // Its words may quote the token.
            401 | 419 => {
                return Error::stop(message)
                    .help(format!("give the sink's url a valid {TOKEN}=${{TOKEN}}, or {CREDENTIAL}=ID:${{SECRET}}"));
            }
            403 => Error::stop(message).help("let txtrail's principal create, read and write namespaces and tables"),
            300..=399 => Error::stop(message).help("put the address to which it redirects in the sink's url"),
            _ if answer.is_transient() => Error::transient(message).help("look at the catalog's own log"),
            _ => Error::stop(message).help("look at the catalog's own log, and start again"),
        };
        match complaint(answer) {
            Some(words) => error.detail(self.without_secrets(words)),
            None => error,
        }
    }

    fn without_secrets(&self, mut words: String) -> String {
        let is_secret =
            |name: &str| [TOKEN, CREDENTIAL, "secret", "header.", "sse.key"].iter().any(|it| name.contains(it));
        let secrets = self.properties.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value.clone());
        for secret in secrets.chain(self.login.last_token()) {
            // A credential's secret follows its id.
            let secret = secret.split_once(':').map_or(&*secret, |(_, secret)| secret);
            if secret.len() > 3 {
                words = words.replace(secret, "***");
            }
        }
        words.chars().take(MAX_MESSAGE_CHARS).map(|it| if it.is_control() { ' ' } else { it }).collect()
    }
}

/// Tells whether the catalog itself says that there is no such thing. A proxy's 404 must not pass for that.
pub(super) fn is_missing(answer: &Answer) -> bool {
    answer.status == 404 && complaint(answer).is_some()
}

/// Escapes all that is not ASCII, since a servlet may take a body for Latin-1.
fn ascii_json(body: &Value) -> String {
    let mut json = String::new();
    for character in body.to_string().chars() {
        if character.is_ascii() {
            json.push(character);
        } else {
            json.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    json
}

fn complaint(answer: &Answer) -> Option<String> {
    let body: Value = serde_json::from_slice(&answer.body).ok()?;
    let error = body.get("error").unwrap_or(&body);
    let parts: Vec<_> = ["type", "message"].iter().filter_map(|key| error[key].as_str()).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

pub(super) fn namespace_path(namespace: &str) -> Result<String> {
    Ok(format!("namespaces/{}", segment(namespace)?))
}

pub(super) fn table_path(name: &TableName) -> Result<String> {
    Ok(format!("{}/tables/{}", namespace_path(&name.schema)?, segment(&name.name)?))
}

fn segment(name: &str) -> Result<String> {
    // In a path, these would name something else.
    if matches!(name, "" | "." | "..") || name.contains('\u{1f}') {
        return Err(Error::stop(format!("a REST catalog cannot have the name {name:?}"))
            .help("give the table or its schema another name in the sink, or leave it out"));
    }
    Ok(utf8_percent_encode(name, RESERVED).to_string())
}

/// The catalog has encoded its prefix already.
fn root_of(base: &Url, prefix: Option<&String>) -> String {
    let prefix = prefix.map_or("", |prefix| prefix.trim_matches('/'));
    format!("{}/v1/{prefix}", base.as_str().trim_end_matches('/')).trim_end_matches('/').into()
}
