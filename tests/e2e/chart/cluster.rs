//! A real API server with no node, and Helm.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Server, output_of, scratch_path, servers, unique_name};

pub struct Cluster(Server);

impl Cluster {
    pub fn start() -> Self {
        let folder = scratch_path(&unique_name("kubernetes"));
        output_of(&mut servers("kubernetes", &folder));
        let cluster = Self(Server { folder });
        output_of(&mut cluster.command("kubectl create --filename tests/e2e/chart/crds.yaml"));
        output_of(&mut cluster.command("kubectl wait --for condition=Established --timeout 2m crd --all"));
        cluster
    }

    fn command(&self, line: &str) -> Command {
        let (folder, mut words) = (&self.0.folder, line.split_whitespace());
        let mut command = Command::new(folder.join("bin").join(words.next().unwrap()));
        command.args(words).current_dir(env!("CARGO_MANIFEST_DIR"));
        command.env_clear().env("HOME", folder).env("KUBECONFIG", folder.join("kubeconfig"));
        command
    }

    fn file(&self, text: &str) -> PathBuf {
        let path = self.0.folder.join(unique_name("input"));
        fs::write(&path, text).unwrap();
        path
    }

    /// A release of an example, in a namespace of its own that admits only restricted pods.
    pub fn release<'a>(&'a self, example: &'a str) -> Release<'a> {
        let release = Release { cluster: self, example };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        release.create(&[
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": example, "labels": labels}}),
            // No controller runs that would make it.
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}),
        ]);
        release
    }
}

pub struct Release<'a> {
    cluster: &'a Cluster,
    example: &'a str,
}

impl Release<'_> {
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.cluster.command(line);
        command.args(["--namespace", self.example]);
        command
    }

    /// `install` or `upgrade`, with these values over the example's.
    pub fn helm(&self, action: &str, values: &Value) -> Command {
        let example = self.example;
        let mut helm = self.command(&format!("helm {action} 1.{example} helm/txtrail -f helm/examples/{example}.yaml"));
        // Helm reads it as YAML, which takes these two only escaped.
        let values = values.to_string().replace('\u{7f}', "\\u007f").replace('\u{85}', "\\u0085");
        helm.arg("-f").arg(self.cluster.file(&values));
        helm
    }

    fn submit(&self, action: &str, manifest: &str) -> String {
        output_of(self.command(&format!("kubectl {action}")).arg("-f").arg(self.cluster.file(manifest)))
    }

    fn create(&self, objects: &[Value]) {
        self.submit("create", &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    }

    /// Takes each Secret's keys and values under its name.
    pub fn create_secrets(&self, secrets: &Value) {
        let secret = |(name, data)| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        self.create(&secrets.as_object().unwrap().iter().map(secret).collect::<Vec<_>>());
    }

    pub fn list(&self, kinds: &str) -> Vec<Value> {
        let list = output_of(&mut self.command(&format!("kubectl get {kinds} --output json")));
        serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone()
    }

    /// What the server makes of a Pod's manifest. It refuses some pods whose Deployment it took.
    fn admit(&self, manifest: &str) -> Value {
        serde_json::from_str(&self.submit("create --dry-run=server --output json", manifest)).unwrap()
    }

    /// One for each Deployment, in the order of their names.
    pub fn pods(&self) -> Vec<Value> {
        let pod = |deployment: &Value| {
            assert_eq!(deployment["spec"]["replicas"], 1);
            assert_eq!(deployment["spec"]["strategy"]["type"], "Recreate");
            let mut pod = deployment["spec"]["template"].clone();
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
            pod["metadata"]["name"] = deployment["metadata"]["name"].clone();
            self.admit(&pod.to_string())
        };
        self.list("deployments").iter().map(pod).collect()
    }

    pub fn test_pod(&self) -> Value {
        self.admit(&output_of(&mut self.command(&format!("helm get hooks 1.{}", self.example))))
    }
}
