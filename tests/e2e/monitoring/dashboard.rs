use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{SINK, T, Watched};
use crate::harness::{Pipeline, Prometheus, Way, wait_until};

fn dashboard() -> Value {
    serde_json::from_str(include_str!("../../../helm/txtrail/dashboards/txtrail.json")).unwrap()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// As Grafana does it.
fn expand(query: &Value, pipeline: &str, sink: &str) -> String {
    query.as_str().unwrap().replace("$pipeline", pipeline).replace("$sink", sink).replace("$__rate_interval", "1m")
}

fn choices(prometheus: &Prometheus, variable: &str, pipeline: &str) -> BTreeSet<String> {
    let dashboard = dashboard();
    let variable = list(&dashboard["templating"]["list"]).find(|it| it["name"] == variable).unwrap();
    let query = expand(&variable["query"]["query"], pipeline, "");
    let arguments = query.strip_prefix("label_values(").and_then(|it| it.strip_suffix(')')).unwrap();
    let (selector, label) = arguments.rsplit_once(", ").unwrap();
    prometheus.query(selector).iter().map(|(labels, _)| labels[label].as_str().unwrap().into()).collect()
}

/// The titles of the panels that have a query with no numbers.
fn empty_panels(prometheus: &Prometheus, pipeline: &str, sink: &str) -> Vec<String> {
    let is_empty = |target: &Value| {
        let series = prometheus.query(&expand(&target["expr"], pipeline, sink));
        series.is_empty() || series.iter().any(|(_, value)| !value.is_finite())
    };
    let dashboard = dashboard();
    let empty = list(&dashboard["panels"]).filter(|panel| list(&panel["targets"]).any(is_empty));
    empty.map(|panel| panel["title"].as_str().unwrap().into()).collect()
}

#[test]
fn every_query_returns_data_from_a_working_pipeline() {
    let (by_log, by_triggers) = (Pipeline::postgres(T), Pipeline::going(Way::Direct, T));
    by_triggers.set_text("source.capture", "triggers");
    let (producer, mut sink) = (Watched::spawn(&by_log, "produce"), Watched::spawn(&by_log, "sink"));
    let both = Watched::spawn(&by_triggers, "run");
    // The first two are labelled as the chart does it.
    let prometheus = Prometheus::scraping(json!([
        {"targets": [producer.address], "labels": {"pipeline": by_log.name, "role": "producer"}},
        {"targets": [sink.address], "labels": {"pipeline": by_log.name, "role": "sink", "sink": "main"}},
        {"targets": [both.address]},
    ]));
    [&sink, &both].iter().for_each(|it| it.await_metric("changes_total", SINK, 2));
    wait_until("all are scraped", || prometheus.query("txtrail_build_info").len() == 3);
    assert_eq!(choices(&prometheus, "pipeline", ""), [by_log.name.clone(), by_triggers.name.clone()].into());

    let without_kafka = ["WAL held", "Lag against retention"];
    for (pipeline, chosen, lacking) in
        [(&by_log, ".*", &["Staging backlog"][..]), (&by_triggers, "main", &without_kafka)]
    {
        assert_eq!(choices(&prometheus, "sink", &pipeline.name), ["main".into()].into());
        wait_until("each panel that applies has data", || {
            pipeline.source.run("UPDATE t SET v = v + 1");
            let empty = empty_panels(&prometheus, &pipeline.name, chosen);
            println!("empty: {empty:?}");
            empty == lacking
        });
    }

    let state = expand(&dashboard()["panels"][1]["targets"][0]["expr"], &by_log.name, ".*");
    sink.process.signal("KILL");
    wait_until("the sink is shown as down", || {
        let states = prometheus.query(&state);
        states == [(json!({"role": "producer"}), 1.0), (json!({"role": "sink", "sink": "main"}), -2.0)]
    });
}

#[test]
fn every_panel_explains_itself() {
    for panel in list(&dashboard()["panels"]).filter(|panel| panel["type"] != "row") {
        let texts = [&panel["title"], &panel["description"], &panel["fieldConfig"]["defaults"]["unit"]];
        assert!(texts.iter().all(|it| it.is_string()) && panel["datasource"]["uid"] == "${datasource}", "{panel}");
    }
}
