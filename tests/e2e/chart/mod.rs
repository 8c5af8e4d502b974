//! The Helm chart: each example is installed and upgraded on a real API server, and its pods' processes are run.

mod cluster;
mod node;

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Database, Kafka, Lake, Postgres, Process, output_of, scratch_path, unique_name, wait_until};
use cluster::{Cluster, Release};
use node::{Container, items, text};

const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, card_number text); INSERT INTO orders VALUES (1, 'x')";

/// One test, so that the API server starts once and ends with it.
#[test]
#[ignore = "scripts/test --all"]
fn every_example_installs_upgrades_and_replicates() {
    let cluster = Cluster::start();
    let examples = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/helm/examples")).unwrap();
    for example in examples.map(|file| file.unwrap().path()) {
        let name = example.file_stem().unwrap().to_str().unwrap();
        let release = cluster.release(name);
        match name {
            "direct" => direct(&release),
            "kafka" => through_kafka(&release),
            "lake" => to_a_lake(&release),
            "iceberg" => to_iceberg_in_a_folder(&release),
            "iceberg-rest" => to_a_rest_catalog(&release),
            _ => panic!("the example {name} has no test"),
        }
    }
}

fn databases(release: &Release) -> (Database, Database) {
    let (source, target) = (Postgres::shared().database(ORDERS), Postgres::shared().database(""));
    release.create_secrets(&json!({"shop": {"url": source.url()}, "warehouse": {"url": target.url()}}));
    (source, target)
}

/// Installs, then upgrades to these further settings. Returns the pods and the notes.
fn deploy(release: &Release, config: Value) -> (Vec<Value>, String) {
    let checksum = |pod: &Value| text(&pod["metadata"]["annotations"]["checksum/config"]).to_owned();
    output_of(&mut release.helm("install", &json!({})));
    let before = checksum(&release.list("deployments")[0]["spec"]["template"]);
    let notes = output_of(&mut release.helm("upgrade", &json!({"config": config})));
    let pods = release.pods();
    assert!(pods.iter().all(|pod| checksum(pod) != before), "a new configuration restarts every pod");
    (pods, notes)
}

fn start(release: &Release, pods: &[Value]) -> Vec<Container> {
    let mut containers: Vec<_> = pods.iter().map(|pod| Container::start(release, pod)).collect();
    containers.iter_mut().for_each(Container::await_probes);
    containers
}

fn test_and_stop(release: &Release, containers: Vec<Container>) {
    Container::start(release, &release.test_pod()).process.wait().succeeds();
    containers.into_iter().for_each(|container| container.process.stop());
}

fn direct(release: &Release) {
    refuses_mistakes(release);
    let (source, target) = databases(release);
    let schema = "a \"b\" \\n {{ .c }} <é> #\u{85}\u{7f}: 1.0";
    let (pods, notes) = deploy(release, json!({"sink": {"schema": schema}}));
    assert_eq!(pods.len(), 1);
    let containers = start(release, &pods);
    source.run("INSERT INTO orders VALUES (2, 'y')");
    target.await_value(&format!("SELECT count(*) FROM \"{}\".orders", schema.replace('"', "\"\"")), "2");
    test_and_stop(release, containers);

    remove_as_the_notes_say(release, &notes, &source);
    let slots = "pg_replication_slots WHERE database = current_database()";
    assert_eq!((source.count(slots), source.count("pg_publication")), (0, 0));
}

fn remove_as_the_notes_say(release: &Release, notes: &str, source: &Database) {
    let line = |start: &str| notes.lines().map(str::trim).find(|line| line.starts_with(start)).unwrap();
    let (save, file) = line("kubectl get").split_once(" > ").unwrap();
    let folder = scratch_path(&unique_name("removal"));
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join(file), output_of(&mut release.command(&save.replace('\'', "")))).unwrap();
    output_of(&mut release.command(line("helm uninstall")));
    let remove = line("txtrail remove").trim_start_matches("txtrail");
    Process::spawn(&folder, remove, &[("SOURCE_URL", &source.url())]).wait().succeeds();
    assert_eq!(source.count("pg_namespace WHERE nspname = 'txtrail'"), 0);
}

fn refuses_mistakes(release: &Release) {
    let sink = |name| json!({"name": name, "url": "${TARGET_URL}"});
    for (values, words) in [
        (json!({"replicas": 2}), "replicas"),
        (json!({"config": {"pipeline": "a b"}}), "pipeline"),
        (json!({"config": {"sink": {"url": "${OTHER}"}}}), "add secrets.OTHER"),
        (json!({"config": {"sink": []}}), "needs a sink"),
        (json!({"config": {"sink": [sink("a"), sink("a")]}}), "two sinks are named a"),
        (json!({"sinks": {"mian": {}}}), "sinks.mian is no sink"),
        (json!({"producer": {"env": {"A": "1"}}, "sinks": {"main": {"env": {"A": "2"}}}}), "env.A differs"),
    ] {
        let output = release.helm("install", &values).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && errors.contains(words), "{values} gave: {errors}");
    }
}

fn through_kafka(release: &Release) {
    let ((source, warehouse), audit, kafka) = (databases(release), Postgres::shared().database(""), Kafka::shared());
    release.create_secrets(&json!({
        "audit": {"url": audit.url()},
        "kafka": {"brokers": kafka.tls_addresses(), "password": "kafka-secret"},
        "kafka-ca": {"ca.pem": fs::read_to_string(kafka.authority()).unwrap()},
    }));
    kafka.administer(
        "kafka-acls.sh --bootstrap-server $BROKERS --add --allow-principal $PRINCIPAL --operation All \
         --resource-pattern-type prefixed --topic shop. --group shop. --transactional-id shop",
    );
    let (pods, _) = deploy(release, json!({"kafka": {"replication_factor": 1}}));
    let secrets = |pod: &Value| {
        let variables = items(&pod["spec"]["containers"][0]["env"]).iter();
        let names = variables.filter_map(|it| it["valueFrom"]["secretKeyRef"]["name"].as_str());
        names.filter(|name| *name != "kafka").collect::<Vec<_>>().join(" ")
    };
    assert_eq!(pods.iter().map(secrets).collect::<Vec<_>>(), ["shop", "audit", "warehouse"]);
    assert_monitored(release, &pods[1]);

    let containers = start(release, &pods);
    warehouse.await_value("SELECT * FROM orders", "1");
    source.run("INSERT INTO orders VALUES (2, 'y')");
    warehouse.await_value("SELECT * FROM orders WHERE id = 2", "2");
    audit.await_value("SELECT header__operation FROM orders__ct WHERE id = 2", "INSERT");
    test_and_stop(release, containers);
}

fn assert_monitored(release: &Release, audit: &Value) {
    let objects = release.list("service,servicemonitor,prometheusrule,networkpolicy,configmap");
    let [service, monitor, rules, policy, .., dashboard] = &objects[..] else { panic!("{objects:?}") };
    let selects = |selector: &Value, object: &Value| {
        selector.as_object().unwrap().iter().all(|(label, value)| object["metadata"]["labels"][label] == *value)
    };
    assert!(selects(&monitor["spec"]["selector"]["matchLabels"], service));
    assert!(selects(&service["spec"]["selector"], audit));
    assert!(selects(&policy["spec"]["podSelector"]["matchLabels"], audit));
    let label = |rule: &Value| {
        let annotation = text(&rule["sourceLabels"][0]).strip_prefix("__meta_kubernetes_pod_annotation_").unwrap();
        let value = &audit["metadata"]["annotations"][annotation.replace('_', "/")];
        format!("{}={}", text(&rule["targetLabel"]), text(value))
    };
    let labels: Vec<_> = items(&monitor["spec"]["endpoints"][0]["relabelings"]).iter().map(label).collect();
    assert_eq!(labels, ["pipeline=shop", "role=sink", "sink=Audit_EU.v2"]);
    assert!(rules["spec"]["groups"][0]["rules"][0]["expr"].is_string());
    let file = include_str!("../../../helm/txtrail/dashboards/txtrail.json");
    assert_eq!(text(&dashboard["data"]["txtrail.json"]).trim(), file.trim());
}

fn to_a_lake(release: &Release) {
    let (source, target) = databases(release);
    let (pods, notes) = deploy(release, json!({"sink": {"write": "replica"}}));
    assert!(notes.contains("triggers outlive") && !notes.contains("slot"), "{notes}");
    let containers = start(release, &pods);
    target.await_value("SELECT count(*) FROM orders", "1");
    source.run("INSERT INTO orders VALUES (2, 'y')");
    target.await_copy_of(&source, "orders");
    let lake = containers[0].root.join("mnt/lake/public.orders");
    wait_until("the lake has a file", || fs::read_dir(&lake).is_ok_and(|mut files| files.next().is_some()));
    test_and_stop(release, containers);
    remove_as_the_notes_say(release, &notes, &source);
}

fn to_iceberg_in_a_folder(release: &Release) {
    let (source, _) = databases(release);
    let (pods, _) = deploy(release, json!({"sink": {"commit_interval": "200ms"}}));
    let containers = start(release, &pods);
    let lake = Lake::at(&containers[0].root.join("mnt/lake"));
    lake.await_copy_of(&source, "orders");
    source.run("UPDATE orders SET card_number = 'y'");
    lake.await_copy_of(&source, "orders");
    assert!(containers[0].root.join("mnt/cache/keys").exists());
    // Another pod would have a folder of its own here, so this is not `test_and_stop`.
    containers.into_iter().for_each(|container| container.process.stop());
}

/// It starts no process, since the example's catalog is not on this machine.
fn to_a_rest_catalog(release: &Release) {
    let (pods, _) = deploy(release, json!({"kafka": {"brokers": "localhost:9092"}}));
    let secrets = |pod: &Value| {
        let variables = items(&pod["spec"]["containers"][0]["env"]).iter();
        Vec::from_iter(variables.filter_map(|it| it["valueFrom"]["secretKeyRef"]["name"].as_str())).join(" ")
    };
    assert_eq!(pods.iter().map(secrets).collect::<Vec<_>>(), ["shop", "s3 s3 catalog"]);
}
