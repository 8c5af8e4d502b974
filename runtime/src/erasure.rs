//! What `txtrail history erase` leaves for the producer, and the producer puts in the log.

use serde::{Deserialize, Serialize};
use txtrail_schemas::{TableId, TableName};
use uuid::Uuid;

const NOTE_PREFIX: &str = "erase/1/";
const REQUEST_PREFIX: &str = "request/erase/1/";

/// Asks each sink to erase one row's values. It holds the row's key, and no other value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Erasure {
    pub id: Uuid,
    /// The stream in which the ids of the table and its columns hold. In any other, only names count.
    pub stream: Uuid,
    pub table_id: TableId,
    pub table: TableName,
    /// The key's columns, each with its value as canonical text.
    pub key: Vec<(ColumnName, String)>,
    /// The columns to erase. An empty list means all but the key.
    pub columns: Vec<ColumnName>,
    /// The one sink that it is for, or None for all.
    pub sink: Option<String>,
    /// That sink's masks are applied to the key already.
    pub is_masked: bool,
    pub asked_micros: i64,
    /// The number of the last change before it in the log. None in a request.
    pub after_change: Option<u64>,
    /// Orders the erasures that the producer remembers. None without Kafka, where it remembers none.
    pub serial: Option<i64>,
    /// It has been in the log before.
    pub is_repeat: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnName {
    /// None for a column that only the history still has.
    pub id: Option<i32>,
    pub name: String,
}

impl Erasure {
    pub fn is_note_key(key: &str) -> bool {
        key.starts_with(NOTE_PREFIX)
    }

    pub fn is_request_key(key: &str) -> bool {
        key.starts_with(REQUEST_PREFIX)
    }

    pub fn note_key(&self) -> String {
        format!("{NOTE_PREFIX}{}", self.id)
    }

    /// Makes the key and the value under which the request waits in the state.
    pub fn request(&self) -> (String, String) {
        let sink = self.sink.as_ref().map_or(String::new(), |sink| format!("/{sink}"));
        (format!("{REQUEST_PREFIX}{}{sink}", self.id), serde_json::to_string(self).expect("plain data"))
    }

    /// Reads a note of the log, or an entry of the state, if it is an erasure.
    pub fn of_note(key: &str, value: &str) -> Option<Self> {
        Self::is_note_key(key).then(|| serde_json::from_str(value).ok())?
    }

    pub fn of_request(key: &str, value: &str) -> Option<Self> {
        Self::is_request_key(key).then(|| serde_json::from_str(value).ok())?
    }

    /// Makes a request with an id of its own, and nothing else.
    pub fn new() -> Self {
        Self { id: Uuid::new_v4(), asked_micros: crate::now_micros(), ..Self::default() }
    }
}
