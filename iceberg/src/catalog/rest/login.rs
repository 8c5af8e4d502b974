//! The bearer token for a catalog: the user's own, or one from OAuth2's client credentials grant.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use reqwest::Client;
use serde_json::Value;
use txtrail_runtime::{Error, Result};
use url::{Url, form_urlencoded};

use super::http::{self, Answer};
use super::settings::{CREDENTIAL, GRANT_PARAMETERS, Settings, TOKEN, TOKEN_ENDPOINT};

/// A token that claims to last longer, or does not say, is renewed as if it lasted this long.
const LONGEST_LIFE: Duration = Duration::from_secs(3600);

pub(super) enum Login {
    Anonymous,
    Token(String),
    Grant(Box<Grant>),
}

pub(super) struct Grant {
    client: Client,
    /// Messages show only its origin.
    endpoint: Url,
    form: String,
    token: Mutex<Option<Token>>,
}

#[derive(Clone)]
struct Token {
    value: String,
    renew_at: SystemTime,
}

impl Login {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let get = |name: &str| settings.properties.get(name).map(String::as_str);
        if let Some(token) = get(TOKEN) {
            if !is_bearer(token) {
                return Err(Error::config("the catalog's token has a space, or a character that is not ASCII")
                    .help("give the token alone, without the word Bearer"));
            }
            return Ok(Self::Token(token.into()));
        }
        let Some(credential) = get(CREDENTIAL) else { return Ok(Self::Anonymous) };
        let own = format!("{}/v1/oauth/tokens", settings.base.as_str().trim_end_matches('/'));
        let endpoint = Url::parse(get(TOKEN_ENDPOINT).unwrap_or(&own)).ok();
        let endpoint = endpoint.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            Error::config(format!("{TOKEN_ENDPOINT} is no http or https URL"))
                .help("take the provider's token_endpoint")
        })?;
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        match credential.split_once(':') {
            Some((id, secret)) => form.append_pair("client_id", id).append_pair("client_secret", secret),
            None => form.append_pair("client_secret", credential),
        };
        form.extend_pairs(GRANT_PARAMETERS.iter().filter_map(|name| Some((name, get(name)?))));
        if get("scope").is_none() {
            form.append_pair("scope", "catalog");
        }
        let (client, form) = (http::client(&endpoint)?, form.finish());
        Ok(Self::Grant(Box::new(Grant { client, endpoint, form, token: Mutex::new(None) })))
    }

    /// Returns a token that is not about to expire, and is not the one that the catalog has `refused`, if it can.
    pub(super) async fn token(&self, refused: Option<&str>) -> Result<Option<String>> {
        let grant = match self {
            Self::Anonymous => return Ok(None),
            Self::Token(token) => return Ok(Some(token.clone())),
            Self::Grant(grant) => grant,
        };
        let known = grant.token.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some(token) = known.filter(|it| SystemTime::now() < it.renew_at && Some(&*it.value) != refused) {
            return Ok(Some(token.value));
        }
        let token = grant.ask().await.map_err(|error| {
            error.context(format!("cannot get a token from {}", grant.endpoint.origin().ascii_serialization()))
        })?;
        *grant.token.lock().unwrap_or_else(PoisonError::into_inner) = Some(token.clone());
        Ok(Some(token.value))
    }

    /// Returns the token that the grant last gave.
    pub(super) fn last_token(&self) -> Option<String> {
        let Self::Grant(grant) = self else { return None };
        grant.token.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|token| token.value.clone())
    }
}

impl Grant {
    async fn ask(&self) -> Result<Token> {
        let asked = SystemTime::now();
        let request = (self.client.post(self.endpoint.clone()).body(self.form.clone()))
            .header("content-type", "application/x-www-form-urlencoded")
            .header("accept", "application/json");
        read_token(&http::send(request).await?, asked)
    }
}

/// Reads the provider's answer. Of a refusal it repeats only the standard's code, since the rest may quote the request.
fn read_token(answer: &Answer, asked: SystemTime) -> Result<Token> {
    const CODES: [&str; 5] =
        ["invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "invalid_scope"];
    let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let help = format!("check {CREDENTIAL}, scope and {TOKEN_ENDPOINT} in the sink's url");
    if !answer.status.is_success() {
        let code = body["error"].as_str().filter(|code| CODES.contains(code));
        let message = format!("it answers {}{}", answer.status, code.map(|it| format!(", {it}")).unwrap_or_default());
        return Err(if answer.is_transient() { Error::transient(message) } else { Error::stop(message).help(help) });
    }
    let Some(value) = body["access_token"].as_str().filter(|token| is_bearer(token)) else {
        return Err(Error::stop("its answer has no access_token").help(help));
    };
    let seconds = body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
    let life = seconds.map_or(LONGEST_LIFE, Duration::from_secs).min(LONGEST_LIFE);
    Ok(Token { value: value.into(), renew_at: asked + life * 3 / 4 })
}

fn is_bearer(token: &str) -> bool {
    !token.is_empty() && token.chars().all(|it| it.is_ascii_graphic())
}
