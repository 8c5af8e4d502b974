//! Where a table's files are: on disk, or in S3.
//!
//! A file appears whole or not at all, and is durable when its write returns, so a commit may name it.

mod disk;
mod file_io;
pub(crate) mod s3;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::io::FileIO;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use txtrail_runtime::tasks::on_thread;
use txtrail_runtime::{Error, Result, aws};

pub(crate) use self::disk::{check_writable, disk_failure};
use self::s3::Buckets;

#[derive(Clone)]
pub struct Store {
    backends: Arc<Backends>,
    file_io: FileIO,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredFile {
    /// Begins with the folder as it was asked for.
    pub path: String,
    pub modified_micros: i64,
}

struct Backends {
    disk: Arc<LocalFileSystem>,
    buckets: Buckets,
}

/// A location, taken apart. Iceberg's locations look like URLs, but nothing in them is percent-encoded.
#[derive(Debug, PartialEq)]
pub(crate) enum Location<'a> {
    Disk(&'a str),
    S3 { bucket: &'a str, key: &'a str },
}

/// One file or folder, with the client that reaches it.
#[derive(Clone)]
struct Object {
    client: Arc<dyn ObjectStore>,
    key: Path,
    location: String,
    is_on_disk: bool,
}

impl<'a> Location<'a> {
    pub(crate) fn parse(location: &'a str) -> Result<Self> {
        let known = match location.split_once(':') {
            _ if location.starts_with('/') => Some(Self::Disk(location)),
            Some(("file", rest)) => {
                Some(rest.strip_prefix("//").unwrap_or(rest)).filter(|path| path.starts_with('/')).map(Self::Disk)
            }
            Some(("s3" | "s3a" | "s3n", rest)) => (rest.strip_prefix("//"))
                .map(|rest| rest.split_once('/').unwrap_or((rest, "")))
                .filter(|(bucket, _)| !bucket.is_empty() && bucket.chars().all(aws::is_plain))
                .map(|(bucket, key)| Self::S3 { bucket, key }),
            _ => None,
        };
        known.ok_or_else(|| {
            Error::stop(format!("txtrail cannot reach files at {location}"))
                .help("give the catalog a warehouse at s3://BUCKET/PREFIX or file:///FOLDER")
        })
    }
}

impl Backends {
    fn object(&self, location: &str) -> Result<Object> {
        let (client, key, is_on_disk): (Arc<dyn ObjectStore>, _, _) = match Location::parse(location)? {
            Location::Disk(path) => (self.disk.clone(), path, true),
            Location::S3 { bucket, key } => (self.buckets.client(bucket)?, key, false),
        };
        let key = Path::parse(key).map_err(|_| {
            Error::stop(format!("the location {location:?} has an empty part, a dot as a part, or a control character"))
                .help("give the warehouse or the table a plain location")
        })?;
        Ok(Object { client, key, location: location.into(), is_on_disk })
    }
}

impl Object {
    fn failure(&self, verb: &str, error: &object_store::Error) -> Error {
        let cause = match causes(error).find_map(|cause| cause.downcast_ref::<Error>()) {
            Some(ours) => ours.clone(),
            None if !self.is_on_disk => s3::explain(error),
            None if matches!(error, object_store::Error::NotFound { .. }) => file_io::missing(),
            None => match causes(error).find_map(|cause| cause.downcast_ref()) {
                Some(cause) => disk_failure(cause),
                None => Error::stop(error.to_string()),
            },
        };
        cause.context(format!("cannot {verb} {}", self.location))
    }
}

impl Store {
    pub(crate) fn new(buckets: Buckets) -> Self {
        let backends = Arc::new(Backends { disk: Arc::new(LocalFileSystem::new().with_fsync(true)), buckets });
        Self { file_io: file_io::over(backends.clone()), backends }
    }

    /// Returns the store in the form that the `iceberg` crate's readers and writers take. See [`failure`].
    pub fn file_io(&self) -> &FileIO {
        &self.file_io
    }

    pub async fn read(&self, path: &str) -> Result<Bytes> {
        self.file_io.new_input(path).map_err(failure)?.read().await.map_err(failure)
    }

    pub async fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.file_io.new_output(path).map_err(failure)?.write(bytes).await.map_err(failure)
    }

    /// Lists the files in a folder and below it. On disk these include what an interrupted write has left.
    pub async fn list(&self, folder: &str) -> Result<Vec<StoredFile>> {
        let folder = folder.trim_end_matches('/');
        let found = match Location::parse(folder)? {
            Location::Disk(path) => {
                let path = path.to_owned();
                on_thread(move || disk::list(&path)).await?
            }
            Location::S3 { .. } => {
                let object = self.backends.object(folder)?;
                let files = object.client.list(Some(&object.key)).map_ok(|file| {
                    let below = file.location.as_ref().strip_prefix(object.key.as_ref()).unwrap_or_default();
                    (below.trim_start_matches('/').to_owned(), file.last_modified.timestamp_micros())
                });
                files.try_collect().await.map_err(|error| object.failure("list", &error))?
            }
        };
        let file = |(below, modified_micros)| StoredFile { path: format!("{folder}/{below}"), modified_micros };
        Ok(found.into_iter().map(file).collect())
    }

    /// Deletes files. One that is gone already is no error.
    pub async fn delete(&self, paths: &[String]) -> Result<()> {
        self.backends.delete(paths).await
    }

    /// Finds out whether files could be written in a folder, and leaves nothing there.
    pub(crate) async fn check_writable(&self, folder: &str) -> Result<()> {
        if let Location::Disk(path) = Location::parse(folder)? {
            return check_writable(path.as_ref());
        }
        let probe = format!("{folder}/txtrail-{}.probe", uuid::Uuid::now_v7());
        self.write(&probe, Bytes::new()).await?;
        self.delete(&[probe]).await
    }
}

impl Backends {
    async fn delete(&self, paths: &[String]) -> Result<()> {
        let (mut on_disk, mut in_s3) = (Vec::new(), Vec::new());
        for path in paths {
            match Location::parse(path)? {
                Location::Disk(path) => on_disk.push(path.to_owned()),
                Location::S3 { .. } => in_s3.push(self.object(path)?),
            }
        }
        if !on_disk.is_empty() {
            on_thread(move || disk::delete(&on_disk)).await?;
        }
        // One request deletes up to a thousand files of a bucket.
        let mut rest = in_s3.as_slice();
        while let Some(first) = rest.first() {
            let count = rest.iter().take_while(|object| Arc::ptr_eq(&object.client, &first.client)).count();
            let keys: Vec<_> = rest[..count].iter().map(|object| Ok(object.key.clone())).collect();
            let mut outcomes = first.client.delete_stream(stream::iter(keys).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(first.failure("delete", &error)),
                }
            }
            rest = &rest[count..];
        }
        Ok(())
    }
}

/// Converts an error of the `iceberg` crate. One that began in a [`Store`] keeps its kind and its help.
pub fn failure(error: iceberg::Error) -> Error {
    let ours = causes(&error).find_map(|cause| cause.downcast_ref::<Error>()).cloned();
    ours.unwrap_or_else(|| Error::stop(error.to_string()))
}

/// Goes through an error and all that caused it.
pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |cause| cause.source())
}
