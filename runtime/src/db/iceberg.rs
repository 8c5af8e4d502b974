//! The address of an Iceberg lake.

use std::path::PathBuf;

use url::Url;

use crate::{Error, Result};

const FORMS: &str = "write iceberg:FOLDER, or iceberg+https://HOST/PATH?warehouse=NAME for a REST catalog";

/// Where a lake's catalog is. A URL may hold a token, so it cannot be printed.
#[derive(Clone)]
#[non_exhaustive]
pub enum Address {
    /// An absolute path. The folder has the catalog and the tables' files.
    Folder(PathBuf),
    /// A REST catalog's own URL, with txtrail's parameters.
    Rest(Url),
}

impl Address {
    /// Gives None for a URL that is not one of a lake.
    pub fn parse(url: &str) -> Result<Option<Self>> {
        let Some((scheme, rest)) = url.split_once(':') else { return Ok(None) };
        let malformed =
            |why: &dyn ToString| Error::config(why.to_string()).context("this is no lake's URL").help(FORMS);
        Ok(Some(match &*scheme.to_ascii_lowercase() {
            "iceberg" if rest.contains("://") => return Err(malformed(&"iceberg: takes a folder on this machine")),
            "iceberg" => {
                let folder = std::path::absolute(rest.strip_prefix("//").unwrap_or(rest));
                Self::Folder(folder.map_err(|error| malformed(&error))?)
            }
            "iceberg+http" | "iceberg+https" => {
                Self::Rest(Url::parse(&url["iceberg+".len()..]).map_err(|error| malformed(&error))?)
            }
            other if other.starts_with("iceberg") => return Err(malformed(&"its scheme is not known")),
            _ => return Ok(None),
        }))
    }
}
