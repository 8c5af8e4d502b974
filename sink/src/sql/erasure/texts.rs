//! Cuts the rows of `events` that may quote a row's values.

use txtrail_runtime::Result;
use txtrail_schemas::{Row, Value};

use crate::erasure::{Lives, Quotes, Subject};
use crate::plan::{Action, Expect, Write};
use crate::sql::driver::SqlRead;
use crate::sql::store::{Store, text_at};

/// Makes the write that cuts them. Each of its rows is one event.
pub(super) async fn plan(
    target: &mut dyn SqlRead,
    store: &Store,
    subject: &Subject<'_>,
    lives: &Lives,
) -> Result<Write> {
    let (own, by) = (store.events(), ["kind", "change_seq", "table_name", "detail"]);
    let (wanted, statement) = (own.fields(&by), own.statement(Action::Update(Expect::Any), &by, &["detail"]));
    let (mut all, quotes) = (Write::new(&statement), Quotes::new(subject, lives));
    let mut add = |row: &[u8]| {
        let row = Row::from_encoded(row.to_vec());
        if let Some(cut) = quotes.cut(&[0, 1, 2, 3].map(|place| text_at(&row, place)))? {
            let write = own.write(&statement, row.values().chain([Value::text(&cut)]));
            all.add_row().extend(write.values);
        }
        Ok(())
    };
    target.scan(&own.query(&wanted, None), &mut add).await?;
    Ok(all)
}
