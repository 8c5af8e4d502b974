//! A Prometheus of a test's own.

use std::process::Command;

use serde_json::{Value, json};

use super::http_get;
use super::servers::{Server, installed, output_of, scratch_path, servers, unique_name};

pub struct Prometheus {
    _server: Server,
    address: String,
}

pub fn promtool() -> Command {
    installed("prometheus/usr/bin/promtool")
}

impl Prometheus {
    /// Scrapes these `static_configs` each second.
    pub fn scraping(targets: Value) -> Self {
        let folder = scratch_path(&unique_name("prometheus"));
        let job = json!({"job_name": "txtrail", "honor_labels": true, "static_configs": targets});
        let (file, settings) = (folder.with_extension("yml"), json!({"scrape_interval": "1s"}));
        std::fs::write(&file, json!({"global": settings, "scrape_configs": [job]}).to_string()).unwrap();
        let port = output_of(servers("prometheus", &folder).arg(file));
        Self { _server: Server { folder }, address: format!("127.0.0.1:{port}") }
    }

    /// The labels and the present value of each series.
    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let (status, body) = http_get(&self.address, &format!("/api/v1/query?query={encoded}"));
        assert_eq!(status, 200, "{query}: {body}");
        let answer: Value = serde_json::from_str(&body).unwrap();
        let series = answer["data"]["result"].as_array().unwrap().iter();
        series.map(|it| (it["metric"].clone(), it["value"][1].as_str().unwrap().parse().unwrap())).collect()
    }
}
