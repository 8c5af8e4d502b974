//! Does a node's work: starts the binary with a pod's arguments, environment and files, and probes it.
//!
//! It differs in two ways. The pod's paths move into a folder, and it listens on a free port of loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::cluster::Release;
use crate::harness::{Process, output_of, scratch_path, unique_name, wait_until};

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// The release's ConfigMaps and Secrets.
struct Store(Vec<Value>);

impl Store {
    fn entries(&self, kind: &str, name: &Value) -> Vec<(&str, String)> {
        let object = self.0.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == *name);
        let data = object.unwrap_or_else(|| panic!("there is no {kind} {name}"))["data"].as_object().unwrap();
        let read = |value| if kind == "Secret" { decode(text(value)) } else { text(value).to_owned() };
        data.iter().map(|(key, value)| (key.as_str(), read(value))).collect()
    }

    fn files(&self, volume: &Value) -> Vec<(&str, String)> {
        match (volume.get("configMap"), volume.get("secret")) {
            (Some(map), _) => self.entries("ConfigMap", &map["name"]),
            (_, Some(secret)) => self.entries("Secret", &secret["secretName"]),
            _ => Vec::new(),
        }
    }

    fn value(&self, variable: &Value) -> String {
        let Some(from) = variable["valueFrom"].get("secretKeyRef") else {
            return text(&variable["value"]).replace("$$", "$");
        };
        self.entries("Secret", &from["name"]).into_iter().find(|(key, _)| from["key"] == *key).unwrap().1
    }
}

fn decode(base64: &str) -> String {
    output_of(Command::new("sh").args(["-c", r#"echo "$0" | base64 -d"#, base64]))
}

pub struct Container {
    pub process: Process,
    pub root: PathBuf,
    spec: Value,
    address: String,
}

impl Container {
    pub fn start(release: &Release, pod: &Value) -> Self {
        let store = Store(release.list("configmaps,secrets --selector owner!=helm"));
        let (spec, root) = (pod["spec"]["containers"][0].clone(), scratch_path(&unique_name("pod")));
        let moved = |path: &str| format!("{}{path}", root.display());
        for mount in items(&spec["volumeMounts"]) {
            let folder = PathBuf::from(moved(text(&mount["mountPath"])));
            fs::create_dir_all(&folder).unwrap();
            let volume = items(&pod["spec"]["volumes"]).iter().find(|it| it["name"] == mount["name"]).unwrap();
            for (name, contents) in store.files(volume) {
                fs::write(folder.join(name), contents.replace("/mnt/", &moved("/mnt/"))).unwrap();
            }
        }

        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let local = |variable: &Value| match store.value(variable) {
            value if variable["name"] == "TXTRAIL_LISTEN" => {
                assert_eq!(value, format!("0.0.0.0:{}", spec["ports"][0]["containerPort"]));
                address.clone()
            }
            value if value.starts_with('/') => moved(&value),
            value => value,
        };
        let values: Vec<_> = items(&spec["env"]).iter().map(local).collect();
        let names = items(&spec["env"]).iter().map(|it| text(&it["name"]));
        let environment: Vec<_> = names.zip(values.iter().map(String::as_str)).collect();
        assert!(spec["command"].is_null(), "the image's entry point is the binary");
        let arguments: Vec<_> = items(&spec["args"]).iter().map(text).collect();
        Self { process: Process::spawn(&root, &arguments.join(" "), &environment), root, spec, address }
    }

    pub fn await_probes(&mut self) {
        for probe in ["livenessProbe", "readinessProbe"] {
            let request = &self.spec[probe]["httpGet"];
            assert_eq!(request["port"], self.spec["ports"][0]["name"]);
            wait_until(&format!("the {probe} gets 200"), || {
                assert!(self.process.is_running());
                get(&self.address, text(&request["path"])).is_ok_and(|answer| answer.split(' ').nth(1) == Some("200"))
            });
        }
    }
}

fn get(address: &str, path: &str) -> std::io::Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}
