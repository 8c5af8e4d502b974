//! The parameters of a REST catalog's URL. They have the names that other Iceberg clients give them.

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use txtrail_runtime::{Error, Result};
use url::Url;

use crate::store::s3::{self, Properties};

pub(super) const TOKEN: &str = "token";
pub(super) const CREDENTIAL: &str = "credential";
pub(super) const TOKEN_ENDPOINT: &str = "oauth2-server-uri";
/// These go to the token endpoint as they are.
pub(super) const GRANT_PARAMETERS: [&str; 3] = ["scope", "audience", "resource"];
const OTHERS: [&str; 5] = ["warehouse", "prefix", TOKEN, CREDENTIAL, TOKEN_ENDPOINT];
const ENCODE: &str = "in a value, write & as %26, # as %23 and % as %25";

pub(super) struct Settings {
    /// Has no parameters and no login, so it may be shown.
    pub(super) base: Url,
    pub(super) properties: Properties,
}

impl Settings {
    /// Names no parameter that it does not know, since that may be the rest of a secret.
    pub(super) fn parse(url: &Url) -> Result<Self> {
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Error::config("a REST catalog's URL takes no user and password")
                .help("add the parameter token=${TOKEN}, or credential=CLIENT_ID:${SECRET}"));
        }
        if url.fragment().is_some() {
            return Err(Error::config("the catalog's URL has a #").help(ENCODE));
        }
        let known = || OTHERS.iter().chain(&GRANT_PARAMETERS).chain(&s3::PROPERTIES).copied();
        let mut properties = Properties::new();
        for (at, pair) in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()).enumerate() {
            let pair = pair.split_once('=');
            let pair = pair.filter(|(name, _)| name.starts_with("header.") || known().any(|known| known == *name));
            // A plus stays a plus: secrets in Base64 have them.
            let pair = pair.and_then(|(name, value)| Some((name, percent_decode_str(value).decode_utf8().ok()?)));
            let Some((name, value)) = pair else {
                let names = Vec::from_iter(known()).join(", ");
                return Err(Error::config(format!("parameter {} of the catalog's URL is not known", at + 1))
                    .help(format!("the parameters are {names} and header.NAME; {ENCODE}")));
            };
            if value.is_empty() {
                return Err(Error::config(format!("parameter {} of the catalog's URL is empty", at + 1))
                    .help("give it a value, or leave it out"));
            }
            properties.insert(name.into(), value.into());
        }
        if properties.contains_key(TOKEN) && properties.contains_key(CREDENTIAL) {
            return Err(Error::config("the catalog's URL has both a token and a credential").help("leave one out"));
        }
        let mut base = url.clone();
        base.set_query(None);
        Ok(Self { base, properties })
    }
}

/// Returns the headers of the properties that are named `header.NAME`.
pub(super) fn headers(properties: &Properties) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
    for (name, value) in properties.iter().filter_map(|(name, value)| Some((name.strip_prefix("header.")?, value))) {
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(Error::config(format!("the property header.{name} cannot be a header")).help("correct it"));
        };
        headers.insert(name, value);
    }
    Ok(headers)
}
