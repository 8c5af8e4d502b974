//! Clients for S3. They start from the `AWS_*` variables, and a catalog's properties go before those.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use object_store::ClientOptions;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpError, ReqwestConnector};
use txtrail_runtime::{Error, Result, aws};
use url::Url;

use super::causes;

/// Iceberg's properties, such as `s3.endpoint`. They may hold secrets.
pub(crate) type Properties = BTreeMap<String, String>;

const KEY_ID: &str = "s3.access-key-id";
const SECRET_KEY: &str = "s3.secret-access-key";
const SESSION_TOKEN: &str = "s3.session-token";
const ENDPOINT: &str = "s3.endpoint";
const PATH_STYLE: &str = "s3.path-style-access";
const REGIONS: [&str; 2] = ["s3.region", "client.region"];
const ENCRYPTION: &str = "s3.sse.type";
const ENCRYPTION_KEY: &str = "s3.sse.key";
/// The properties that count here.
pub(crate) const PROPERTIES: [&str; 9] =
    [KEY_ID, SECRET_KEY, SESSION_TOKEN, ENDPOINT, PATH_STYLE, REGIONS[0], REGIONS[1], ENCRYPTION, ENCRYPTION_KEY];

const SETTINGS: &str = "the catalog's s3.* properties or else AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and \
                        AWS_ENDPOINT_URL";

/// Makes a client for each bucket when it is first used.
#[derive(Default)]
pub(crate) struct Buckets {
    properties: Properties,
    /// Takes the place of the keys in the properties.
    credentials: Option<AwsCredentialProvider>,
    connections: Connections,
    clients: Mutex<HashMap<String, Arc<AmazonS3>>>,
}

/// Lets clients share connections, since a catalog may give each of 2,000 tables credentials of its own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Connections(Arc<Mutex<HashMap<String, HttpClient>>>);

impl HttpConnector for Connections {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // The options cannot be compared in any other way.
        let (mut known, key) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), format!("{options:?}"));
        if let Some(client) = known.get(&key) {
            return Ok(client.clone());
        }
        Ok(known.entry(key).or_insert(ReqwestConnector::default().connect(options)?).clone())
    }
}

impl Buckets {
    pub(crate) fn new(
        properties: Properties,
        credentials: Option<AwsCredentialProvider>,
        connections: Connections,
    ) -> Self {
        Self { properties, credentials, connections, clients: Mutex::default() }
    }

    pub(super) fn client(&self, bucket: &str) -> Result<Arc<AmazonS3>> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(bucket) {
            return Ok(client.clone());
        }
        let builder = self.builder(bucket)?.with_bucket_name(bucket).with_http_connector(self.connections.clone());
        let refused = |error| Error::config(format!("S3's settings: {error}")).help(format!("check {SETTINGS}"));
        Ok(clients.entry(bucket.into()).or_insert(Arc::new(builder.build().map_err(refused)?)).clone())
    }

    fn builder(&self, bucket: &str) -> Result<AmazonS3Builder> {
        let (mut builder, get) = (aws::settings()?, |name: &str| property(&self.properties, name));
        if let Some(endpoint) = get(ENDPOINT) {
            let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let mut url = url.ok_or_else(|| malformed(ENDPOINT))?;
            let is_virtual = get(PATH_STYLE).is_some_and(|it| it.eq_ignore_ascii_case("false"))
                && url
                    .domain()
                    .map(|host| format!("{bucket}.{host}"))
                    .is_some_and(|it| url.set_host(Some(&it)).is_ok());
            builder = (builder.with_config(AmazonS3ConfigKey::S3Endpoint, url.as_str().trim_end_matches('/')))
                .with_virtual_hosted_style_request(is_virtual)
                .with_allow_http(url.scheme() == "http");
        }
        if let Some((name, region)) = REGIONS.iter().find_map(|name| Some((name, get(name)?))) {
            if !region.chars().all(aws::is_plain) {
                return Err(malformed(name));
            }
            builder = builder.with_region(region);
        }
        if let Some(provider) = &self.credentials {
            builder = builder.with_credentials(provider.clone());
        } else if let Some(keys) = credential(&self.properties)? {
            builder = builder.with_credentials(Arc::new(object_store::StaticCredentialProvider::new(keys)));
        }
        let encrypted = |builder: AmazonS3Builder, kind: &str| match "aws_server_side_encryption".parse() {
            Ok(key) => Ok(builder.with_config(key, kind)),
            Err(_) => Err(malformed(ENCRYPTION)),
        };
        match (get(ENCRYPTION).map(str::to_ascii_lowercase).as_deref(), get(ENCRYPTION_KEY)) {
            (None | Some("none"), _) => Ok(builder),
            (Some("s3"), _) => encrypted(builder, "AES256"),
            (Some("kms"), None) => encrypted(builder, "aws:kms"),
            (Some("kms"), Some(key)) => Ok(builder.with_sse_kms_encryption(key)),
            (Some("dsse-kms"), Some(key)) => Ok(builder.with_dsse_kms_encryption(key)),
            (Some("custom"), Some(key)) => Ok(builder.with_ssec_encryption(key)),
            _ => Err(malformed(ENCRYPTION)),
        }
    }
}

/// Returns the keys that the properties hold, if any.
pub(crate) fn credential(properties: &Properties) -> Result<Option<AwsCredential>> {
    let get = |name| match property(properties, name) {
        // `object_store` would panic at a value that cannot be in a header.
        Some(value) if !value.chars().all(|it| it.is_ascii_graphic()) => Err(malformed(name)),
        value => Ok(value.map(str::to_owned)),
    };
    match (get(KEY_ID)?, property(properties, SECRET_KEY)) {
        (Some(key_id), Some(secret)) => {
            Ok(Some(AwsCredential { key_id, secret_key: secret.into(), token: get(SESSION_TOKEN)? }))
        }
        (None, None) => Ok(None),
        _ => Err(Error::config(format!("only one of {KEY_ID} and {SECRET_KEY} is set")).help("set both, or neither")),
    }
}

fn property<'a>(properties: &'a Properties, name: &str) -> Option<&'a str> {
    properties.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

fn malformed(name: &str) -> Error {
    Error::config(format!("the property {name} is malformed")).help("correct it in the sink's url, or in the catalog")
}

/// Leaves out the server's own words, which may repeat the request with its token.
pub(super) fn explain(error: &object_store::Error) -> Error {
    if causes(error).any(|cause| cause.is::<HttpError>()) {
        let root = causes(error).last().map(ToString::to_string).unwrap_or_default();
        return Error::transient(format!("the connection failed: {root}"))
            .help(format!("check the server, and {SETTINGS}"));
    }
    let text = error.to_string();
    let between = |before, after| Some(text.split_once(before)?.1.split_once(after)?.0);
    let (status, code) = (between("status code: ", ":"), between("<Code>", "</Code>").unwrap_or_default());
    if matches!(error, object_store::Error::NotFound { .. }) && code != "NoSuchBucket" {
        return super::file_io::missing();
    }
    let answer = match status {
        None if code.is_empty() => "the server refuses, is not S3, or sends to another region".into(),
        _ => format!("the server answered {} {code}", status.unwrap_or("with")),
    };
    let is_busy = status.is_some_and(|status| ["5", "408", "429"].iter().any(|start| status.starts_with(start)));
    // A new session gets new credentials.
    if is_busy || ["InternalError", "SlowDown", "RequestTimeout", "ExpiredToken"].contains(&code) {
        return Error::transient(answer);
    }
    Error::stop(answer).help(format!("check that the bucket exists and may be read and written, and {SETTINGS}"))
}
