//! Decides which rows are mended, and when that is done. Only a comparison says that a table is repaired.

use txtrail_runtime::config::{OnExistingRows, OnTruncate};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::compare::{Comparison, Subject};
use super::{Fault, Outcome, Verdict, Verifier};
use crate::applier::Applier;

const ROWS_AT_ONCE: usize = 2000;
const ROWS_A_ROUND: usize = 100_000;
/// Each round reads the table again, so past this a reload is quicker.
const MAX_ROWS: u64 = 500_000;
const MAX_SPREADS: usize = 3;

#[derive(Default)]
struct Round {
    /// How many rows differed before it, if they could be counted and mended.
    left: Option<u64>,
    spreads: bool,
}

impl Verifier<'_> {
    /// `verdicts` are those of `tables`.
    pub async fn repair(&mut self, tables: &[TableName], verdicts: &mut [Verdict], limit: usize) -> Result<()> {
        for _ in 0..MAX_SPREADS {
            if !self.repair_in_rounds(tables, verdicts).await? {
                break;
            }
            for (table, verdict) in tables.iter().zip(&mut *verdicts) {
                if matches!(verdict.outcome, Outcome::Equal | Outcome::Repaired) {
                    let now = self.verify(table, limit).await?;
                    if now.outcome != Outcome::Equal {
                        *verdict = Verdict { repaired: verdict.repaired, ..now };
                    }
                }
            }
        }
        Ok(())
    }

    /// One table may wait for another's rows. True if foreign keys or triggers may have changed other rows.
    async fn repair_in_rounds(&mut self, tables: &[TableName], verdicts: &mut [Verdict]) -> Result<bool> {
        let (mut fewest, mut advanced, mut spreads) = (vec![u64::MAX; tables.len()], true, false);
        while std::mem::take(&mut advanced) {
            for ((table, verdict), fewest) in tables.iter().zip(&mut *verdicts).zip(&mut fewest) {
                if verdict.outcome == Outcome::Different {
                    let round = self.repair_once(table, verdict).await?;
                    spreads |= round.spreads;
                    if let Some(left) = round.left.filter(|left| left < fewest) {
                        (*fewest, advanced) = (left, true);
                    }
                }
            }
        }
        Ok(spreads)
    }

    async fn repair_once(&mut self, table: &TableName, verdict: &mut Verdict) -> Result<Round> {
        let reload = format!("run `txtrail reload {table} --sink {}`", &*self.config.name);
        let compared = self.compare(table, ROWS_A_ROUND, true).await?.and_then(|compared| {
            let too_many = || Error::stop("too many rows differ to mend them one by one").help(&reload);
            (compared.1.differences.counts.iter().sum::<u64>() <= MAX_ROWS).then_some(compared).ok_or_else(too_many)
        });
        verdict.explain(compared.as_ref().err());
        let Ok((subject, Comparison { mut differences, hasher, .. })) = compared else { return Ok(Round::default()) };
        let (left, mut spreads) = (differences.counts.iter().sum(), false);
        let mut why = differences.listed.iter().find_map(|it| self.reason_to_spare(&subject, it.fault));
        differences.listed.retain(|it| self.reason_to_spare(&subject, it.fault).is_none());
        for some in differences.listed.chunks(ROWS_AT_ONCE) {
            let mend = async |this: &mut Self| {
                let mut applier = match this.applier.take() {
                    Some(applier) => applier,
                    None => Applier::connect_to_correct(this.pipeline, this.config).await?,
                };
                let mended = applier.mend(this.source, &subject, &hasher, some).await?;
                this.applier = Some(applier);
                Ok(mended)
            };
            match self.patiently(mend).await? {
                Ok(mended) => {
                    verdict.repaired += mended.rows;
                    (spreads, why) = (spreads || mended.spreads, why.or(mended.refusal));
                }
                Err(error) => {
                    verdict.explain(Some(&error));
                    return Ok(Round { left: None, spreads });
                }
            }
        }
        match left {
            0 => verdict.outcome = Outcome::Repaired,
            _ => verdict.explain(Some(&why.unwrap_or_else(|| Error::stop("some rows cannot be mended").help(reload)))),
        }
        Ok(Round { left: Some(left), spreads })
    }

    /// A setting may let the replica keep what the source lacks, and that may be the only copy.
    fn reason_to_spare(&self, subject: &Subject, fault: Fault) -> Option<Error> {
        let found = subject.records[0].replica.as_ref().is_some_and(|replica| !replica.created);
        let spares_columns = !self.config.updates_all_columns(&subject.table().table_name());
        let setting = match fault {
            Fault::Extra if self.config.on_truncate == OnTruncate::Ignore => "on_truncate = \"ignore\"",
            Fault::Extra if found && self.config.on_existing_rows == OnExistingRows::Merge => {
                "on_existing_rows = \"merge\""
            }
            Fault::Different if spares_columns => "update_all_columns = false",
            _ => return None,
        };
        let error =
            Error::stop(format!("some rows are left as they are, since {setting} lets the replica keep its own"));
        Some(error.help("to lose those, repair with a copy of the configuration that lacks this setting"))
    }
}
