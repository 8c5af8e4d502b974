//! An S3 server of a test's own, with the bucket `lake`.

use super::servers::{Server, output_of, scratch_path, servers, unique_name};

pub struct S3 {
    pub server: Server,
    pub endpoint: String,
}

impl S3 {
    pub const SECRET: &str = "s3-secret";

    pub fn start() -> Self {
        let folder = scratch_path(&unique_name("s3-"));
        let port = output_of(&mut servers("s3", &folder));
        Self { server: Server { folder }, endpoint: format!("http://127.0.0.1:{port}") }
    }

    /// Always with a key and an endpoint: without them, the client would look beyond this machine.
    pub fn environment<'a>(&'a self, secret: &'a str) -> Vec<(&'a str, &'a str)> {
        vec![("AWS_ENDPOINT_URL", &self.endpoint), ("AWS_ACCESS_KEY_ID", "txtrail"), ("AWS_SECRET_ACCESS_KEY", secret)]
    }
}
