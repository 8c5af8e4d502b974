//! Reports what a transaction holds: rows under their table maps, their cascades, and truncates.

use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{ChangeKind, Definition, Row};

use super::binlog::{Body, MapBytes, Rows};
use super::chunk::parse_snapshot;
use super::position::Position;
use super::schema::{Layout, Schema};
use crate::capture::{Change, Feed};

/// A server hands out new table ids without end.
const MAX_MAPS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Changes {
    maps: HashMap<u64, Map>,
    /// Room for a change's old and new row.
    rows: [Vec<u8>; 2],
}

/// A table map, and what was made of it while the schema had some version.
struct Map {
    body: MapBytes,
    layout: Option<(u64, Rc<Layout>)>,
}

impl Changes {
    /// Takes an event of the transaction that begins at `start`.
    pub(crate) async fn publish(
        &mut self,
        body: Body,
        start: Position,
        schema: &mut Schema,
        feed: &mut Feed,
    ) -> Result<()> {
        let holds = |snapshot: &str| parse_snapshot(snapshot).is_some_and(|(_, end)| start.marker() < end);
        match body {
            Body::TableMap { id, body } if self.maps.get(&id).is_none_or(|map| map.body != body) => {
                let body = MapBytes { bytes: Bytes::copy_from_slice(&body.bytes), ..body };
                self.maps.insert(id, Map { body, layout: None });
            }
            Body::Rows(rows) => {
                let missing = || Error::lost("the source's binlog has rows without a table map");
                let map = self.maps.get_mut(&rows.table_id).ok_or_else(missing)?;
                let layout = match &map.layout {
                    Some((version, layout)) if *version == schema.version() => layout.clone(),
                    _ => {
                        let layout = Rc::new(Box::pin(schema.lay_out(&map.body, feed)).await?);
                        map.layout.insert((schema.version(), layout)).1.clone()
                    }
                };
                self.publish_rows(rows, &layout, &holds, feed)?;
                feed.send_if_full().await?;
            }
            Body::Query { .. } => {
                if let Some(table) = &Box::pin(schema.follow_statement(&body, feed)).await? {
                    feed.change(
                        Change {
                            table,
                            kind: ChangeKind::Truncate,
                            rows: &mut Default::default(),
                            may_be_ambiguous: false,
                        },
                        holds,
                    )?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn publish_rows(
        &mut self,
        mut rows: Rows,
        layout: &Layout,
        holds: &impl Fn(&str) -> bool,
        feed: &mut Feed,
    ) -> Result<()> {
        // A session may log minimal images.
        let may_be_ambiguous = rows.kind != ChangeKind::Insert;
        let referenced = layout.referenced.as_ref().filter(|_| rows.kind != ChangeKind::Insert && rows.hides_cascades);
        let mut referenced = referenced.map(|it| (it, rows.clone()));
        while layout.captured.is_some() || referenced.is_some() {
            if let Some((table, decoder)) = &layout.captured {
                let next = rows.next(decoder, &mut self.rows).map_err(|error| name_row(error, table, &self.rows, feed));
                let Some(kind) = next? else { break };
                feed.change(Change { table, kind, rows: &mut self.rows, may_be_ambiguous }, holds)?;
            }
            if let Some(((links, decoder), rows)) = &mut referenced {
                let Some(kind) = rows.next(decoder, &mut self.rows)? else { break };
                if kind != ChangeKind::Insert && self.rows[0] != self.rows[1] {
                    feed.cascade(links, &self.rows, holds)?;
                }
            }
        }
        self.rows.iter_mut().for_each(|row| {
            row.clear();
            row.shrink_to(1 << 20);
        });
        Ok(())
    }

    /// Forgets the table maps, between transactions, if they have become many.
    pub(crate) fn trim(&mut self) {
        if self.maps.len() > MAX_MAPS {
            self.maps.clear();
        }
    }
}

fn name_row(error: Error, table: &Definition, rows: &[Vec<u8>; 2], feed: &Feed) -> Error {
    if !feed.may_show_rows(table.id) {
        return error.context(format!("cannot read a row of {}", table.table_name()));
    }
    let row = Row::from_encoded(rows[usize::from(rows[0].is_empty())].clone());
    error.context(format!("cannot read a row of {} ({})", table.table_name(), table.describe_key(&row)))
}
