//! Keeps what filters and masks hide out of the notes on a load's progress, which every sink can read.

use txtrail_log::state::{Key, Load};
use txtrail_runtime::shaping::MaskKey;

/// How the keys in a load's progress are noted.
#[derive(Clone)]
pub(super) enum Cursor {
    Plain,
    /// The last key that was read may be that of a row which is filtered out, so the last published one is noted, if
    /// there is one. A new session reads the rows between them again.
    Published(Option<Key>),
    /// The key is hashed, so its values are encrypted.
    Sealed(Box<MaskKey>),
    /// The same, in a process that lacks the secret.
    Unreadable,
}

impl Cursor {
    /// Makes what is noted of a load. If that cannot be done, the next session begins the load again.
    pub(super) fn hide(&self, load: &Load) -> Load {
        let hidden = match self {
            Self::Plain => Some(load.clone()),
            Self::Published(last) => Some(Load { after: last.clone(), ..load.clone() }),
            Self::Sealed(secret) => with_keys(load, |key| Some(vec![secret.seal(&serde_json::to_vec(key).ok()?)?])),
            Self::Unreadable => with_keys(load, |_| None),
        };
        hidden.unwrap_or_else(|| beginning(load))
    }

    /// Undoes `hide`. Gives None if the load has to begin again.
    pub(super) fn reveal(&mut self, noted: &Load) -> Option<Load> {
        match self {
            Self::Plain => Some(noted.clone()),
            Self::Published(last) => {
                last.clone_from(&noted.after);
                Some(noted.clone())
            }
            Self::Sealed(secret) => with_keys(noted, |key| serde_json::from_slice(&secret.unseal(key.first()?)?).ok()),
            Self::Unreadable => with_keys(noted, |_| None),
        }
    }
}

fn with_keys(load: &Load, convert: impl Fn(&Key) -> Option<Key>) -> Option<Load> {
    let after = if let Some(key) = &load.after { Some(convert(key)?) } else { None };
    Some(Load { after, reread: load.reread.iter().map(convert).collect::<Option<_>>()?, ..load.clone() })
}

/// Returns a load as it was when it was queued.
pub(super) fn beginning(load: &Load) -> Load {
    Load { for_all: load.for_all, first: load.first, ..Load::default() }
}
