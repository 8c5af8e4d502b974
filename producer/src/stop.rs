//! Remembers where the stream could not go on, and whether the user has agreed to go on without that part.
//!
//! `txtrail reload --accept-gap` may come before the producer has met the error. So its consent stays in the state until
//! the stream has passed all that the source had when the request was served. A stop up to there is noted as a lost
//! position, from which the next session begins a new stream.

use txtrail_log::state::{STOP_KEY, entry};
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, ErrorKind, ReloadRequest, Result, without_key};

use crate::capture::Feed;
use crate::source::{Marker, Source};

/// Is beside `STOP_KEY` if the position is not lost, and holds the stop's help.
const HELP_KEY: &str = "stop_help/1";
/// Its value is true if the consent has been renewed after a gap.
pub(crate) const CONSENT_KEY: &str = "accepts_gap/1";

/// The code of an error about one staged row, which is found before its transaction begins in the stream.
pub(crate) const STAGED_ROW: &str = "staged row";

/// The code of the error that ends a session whose stop an accepted gap will get past.
pub(crate) const SKIPPED: &str = "skipped";

const SKIP: &str = "run `txtrail reload --all --accept-gap`, then start again: every table is loaded anew from the \
    source's present, and each target's `events` records the gap in its history";

/// Returns the stop that the last session has noted.
pub(crate) fn stored(state: &ProducerState) -> Result<Option<Error>> {
    let (why, help) = (entry::<String>(state, STOP_KEY)?, entry::<String>(state, HELP_KEY)?);
    Ok(why.map(|why| match help {
        Some(help) => Error::stop(why).help(help),
        None => Error::lost(why),
    }))
}

pub(crate) fn note(stop: &Error, config: &Config, feed: &mut Feed) {
    // Every sink stores the note.
    let why = if config.sinks.iter().any(SinkConfig::shapes) { without_key(&stop.summary()) } else { stop.summary() };
    _ = feed.atomically(|feed| {
        feed.note(STOP_KEY, Some(&why));
        feed.note(HELP_KEY, stop.advice().filter(|_| stop.kind() != ErrorKind::Lost).as_ref());
        Ok(())
    });
}

pub(crate) fn forget(state: &ProducerState, feed: &mut Feed) {
    [STOP_KEY, HELP_KEY].into_iter().filter(|key| state.contains_key(*key)).for_each(|key| feed.note::<()>(key, None));
}

/// Tells whether the state allows a new stream in place of a lost position.
pub(crate) fn accepts_gap(state: &ProducerState) -> bool {
    let mut requests = state.iter().filter(|(key, _)| key.starts_with(ReloadRequest::KEY_PREFIX));
    state.contains_key(CONSENT_KEY)
        || requests.any(|(_, request)| serde_json::from_str::<ReloadRequest>(request).is_ok_and(|it| it.accept_gap))
}

/// Tells whether an error of the stream will come again at the same place, and a gap would get past it.
pub(crate) fn is_skippable(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Transient | ErrorKind::Superseded) && !error.is_newer_format()
}

/// Tells whether such an error, between two transactions, is about a change. Others with a remedy of their own are about
/// a connection or a lake.
pub(crate) fn is_about_change(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Lost => true,
        ErrorKind::Config => false,
        _ => error.advice().is_none() || error.has_code(&[STAGED_ROW]),
    }
}

/// Adds the gap to the ways out of such an error.
pub(crate) fn offer_gap(error: Error) -> Error {
    let help = match (error.kind(), error.advice()) {
        (ErrorKind::Lost | ErrorKind::Config, _) => return error,
        (_, Some(own)) => format!("{own}; if the stream still stops here, {SKIP}"),
        (_, None) => format!("correct what caused it in the source, and {SKIP}"),
    };
    error.with_kind(ErrorKind::Stop).help(help)
}

/// The user's consent to a gap.
#[derive(Clone, Copy)]
pub(crate) enum Consent {
    None,
    /// It lasts up to a marker that has yet to be made.
    Given,
    Until(Marker),
}

impl Consent {
    pub(crate) fn stored(state: &ProducerState) -> Self {
        if state.contains_key(CONSENT_KEY) { Self::Given } else { Self::None }
    }

    pub(crate) fn give(feed: &mut Feed) -> Self {
        feed.note(CONSENT_KEY, Some(&false));
        Self::Given
    }

    /// Tells whether the gap that voids this state leaves the consent in force, which it does once. With triggers, a gap
    /// skips only the staged rows that were claimed, and the change that corrected a value has the old one too.
    pub(crate) fn outlasts_gap(voided: &ProducerState) -> bool {
        voided.contains_key(STOP_KEY) && !matches!(entry(voided, CONSENT_KEY), Ok(Some(true)))
    }

    pub(crate) fn renew(feed: &mut Feed) -> Self {
        feed.note(CONSENT_KEY, Some(&true));
        Self::Given
    }

    pub(crate) fn is_given(self) -> bool {
        !matches!(self, Self::None)
    }

    /// Lets it lapse once the stream has got by without a gap. Call it between transactions.
    pub(crate) async fn follow(&mut self, source: &mut dyn Source, feed: &mut Feed) -> Result<()> {
        match *self {
            Self::Given => *self = Self::Until(source.mark().await?),
            Self::Until(marker) if source.has_passed(marker) => {
                feed.note::<()>(CONSENT_KEY, None);
                *self = Self::None;
            }
            Self::Until(_) | Self::None => {}
        }
        Ok(())
    }
}
