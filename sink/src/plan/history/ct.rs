//! Change tables, in the layout of Qlik Replicate.

use txtrail_runtime::config::{CtConfig, Ddl};
use txtrail_schemas::{ChangeKind, Definition, Kind, Row, Value};

use super::layout::{HistoryLayout, naming_columns};
use super::{Images, acd, mask};
use crate::plan::entry::Entry;
use crate::plan::names::Naming;
use crate::plan::statement::Write;
use crate::plan::structure::NewColumn;

/// The place of `operation` among the headers.
pub(crate) const OPERATION: usize = 4;

/// Lists the header columns. The first is the one to index.
pub(crate) fn headers(config: &CtConfig, naming: &Naming) -> Vec<NewColumn> {
    let name = |name| naming.added(&format!("{}{name}", &*config.header_prefix));
    let mut headers = vec![
        NewColumn::change_seq(&name("change_seq")),
        NewColumn::text(&name("change_oper"), 1),
        NewColumn::own(&name("change_mask"), Kind::Bytes),
        NewColumn::text(&name("stream_position"), 128),
        NewColumn::text(&name("operation"), 12),
        NewColumn::text(&name("transaction_id"), 32),
        NewColumn::own(&name("timestamp"), Kind::Timestamp),
    ];
    headers.extend(config.user.then(|| NewColumn::text(&name("user"), 256)));
    headers
}

pub(crate) struct ChangeTable {
    pub layout: HistoryLayout,
    config: CtConfig,
    insert_mask: Vec<u8>,
    delete_mask: Vec<u8>,
}

impl ChangeTable {
    pub(crate) fn new(layout: HistoryLayout, definition: &Definition, config: &CtConfig) -> Self {
        let (mut insert_mask, mut delete_mask) = (Vec::new(), Vec::new());
        mask::build(layout.positions.iter().flatten().copied(), config.mask_order, &mut insert_mask);
        let named = layout
            .positions
            .iter()
            .zip(naming_columns(definition))
            .filter_map(|(position, named)| position.filter(|_| named));
        mask::build(named, config.mask_order, &mut delete_mask);
        Self { layout, config: config.clone(), insert_mask, delete_mask }
    }

    /// Adds the rows of one change. `mask` is room to work in.
    pub(crate) fn add(&self, entry: &Entry, images: Images, write: &mut Write, mask: &mut Vec<u8>) {
        let (old, new) = (&entry.change.old, &entry.change.new);
        match entry.change.kind {
            kind if images == Images::Before && kind != ChangeKind::Update => {}
            ChangeKind::Insert => self.put(entry, write, "INSERT", Value::Bytes(&self.insert_mask), new),
            ChangeKind::Delete => self.put(entry, write, "DELETE", Value::Bytes(&self.delete_mask), old),
            ChangeKind::Update => {
                let columns = old.cells().zip(new.cells()).zip(&self.layout.positions);
                let changed = columns.filter(|((old, new), _)| old.1 != new.1 && new.0 != Value::Unchanged);
                mask::build(changed.filter_map(|(_, position)| *position), self.config.mask_order, mask);
                if !mask.is_empty() && self.config.before_images && images != Images::Own {
                    self.put(entry, write, "BEFOREIMAGE", Value::Null, old);
                }
                if !mask.is_empty() && images != Images::Before {
                    self.put(entry, write, "UPDATE", Value::Bytes(mask), new);
                }
            }
            ChangeKind::Truncate if self.config.ddl == Ddl::Apply => {
                self.put(entry, write, "TRUNCATE", Value::Null, new)
            }
            ChangeKind::Truncate | ChangeKind::Load | ChangeKind::Cascade => {}
        }
    }

    fn put(&self, entry: &Entry, write: &mut Write, operation: &str, mask: Value, row: &Row) {
        let (stamps, out) = (entry.transaction.stamps(), write.add_row());
        Value::Text(&stamps.change_seq(entry.number)).put(out);
        Value::text(&operation[..1]).put(out);
        mask.put(out);
        Value::text(&entry.transaction.position).put(out);
        Value::text(operation).put(out);
        Value::Text(&stamps.hex_id).put(out);
        Value::Text(&stamps.committed).put(out);
        if self.config.user {
            acd::user(entry).put(out);
        }
        self.layout.put_data(out, row, None);
    }
}
