//! The names of tables' topics.

use txtrail_runtime::config::short_hash;
use txtrail_schemas::TableName;

const MAX_TOPIC_BYTES: usize = 249;

/// Names a topic `<pipeline>.<schema>.<table>`, with a hash if Kafka would refuse that or two tables could share it.
pub(crate) fn topic(pipeline: &str, table: &TableName) -> String {
    let schema = if table.schema.is_empty() { "main" } else { &table.schema };
    let plain = |name: &str| name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_' && it != '-', "_");
    let whole = format!("{pipeline}.{}.{}", plain(schema), plain(&table.name));
    if plain(schema) == schema && plain(&table.name) == table.name && whole.len() <= MAX_TOPIC_BYTES {
        return whole;
    }
    hashed(&whole, table)
}

/// Lists the names that a table's topic may have.
pub fn topic_names(pipeline: &str, table: &TableName) -> [String; 2] {
    let usual = topic(pipeline, table);
    [hashed(&usual, table), usual]
}

/// Names the topic of the transactions' boundaries.
pub(crate) fn transaction_topic(pipeline: &str) -> String {
    format!("{pipeline}.transaction")
}

/// Renames a topic whose usual name Kafka takes for that of another, since it does not tell `.` from `_`.
pub(crate) fn hashed(topic: &str, table: &TableName) -> String {
    let hash = short_hash(&format!("{}\0{}", table.schema, table.name));
    // No plain name has a third dot after its pipeline's.
    format!("{}.{hash}", &topic[..topic.len().min(MAX_TOPIC_BYTES - hash.len() - 1)])
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn names_are_legal_and_stay_apart(names in ["[a._é ]{1,2}", "a{0,250}[a._é ]{1,2}", "[a._é ]{1,2}", "a{0,250}[a._é ]{1,2}"]) {
        let tables = [TableName::new(&names[0], &names[1]), TableName::new(&names[2], &names[3])];
        let [one, two] = tables.each_ref().map(|table| topic("p", table));
        assert!(one.len() <= MAX_TOPIC_BYTES && one.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it)));
        assert_eq!(one == two, tables[0] == tables[1]);
    }
}
