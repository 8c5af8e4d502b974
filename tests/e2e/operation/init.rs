use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::Value;

use super::T;
use crate::harness::{Database, Kafka, MySql, PASSWORD, Postgres, Process, Sqlite, scratch_path, unique_name};

fn empty_folder() -> PathBuf {
    let folder = scratch_path(&unique_name("init"));
    fs::create_dir(&folder).unwrap();
    folder
}

/// Takes the steps that `init` prints, and expects a copy of the table `copy` names.
#[track_caller]
fn assert_runs(source: &Database, target: &Database, copy: &str, more: &str) {
    let folder = empty_folder();
    let run = |arguments: &str| Process::spawn(&folder, arguments, &[]).wait();
    let outcome = run(&format!("init --json --source {} --target {} {more}", source.url(), target.url()));
    assert!(!outcome.log.contains(PASSWORD) && !outcome.output.contains(PASSWORD));
    let written: Value = serde_json::from_str(&outcome.succeeds()).unwrap();
    let file = folder.join(written["file"].as_str().unwrap());
    if written["holds_password"] == true {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(written["holds_password"], fs::read_to_string(file).unwrap().contains(PASSWORD));
    for step in written["next"].as_array().unwrap() {
        let step = step.as_str().unwrap().strip_prefix("txtrail ").unwrap();
        run(&step.replace("run", "run --until-caught-up")).succeeds();
    }
    assert_eq!(target.rows(&format!("SELECT v FROM {copy}")), ["loaded"]);
}

#[test]
fn two_urls_become_a_running_copy() {
    let (postgres, mariadb) = (Postgres::shared(), MySql::mariadb());
    let brokers = format!("--kafka {} --config other.toml", Kafka::shared().addresses);
    assert_runs(&postgres.database(T), &mariadb.database(""), "t", &brokers);
    assert_runs(&mariadb.database(T), &Sqlite::database(""), "t", "");
    assert_runs(&Sqlite::database(T), &postgres.database(""), "t", "--pipeline My-shop.2");
}

#[test]
fn odd_names_and_variables_reach_the_file_as_they_are() {
    let (folder, source) = (empty_folder(), Sqlite::database(T));
    let (odd, variables) = ("Größe\"\\n'\u{7f}#1.db", [("COPY", "sqlite:copy.db")]);
    fs::copy(source.url().strip_prefix("sqlite:").unwrap(), folder.join(odd)).unwrap();
    let outcome = Process::spawn(&folder, &format!("init --source sqlite:{odd} --target ${{COPY}}"), &[]).wait();
    assert!(outcome.log.contains("--target") && outcome.output.contains("pipeline gr_e_n_1"), "{}", outcome.output);
    Process::spawn(&folder, "run --until-caught-up", &variables).wait().succeeds();
    assert!(folder.join("copy.db").exists());

    // Each line that is commented out is a valid setting.
    let text = fs::read_to_string(folder.join("txtrail.toml")).unwrap();
    let is_setting = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let lines = text.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    fs::write(folder.join("all.toml"), lines.collect::<Vec<_>>().join("\n")).unwrap();
    Process::spawn(&folder, "errors list -c all.toml", &variables).wait().succeeds();
}

#[test]
fn a_mistake_is_named_without_the_password_and_nothing_is_overwritten_unasked() {
    let folder = empty_folder();
    let init = |arguments: &str| Process::spawn(&folder, &format!("init {arguments}"), &[]).wait();
    for (arguments, word) in [
        ("--source oracle://u:hunter2@h/d --target sqlite:b", "--source"),
        ("--source sqlite:a --target postgres://u:hunter2@h:port/d", "port"),
        ("--source sqlite:a --target postgres://u:1?hunter2=x@h/d", "--target"),
        ("--source sqlite:a --target mysql://u:hunter2@h", "no database"),
        ("--source sqlite:a --target sqlite:b postgres://u:hunter2@h/d", "flag"),
        ("--source sqlite:a --target sqlite:./a", "same"),
        ("--source sqlite:a --target sqlite:b --kafka u:hunter2@h:9092", "--kafka"),
        ("--source sqlite:a --target sqlite:b --pipeline a/b", "--pipeline"),
        ("--source sqlite:a --target sqlite:b --config no/folder.toml", "no/folder.toml"),
    ] {
        let message = init(arguments).refuses(&[word]);
        assert!(!message.contains("hunter2"), "{message}");
    }
    let (file, good) = (folder.join("txtrail.toml"), "--source sqlite:a --target mysql://u:hunter2@h/d");
    assert!(!file.exists());

    let mine = "# mine\n".repeat(500);
    fs::write(&file, &mine).unwrap();
    init(good).refuses(&["exists", "--force"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), mine);
    assert!(!init(&format!("{good} --force")).succeeds().contains("hunter2"));
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.contains("${NAME}") && !text.contains("# mine"), "{text}");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
