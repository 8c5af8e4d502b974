//! The mark by which a cutover keeps a sink from writing.
//!
//! It is stored in the checkpoint's own row. Every transaction of a sink begins with an update that names the text of that
//! row, so none can begin once the mark is there, whether or not its process has heard of it. The row then has a format
//! that version 0.1 stops at.

use serde::{Deserialize, Serialize};
use txtrail_runtime::Error;

const PAUSED: &str = "paused by a cutover";
const ENDED: &str = "ended by a cutover";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FenceStage {
    /// The pipeline is a way back, and the cutover that made it is still at work in its target.
    Held,
    /// The target is being made ready for the application, which can still be undone.
    Switching,
    /// The application may have written to the target, and the source has yet to be cleaned up.
    Switched,
    Ended,
}

#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fence {
    pub stage: FenceStage,
    /// What the cutover needs to go on after a crash.
    pub details: serde_json::Value,
}

impl Fence {
    pub fn new(stage: FenceStage, details: serde_json::Value) -> Self {
        Self { stage, details }
    }

    /// Tells whether the error is that of a sink which a cutover has ended.
    pub fn has_ended(error: &Error) -> bool {
        error.has_code(&[ENDED])
    }

    pub(crate) fn pauses(error: &Error) -> bool {
        error.has_code(&[PAUSED])
    }

    /// Makes the error that the mark gives a sink.
    pub fn refusal(&self) -> Error {
        match self.stage {
            FenceStage::Held => Error::transient("this way back waits for the end of the cutover that made it")
                .help("if that `txtrail cutover` has been cut short, run it again")
                .with_code(PAUSED),
            FenceStage::Switching => Error::transient("a cutover has paused this pipeline")
                .help("if it has been cut short, run it again, or take it back with `txtrail cutover --cancel`")
                .with_code(PAUSED),
            FenceStage::Switched | FenceStage::Ended => Error::stop(
                "a cutover has ended this pipeline, and the application may have written to its target since",
            )
            .help("run the way back's configuration instead; to copy the source anew, use another pipeline name")
            .with_code(ENDED),
        }
    }
}
