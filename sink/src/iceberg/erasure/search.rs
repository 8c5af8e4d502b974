//! Finds all that one table's history has of a row. It only reads.
//!
//! The files that may have the key are read first. Only if they show a change of key are all keys read.

use txtrail_runtime::Result;
use txtrail_runtime::config::OutputKind;
use txtrail_runtime::erasure::Erasure;

use super::history::HistoryTable;
use crate::erasure::{Key, Lives, Subject};
use crate::iceberg::events;
use crate::iceberg::own_tables::OwnTable;
use crate::iceberg::writer::Writer;
use crate::plan::ChangeSeq;

pub(super) struct Found {
    pub tables: Vec<HistoryTable>,
    pub lives: Lives,
}

/// With `last_change`, the erasure is about no later one.
pub(super) async fn search(
    writer: &mut Writer,
    (subject, erasure): (&Subject<'_>, &Erasure),
    last_change: Option<u64>,
) -> Result<Found> {
    let mut tables = Vec::new();
    for (output, table) in [(OutputKind::Ct, &subject.record.ct), (OutputKind::Acd, &subject.record.acd)] {
        let Some(table) = table else { continue };
        tables.extend(HistoryTable::open(writer, subject, (output, table)).await?);
    }
    let mut keys = Vec::from_iter([subject.key.clone()].into_iter().chain(subject.former_key.clone()));
    for key in tables.iter().filter_map(|table| table.keys.respell(&subject.key)) {
        keys.extend(Some(key).filter(|key| !keys.contains(key)));
    }
    let mut read = async |keys: Option<&[Key]>| {
        let lives = Lives::new(last_change)?;
        for (origin, table) in tables.iter().enumerate() {
            table.read(writer.tables.edit(table.slot).await?, keys, (&lives, origin), erasure.asked_micros).await?;
        }
        Result::<Lives>::Ok(lives)
    };
    let mut lives = read(Some(&keys)).await?;
    let has_moved = lives.has_lone_halves()?;
    if has_moved {
        lives = read(None).await?;
    }
    // Only `transactions` can put the ACD rows in order.
    if (has_moved || last_change.is_some() || lives.has_recent_steps()?) && lives.has_unplaced_steps()? {
        let place = |[txid, seq]: [String; 2]| lives.place(&txid, ChangeSeq::stored(&seq)?.number);
        events::scan(writer, OwnTable::Transactions, ["txid", "change_seq"], place).await?;
    }
    if subject.is_unique() { lives.take_rows(&keys) } else { lives.take_images(&keys) }?;
    Ok(Found { tables, lives })
}
