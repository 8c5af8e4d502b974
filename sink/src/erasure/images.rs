//! Reads the headers of a history table's row as a step in the life of its key.

use txtrail_runtime::Result;
use txtrail_runtime::config::{KeyUpdate, OutputKind, SinkConfig};

use super::lives::{Side, Step, point};
use crate::plan::ChangeSeq;
use crate::query::stored_time;

/// How one kind of history shows a row's changes.
pub(crate) struct Images {
    output: OutputKind,
    has_before_images: bool,
    /// A change of key is written as a delete and an insert, and no other table shows it.
    splits_moves: bool,
}

/// What a row's headers say.
pub(crate) struct Image {
    pub step: Step,
    pub micros: i64,
}

impl Images {
    pub(crate) fn new(settings: &SinkConfig, output: OutputKind) -> Self {
        let (has_before_images, writes_ct) = (settings.ct.before_images, settings.writes(OutputKind::Ct));
        let splits_moves = settings.acd.key_update == KeyUpdate::DeleteAdd && !(writes_ct && has_before_images);
        Self { output, has_before_images, splits_moves }
    }

    /// Lists the headers to read, by their places: those that tell a key's rows apart, and then the time.
    pub(crate) fn header_places(&self) -> &'static [usize] {
        match self.output {
            OutputKind::Ct => &[0, 1, 6],
            OutputKind::Acd => &[0, 1, 4, 2],
            _ => &[1, 2, 0],
        }
    }

    /// Takes the texts of those headers. Gives None for a row that is no image, such as a truncate's.
    pub(crate) fn read(&self, headers: &[String]) -> Result<Option<Image>> {
        let (step, time) = match (self.output, headers) {
            (OutputKind::Ct, [seq, letter, time]) => {
                let (side, is_edge) = match &**letter {
                    "I" => (Side::New, true),
                    "D" => (Side::Old, true),
                    "B" => (Side::Old, false),
                    "U" => (Side::New, false),
                    _ => return Ok(None),
                };
                let (point, pair) = (point(ChangeSeq::stored(seq)?.number, side), Some(seq.clone()));
                let is_half = !is_edge && self.has_before_images;
                (Step { point, is_edge, is_certain: true, is_half, pair, ..Step::default() }, time)
            }
            (OutputKind::Versions, [_, seq, time]) => {
                (Step { point: point(ChangeSeq::stored(seq)?.number, Side::New), ..Step::default() }, time)
            }
            (_, [txid, place, letter, time]) => {
                let (side, is_edge) = match &**letter {
                    "A" => (Side::New, true),
                    "D" => (Side::Old, true),
                    "B" => (Side::Old, false),
                    "C" => (Side::New, false),
                    _ => return Ok(None),
                };
                let point = point(place.parse::<u64>().unwrap_or(1).saturating_sub(1), side);
                let (pair, txid) = (Some(format!("{place} {txid}")), Some(txid.clone()));
                (Step { point, is_edge, is_half: !is_edge || self.splits_moves, pair, txid, ..Step::default() }, time)
            }
            _ => return Ok(None),
        };
        Ok(Some(Image { step, micros: stored_time(time).unwrap_or(0) }))
    }
}
