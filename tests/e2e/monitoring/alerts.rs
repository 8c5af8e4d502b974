use crate::harness::promtool;

const RULES: &str = include_str!("../../../helm/txtrail/alerts/txtrail.yaml");

#[test]
fn each_alert_fires_for_its_cause_and_none_on_a_healthy_pipeline() {
    let output = promtool().args(["test", "rules", "tests/e2e/monitoring/alerts.yaml"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn each_alert_has_a_test_and_links_to_its_runbook() {
    let (runbooks, tests) = (include_str!("../../../docs/operations.md"), include_str!("alerts.yaml"));
    let rules: Vec<_> = RULES.split("- alert: ").skip(1).collect();
    assert_eq!(rules.len(), runbooks.matches("\n### Txtrail").count());
    for rule in rules {
        let name = rule.lines().next().unwrap();
        assert!(runbooks.contains(&format!("\n### {name}\n")), "{name} has no runbook");
        assert!(rule.contains(&format!("docs/operations.md#{}\n", name.to_lowercase())), "{name} has no link");
        assert!(tests.contains(&format!("alertname: {name}\n")), "{name} has no test");
    }
}

/// The rules' tests make their series up, so they would not notice a metric's new name.
#[test]
fn alerts_use_only_metrics_that_exist() {
    let words = RULES.split(|it: char| !it.is_ascii_lowercase() && it != '_');
    for name in words.filter(|word| word.starts_with("txtrail_")) {
        assert!(include_str!("../../../docs/metrics.md").contains(&format!("| `{name}` |")), "{name}");
    }
}
