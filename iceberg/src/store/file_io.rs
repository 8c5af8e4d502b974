//! Lends a store to the `iceberg` crate's readers and writers.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use iceberg::io::{
    FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig,
    StorageFactory,
};
use iceberg::{ErrorKind, Result};
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use serde::{Deserialize, Serialize};
use txtrail_runtime::Error;

use super::{Backends, Object};

/// The size of every part of an upload but the last. Some S3 servers insist that they are equal.
const PART_BYTES: usize = 8 << 20;

/// The traits demand that it can be serialised. txtrail never does that, and the credentials are left out.
#[derive(Clone, Serialize, Deserialize)]
struct TxtrailStorage {
    #[serde(skip)]
    backends: Option<Arc<Backends>>,
}

struct Writer {
    object: Object,
    waiting: Vec<Bytes>,
    waiting_bytes: usize,
    total_bytes: u64,
    upload: Option<Box<dyn MultipartUpload>>,
}

pub(super) fn over(backends: Arc<Backends>) -> FileIO {
    FileIOBuilder::new(Arc::new(TxtrailStorage { backends: Some(backends) })).build()
}

/// Makes the error for a file that a table names and the store lacks. Another engine, or a second copy of the sink,
/// may just have expired its snapshot, and a new session then no longer asks for it.
pub(super) fn missing() -> Error {
    Error::transient("there is no such file")
        .help("if this lasts, something has deleted a file that the table needs: put it back")
}

/// Wraps an error so that [`super::failure`] finds it again.
fn wrap(error: Error) -> iceberg::Error {
    iceberg::Error::new(ErrorKind::Unexpected, "the store failed").with_source(error)
}

impl TxtrailStorage {
    fn backends(&self) -> Result<&Backends> {
        self.backends.as_deref().ok_or_else(|| wrap(Error::stop("a store cannot be deserialised")))
    }

    fn object(&self, path: &str) -> Result<Object> {
        self.backends()?.object(path).map_err(wrap)
    }
}

impl std::fmt::Debug for TxtrailStorage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TxtrailStorage")
    }
}

#[typetag::serde]
impl StorageFactory for TxtrailStorage {
    fn build(&self, _: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for TxtrailStorage {
    async fn exists(&self, path: &str) -> Result<bool> {
        let object = self.object(path)?;
        match object.client.head(&object.key).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(wrap(object.failure("read", &error))),
        }
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        let object = self.object(path)?;
        let found = object.client.head(&object.key).await.map_err(|error| wrap(object.failure("read", &error)))?;
        Ok(FileMetadata { size: found.size })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        let object = self.object(path)?;
        let bytes = async { object.client.get(&object.key).await?.bytes().await };
        bytes.await.map_err(|error| wrap(object.failure("read", &error)))
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(self.object(path)?))
    }

    async fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        let mut writer = self.writer(path).await?;
        writer.write(bytes).await?;
        writer.close().await.map(drop)
    }

    async fn writer(&self, path: &str) -> Result<Box<dyn FileWrite>> {
        let object = self.object(path)?;
        Ok(Box::new(Writer { object, waiting: Vec::new(), waiting_bytes: 0, total_bytes: 0, upload: None }))
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.backends()?.delete(&[path.into()]).await.map_err(wrap)
    }

    async fn delete_prefix(&self, path: &str) -> Result<()> {
        Err(wrap(Error::stop(format!("txtrail deletes files only by name, and not all in {path}"))))
    }

    async fn delete_stream(&self, paths: BoxStream<'static, String>) -> Result<()> {
        let paths: Vec<_> = paths.collect().await;
        self.backends()?.delete(&paths).await.map_err(wrap)
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.into()))
    }

    fn new_output(&self, path: &str) -> Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), path.into()))
    }
}

#[async_trait]
impl FileRead for Object {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.client.get_range(&self.key, range).await.map_err(|error| wrap(self.failure("read", &error)))
    }
}

impl Writer {
    fn take_part(&mut self) -> PutPayload {
        self.waiting_bytes = 0;
        self.waiting.drain(..).collect()
    }

    async fn append(&mut self, mut bytes: Bytes) -> object_store::Result<()> {
        self.total_bytes += bytes.len() as u64;
        while self.waiting_bytes + bytes.len() > PART_BYTES {
            self.waiting.push(bytes.split_to(PART_BYTES - self.waiting_bytes));
            let part = self.take_part();
            let upload = match self.upload.take() {
                Some(upload) => upload,
                None => self.object.client.put_multipart(&self.object.key).await?,
            };
            self.upload.insert(upload).put_part(part).await?;
        }
        self.waiting_bytes += bytes.len();
        self.waiting.push(bytes);
        Ok(())
    }

    async fn finish(&mut self) -> object_store::Result<()> {
        let part = self.take_part();
        let Some(upload) = &mut self.upload else {
            return self.object.client.put(&self.object.key, part).await.map(drop);
        };
        upload.put_part(part).await?;
        upload.complete().await.map(drop)
    }

    /// Gives up an upload that has failed, since S3 would keep its parts.
    async fn abort_if_failed(&mut self, outcome: object_store::Result<()>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        if let Some(mut upload) = self.upload.take() {
            _ = upload.abort().await;
        }
        Err(wrap(self.object.failure("write", &error)))
    }
}

#[async_trait]
impl FileWrite for Writer {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let outcome = self.append(bytes).await;
        self.abort_if_failed(outcome).await
    }

    async fn close(&mut self) -> Result<FileMetadata> {
        let outcome = self.finish().await;
        self.abort_if_failed(outcome).await?;
        Ok(FileMetadata { size: self.total_bytes })
    }
}
