//! Sends one HTTP request, and turns a failure into an error that holds no secret.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Client, RequestBuilder, StatusCode};
use txtrail_runtime::{Error, Result};
use url::Url;

use crate::store::causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
/// About what a commit says of one table. Each may take the catalog a second more.
const BYTES_PER_SECOND: usize = 2048;
/// Servers close idle connections, and a commit that meets a closed one has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) body: Bytes,
}

impl Answer {
    /// Tells whether the same request may work later.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..)
    }
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Makes a client for one server. It follows no redirect, which would take the credentials elsewhere.
pub(super) fn client(url: &Url) -> Result<Client> {
    let mut builder = (Client::builder().user_agent(concat!("txtrail/", env!("CARGO_PKG_VERSION"))))
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        // A system with no authorities will do.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| untrusted(describe(error)))
}

pub(super) fn with_json(request: RequestBuilder, body: Bytes) -> RequestBuilder {
    let timeout = TIMEOUT + Duration::from_secs((body.len() / BYTES_PER_SECOND) as u64);
    request.header("content-type", "application/json").timeout(timeout).body(body)
}

pub(super) async fn send(request: RequestBuilder) -> Result<Answer> {
    let answer = async {
        let response = request.send().await?;
        Ok(Answer { status: response.status(), body: response.bytes().await? })
    };
    answer.await.map_err(|error| match describe(error) {
        causes if causes.contains("invalid peer certificate") => untrusted(causes),
        causes => Error::transient(causes).help("check that it runs, and the sink's url"),
    })
}

fn describe(error: reqwest::Error) -> String {
    causes(&error.without_url()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn untrusted(causes: String) -> Error {
    Error::stop(causes).help("set the environment variable SSL_CERT_FILE to a PEM file with the server's authority")
}
