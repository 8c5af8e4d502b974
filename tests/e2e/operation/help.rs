use std::path::Path;

use crate::harness::{Process, scratch_path, unique_name};

fn txtrail(folder: &Path, arguments: &str) -> String {
    Process::spawn(folder, arguments, &[]).wait().succeeds()
}

fn subcommands(help: &str) -> Vec<&str> {
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").collect()
}

#[test]
fn every_command_has_an_example_a_line_in_the_reference_and_its_completion() {
    let folder = scratch_path(&unique_name("help"));
    std::fs::create_dir(&folder).unwrap();
    let (mut open, mut seen) = (vec![String::new()], 0);
    while let Some(command) = open.pop() {
        let help = txtrail(&folder, &format!("{command} --help"));
        let (_, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("no example in:\n{help}"));
        assert!(examples.contains(&format!("  txtrail{command}")), "{help}");
        open.extend(subcommands(&help).iter().map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 15, "only {seen} commands were found");

    let scripts = ["bash", "zsh", "fish"].map(|shell| txtrail(&folder, &format!("completions {shell}")));
    for name in subcommands(&txtrail(&folder, "--help")) {
        assert!(include_str!("../../../docs/configuration.md").contains(&format!("\n| `{name}")), "{name}");
        assert!(scripts.iter().all(|script| script.contains(name) && script.contains("until-caught-up")), "{name}");
    }
    Process::spawn(&folder, "completions bsh", &[]).wait().refuses(&["bash"]);
}
