//! The sink's position, as it is stored.
//!
//! It moves by an update that names the text that it expects to replace, and shares the data's transaction, so of two
//! sinks that race, one changes no row and rolls back.

use serde::{Deserialize, Serialize};
use txtrail_runtime::{Error, ErrorKind};
use txtrail_schemas::Head;
use uuid::Uuid;

use crate::destination::Checkpoint;
use crate::fence::Fence;

/// A JSON array, since it is sent twice with each transaction. Its last item marks the session that wrote it.
pub(super) type CheckpointJson = (Uuid, u64, u64, i64, String, Option<i64>, u32);

/// The checkpoint while a cutover's mark is on it. `position` is its text without the mark.
#[derive(Serialize, Deserialize)]
struct FencedJson {
    position: String,
    fence: Fence,
}

#[derive(Clone)]
pub(crate) struct StoredCheckpoint {
    pub checkpoint: Checkpoint,
    pub text: String,
    pub fence: Option<Fence>,
}

impl StoredCheckpoint {
    pub(crate) fn new(checkpoint: Checkpoint, session: u32) -> Self {
        let Head { stream, sequence, change, clock_micros, bookmark } = &checkpoint.head;
        let json = (stream, sequence, change, clock_micros, bookmark, checkpoint.offset, session);
        Self { text: serde_json::to_string(&json).expect("plain data"), checkpoint, fence: None }
    }

    pub(crate) fn read(json: CheckpointJson, text: String) -> Self {
        let (stream, sequence, change, clock_micros, bookmark, offset, _) = json;
        let head = Head { stream, sequence, change, clock_micros, bookmark };
        Self { checkpoint: Checkpoint { head, offset }, text, fence: None }
    }

    pub(super) fn read_fenced(text: String) -> serde_json::Result<Self> {
        let FencedJson { position, fence } = serde_json::from_str(&text)?;
        Ok(Self { fence: Some(fence), ..Self::read(serde_json::from_str(&position)?, text) })
    }

    /// Spells the same checkpoint with another mark, or with none.
    pub(super) fn text_with(&self, fence: Option<&Fence>) -> String {
        let position = serde_json::from_str::<FencedJson>(&self.text).map_or(self.text.clone(), |it| it.position);
        let Some(fence) = fence.cloned() else { return position };
        serde_json::to_string(&FencedJson { position, fence }).expect("plain data")
    }
}

/// Says what a failed write of the checkpoint means.
pub(crate) fn lost_race(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Missing | ErrorKind::Duplicate => Error::new(
            ErrorKind::Superseded,
            "the checkpoint has moved: another copy of this sink runs, or the target went back",
        ),
        _ => error,
    }
}
