//! The tables as far as the stream has reported their staged definitions.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use txtrail_log::state::{entries, entry};
use txtrail_runtime::Result;
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::{Definition, TableId};

use super::tracked::{Announcement, Tracked};
use crate::capture::{Alteration, Definitions, Feed, NewTable, Provenance, Reload, TableNames, stored_definitions};

const KEY: &str = "sqlite/table/";
const NAMES_KEY: &str = "sqlite/names/1";

pub(crate) fn noted_names(state: &ProducerState) -> Result<Vec<TableNames>> {
    Ok(entry(state, NAMES_KEY)?.unwrap_or_default())
}

pub(crate) struct Tables {
    published: BTreeMap<TableId, Published>,
    definitions: Definitions,
    /// The names that rules go by, as last noted. The source's own record goes with `txtrail remove`.
    names: Vec<TableNames>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Published {
    revision: u64,
    /// SQLite lets any number of rows have NULL in most primary keys, which then identify nothing.
    keyless: bool,
}

impl Tables {
    pub(crate) fn new(state: &ProducerState) -> Result<Self> {
        Ok(Self { published: entries(state, KEY)?, definitions: stored_definitions(state)?, names: Vec::new() })
    }

    pub(crate) fn definition(&self, table: TableId) -> Option<&Rc<Definition>> {
        self.definitions.get(&table)
    }

    pub(crate) fn revision(&self, table: TableId) -> u64 {
        self.published.get(&table).map_or(0, |it| it.revision)
    }

    pub(crate) fn note_names(&mut self, names: Vec<TableNames>, feed: &mut Feed) {
        if names != self.names {
            self.names = names;
            feed.note(NAMES_KEY, Some(&self.names));
        }
    }

    /// Applies the filters and masks, which may have changed since the last session. They are no part of the triggers.
    pub(crate) fn reconfigure(&self, tracked: &BTreeMap<TableId, Tracked>, feed: &mut Feed) -> Result<()> {
        self.definitions.iter().try_for_each(|(table, definition)| {
            let provenance = tracked.get(table).map(Tracked::provenance).unwrap_or_default();
            feed.alter_table(Alteration::none(definition.clone()), provenance).map(drop)
        })
    }

    pub(crate) fn take(&mut self, announcement: Announcement, feed: &mut Feed) -> Result<()> {
        match announcement {
            Announcement::Define { definition, revision, reload, provenance } => {
                let is_next = revision == self.revision(definition.id) + 1;
                let reload = reload.as_deref().or((!is_next).then_some("the log lacks its definition"));
                // A load looks for NULL in the key again.
                let keyless = reload.is_none() && self.published.get(&definition.id).is_some_and(|it| it.keyless);
                self.define(*definition, provenance, Published { revision, keyless }, reload, feed)
            }
            Announcement::Retire { table, step } => {
                self.definitions.remove(&table);
                self.published.remove(&table).inspect(|_| feed.retire_table(table, step, format!("{KEY}{table}")));
                Ok(())
            }
        }
    }

    pub(crate) fn give_up_key(&mut self, table: &Definition, feed: &mut Feed) -> Result<()> {
        tracing::warn!("{} has NULL in its key, and will be loaded as a table without one", table.name);
        let published = Published { revision: self.revision(table.id), keyless: true };
        let reload = Some("its key identifies nothing");
        feed.atomically(|feed| self.define(table.clone(), Provenance::default(), published, reload, feed))
    }

    fn define(
        &mut self,
        mut definition: Definition,
        provenance: Provenance,
        published: Published,
        reload: Option<&str>,
        feed: &mut Feed,
    ) -> Result<()> {
        if published.keyless {
            definition.key.clear();
        }
        let (table, definition) = (definition.id, Rc::new(definition));
        self.published.insert(table, published);
        feed.note(format!("{KEY}{table}"), Some(&published));
        if self.definitions.insert(table, definition.clone()).is_none() {
            feed.add_table(NewTable { definition, needs_load: reload.is_some(), found_late: true }, provenance)
        } else {
            // Which columns are new was judged when the definition was staged.
            let alteration = Alteration { reload: reload.map(Reload::Altered), ..Alteration::none(definition) };
            feed.alter_table(alteration, provenance).map(drop)
        }
    }
}
