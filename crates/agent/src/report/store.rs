//! Where every source leaves its latest report, and the one writer picks them up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use plimsoll_core::Timestamp;
use plimsoll_core::report::{BUILT_IN, RawField, Sources};
use plimsoll_kube::{lock, now};
use tokio::sync::Notify;

/// Bounds what a plugin that keeps changing its name can take.
const MAX_SOURCES: usize = 128;

/// The latest report of each source.
#[derive(Default)]
pub(super) struct Store {
    state: Mutex<State>,
    pub(super) changed: Notify,
}

#[derive(Default)]
struct State {
    sources: Sources,
    /// For each name, the age of the socket that speaks for it.
    speakers: BTreeMap<String, SystemTime>,
    refusals: BTreeMap<String, Vec<String>>,
}

/// One source's way into the store. Of two with one name, only the newer is heard while it is there.
pub(crate) struct SourceHandle {
    store: Arc<Store>,
    name: String,
    since: SystemTime,
    last: Option<(Vec<RawField>, Vec<String>)>,
}

impl Store {
    pub(super) fn new(sources: Sources) -> Self {
        Self { state: Mutex::new(State { sources, ..State::default() }), changed: Notify::new() }
    }

    pub(super) fn source(self: &Arc<Self>, name: &str, since: SystemTime) -> SourceHandle {
        SourceHandle { store: self.clone(), name: name.to_owned(), since, last: None }
    }

    pub(super) fn built_in_source(self: &Arc<Self>, name: &str) -> SourceHandle {
        self.source(&format!("{BUILT_IN}{name}"), SystemTime::UNIX_EPOCH)
    }

    /// The sources that count now, what was refused of each, and when the next one expires.
    pub(super) fn snapshot(&self, grace: Duration) -> (Sources, BTreeMap<String, Vec<String>>, Option<Timestamp>) {
        let State { sources, refusals, .. } = &mut *lock(&self.state);
        let next_expiry = sources.expire(grace, now());
        refusals.retain(|name, _| sources.presence().any(|(known, _)| known == name));
        (sources.clone(), refusals.clone(), next_expiry)
    }
}

impl SourceHandle {
    /// Replaces the source's whole report. `refusals` is what could not even be put as fields.
    pub(crate) fn report(&mut self, fields: Vec<RawField>, refusals: Vec<String>) {
        let report = (fields, refusals);
        let state = &mut *lock(&self.store.state);
        let speaker = state.speakers.get(&self.name).copied();
        let is_repeat = speaker == Some(self.since) && self.last.as_ref() == Some(&report);
        let has_room = self.name.starts_with(BUILT_IN)
            || state.sources.presence().filter(|&(name, _)| name != self.name).count() < MAX_SOURCES;
        if !has_room && self.last.is_none() {
            tracing::warn!("not hearing {:?}, since there are {MAX_SOURCES} sources; stop some plugins", self.name);
        }
        if speaker <= Some(self.since) && !is_repeat && has_room {
            state.speakers.insert(self.name.clone(), self.since);
            let refusals = state.sources.report(&self.name, &report.0).into_iter().chain(report.1.clone());
            state.refusals.insert(self.name.clone(), refusals.collect());
            self.store.changed.notify_one();
        }
        self.last = Some(report);
    }

    /// Starts the source's grace period.
    pub(super) fn fall_silent(&self) {
        let state = &mut *lock(&self.store.state);
        if state.speakers.get(&self.name) == Some(&self.since) {
            state.speakers.remove(&self.name);
            state.sources.set_gone(&self.name, now());
            self.store.changed.notify_one();
        }
    }
}

impl Drop for SourceHandle {
    fn drop(&mut self) {
        self.fall_silent();
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_core::report::Field;

    use super::*;

    #[test]
    fn no_number_of_plugins_crowds_out_a_built_in_source() {
        let store = Arc::new(Store::default());
        let plugins = (0..=MAX_SOURCES).map(|number| store.source(&number.to_string(), SystemTime::UNIX_EPOCH));
        let mut handles = Vec::from_iter(plugins.chain([store.built_in_source("estimator")]));
        handles.iter_mut().for_each(|source| source.report(Vec::new(), Vec::new()));
        let (sources, ..) = store.snapshot(Duration::ZERO);
        assert_eq!(sources.presence().count(), MAX_SOURCES + 1);
        assert!(sources.presence().any(|(name, _)| name.starts_with(BUILT_IN)));
    }

    #[test]
    fn the_newer_of_two_sockets_with_one_name_speaks_for_as_long_as_it_is_there() {
        let store = Arc::new(Store::default());
        let start = SystemTime::UNIX_EPOCH;
        let fields = |text: &str| vec![RawField::new(Field::TopologyPolicy, &text.into())];
        let says = |text| {
            let mut want = Sources::default();
            want.report("gpu", &fields(text));
            store.snapshot(Duration::ZERO).0 == want
        };
        let mut older = store.source("gpu", start);
        let mut newer = store.source("gpu", start + Duration::from_secs(1));
        newer.report(fields("new"), Vec::new());
        older.report(fields("old"), Vec::new());
        older.fall_silent();
        assert!(says("new"));
        drop(newer);
        older.report(fields("old"), Vec::new());
        assert!(says("old"));
    }
}
