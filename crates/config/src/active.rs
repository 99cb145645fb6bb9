//! The configuration of one kind that a program runs, and its checkpoint.

use std::path::PathBuf;
use std::time::Duration;

use plimsoll_core::Timestamp;
use plimsoll_core::config::Content;
use plimsoll_kube::{Checkpoint, ThrottledWarning};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const VERSION: u32 = 1;

pub(crate) type Apply = Box<dyn FnMut(Option<&Value>) -> Result<(), String> + Send>;

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LastKnownGood {
    hash: String,
    /// When the API server last said that the node is to run this.
    confirmed_at: Timestamp,
    content: Content,
}

/// The content that a program runs for one kind, and its checkpoint.
pub(crate) struct ActiveConfig {
    apply: Apply,
    max_age: Option<Duration>,
    /// `None` means the defaults.
    good: Option<LastKnownGood>,
    /// What the checkpoint holds, while the program refuses it and runs its defaults.
    refused: Option<LastKnownGood>,
    /// The program has been given `good`.
    is_applied: bool,
    checkpoint: Checkpoint,
    /// The hash and the date in the checkpoint.
    saved: Option<(String, Timestamp)>,
    warning: ThrottledWarning,
}

impl ActiveConfig {
    pub(crate) fn restore(path: PathBuf, apply: Apply, max_age: Option<Duration>) -> Self {
        let checkpoint = Checkpoint::new(path, VERSION);
        let good = checkpoint.load(|good: &LastKnownGood| good.content.has_hash(&good.hash));
        let saved = good.as_ref().map(|good| (good.hash.clone(), good.confirmed_at));
        let warning = ThrottledWarning::default();
        Self { apply, max_age, good, refused: None, is_applied: false, checkpoint, saved, warning }
    }

    pub(crate) fn hash(&self) -> Option<&str> {
        self.good.as_ref().map(|good| good.hash.as_str())
    }

    pub(crate) fn content_with(&self, hash: &str) -> Option<&Content> {
        self.good.as_ref().filter(|good| good.hash == hash).map(|good| &good.content)
    }

    pub(crate) fn keeps_any(&self) -> bool {
        self.kept().is_some()
    }

    pub(crate) fn is_applied(&self) -> bool {
        self.is_applied
    }

    /// If the program refuses it, what it had stays.
    pub(crate) fn adopt(&mut self, hash: &str, content: &Content, now: Timestamp) -> Result<(), String> {
        (self.apply)(Some(&content.config))?;
        self.good = Some(LastKnownGood { hash: hash.into(), confirmed_at: now, content: content.clone() });
        self.refused = None;
        self.is_applied = true;
        Ok(())
    }

    pub(crate) fn return_to_defaults(&mut self) {
        self.refused = None;
        self.is_applied &= self.good.take().is_none();
    }

    pub(crate) fn confirm(&mut self, now: Timestamp) {
        self.good.iter_mut().chain(&mut self.refused).for_each(|good| good.confirmed_at = now);
    }

    /// For while the API server is away. Returns whether the configuration has just expired.
    pub(crate) fn age(&mut self, now: Timestamp) -> bool {
        let is_too_old = |good: &LastKnownGood| self.max_age.is_some_and(|limit| now.since(good.confirmed_at) >= limit);
        let has_expired = self.kept().is_some_and(is_too_old);
        if has_expired {
            self.return_to_defaults();
        }
        has_expired
    }

    /// Makes the program and the checkpoint agree with what is held. Returns how soon that is worth doing again.
    pub(crate) fn settle(&mut self) -> Option<Duration> {
        if let Some(good) = self.refused.take_if(|good| (self.apply)(Some(&good.content.config)).is_ok()) {
            self.good = Some(good);
            self.is_applied = true;
        }
        // A program may refuse what it once took, for a while or for good, and still needs a first call.
        if !self.give() && self.good.is_some() {
            self.refused = self.good.take();
            self.give();
        }
        // The date matters only under a limit, so without one a program at rest writes nothing.
        let refresh = self.max_age.map(|limit| limit / 10);
        let is_saved = match (self.kept(), &self.saved) {
            (Some(good), Some((hash, at))) => {
                good.hash == *hash && refresh.is_none_or(|refresh| good.confirmed_at.since(*at) < refresh)
            }
            (good, saved) => good.is_none() && saved.is_none(),
        };
        let is_saved = is_saved || self.save();
        let retry = (!self.is_applied || !is_saved || self.refused.is_some()).then_some(Duration::from_secs(10));
        retry.into_iter().chain(refresh.filter(|_| self.keeps_any())).min()
    }

    /// Returns whether the program has `good`.
    fn give(&mut self) -> bool {
        if !self.is_applied {
            match (self.apply)(self.good.as_ref().map(|good| &good.content.config)) {
                Ok(()) => self.is_applied = true,
                Err(error) => {
                    let message = format!("cannot apply {}: {error}", self.hash().unwrap_or("the defaults"));
                    self.warning.warn(message);
                }
            }
        }
        self.is_applied
    }

    /// What belongs in the checkpoint.
    fn kept(&self) -> Option<&LastKnownGood> {
        self.good.as_ref().or(self.refused.as_ref())
    }

    fn save(&mut self) -> bool {
        let has_worked = match self.good.as_ref().or(self.refused.as_ref()) {
            Some(good) => self.checkpoint.save(good),
            None => self.checkpoint.remove(),
        };
        if has_worked {
            self.saved = self.kept().map(|good| (good.hash.clone(), good.confirmed_at));
        }
        has_worked
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::mpsc::{Receiver, channel};

    use serde_json::json;

    use super::*;

    /// As the first release wrote it. Every later one must read this whole.
    const VERSION_1: &str =
        r#"{"version":1,"hash":"d1fe755190cb","confirmedAt":1000,"content":{"config":{"a":"x<y&z"}}}"#;

    /// With the calls of a program that refuses a config with the member `bad`.
    fn restored(text: &str, max_age: Option<u64>) -> (ActiveConfig, Receiver<Value>, PathBuf, tempfile::TempDir) {
        let directory = tempfile::tempdir().unwrap();
        let (tell, calls) = channel();
        let path = directory.path().join("checkpoint.json");
        fs::write(&path, text).unwrap();
        let apply: Apply = Box::new(move |config| match config.cloned().unwrap_or_default() {
            config if config.get("bad").is_some() => Err("no".into()),
            config => tell.send(config).map_err(|error| error.to_string()),
        });
        (ActiveConfig::restore(path.clone(), apply, max_age.map(Duration::from_secs)), calls, path, directory)
    }

    #[test]
    fn the_last_good_content_is_kept_for_ever_and_not_written_again() {
        let (mut active, calls, path, _directory) = restored(VERSION_1, None);
        assert!(!active.age(Timestamp::from_millis(i64::MAX)));
        active.confirm(Timestamp::from_millis(9000));
        assert_eq!([active.settle(), active.settle()], [None; 2]);
        assert_eq!(Vec::from_iter(calls.try_iter()), [json!({ "a": "x<y&z" })]);
        assert_eq!(fs::read_to_string(path).unwrap(), VERSION_1);
    }

    #[test]
    fn what_the_first_release_wrote_is_read_whole() {
        let released = include_str!("../../../fixtures/v1/state/agent.agentconfigs.config.plimsoll.dev.json");
        let (active, ..) = restored(released, None);
        let mut again = json!(active.good);
        again["version"] = json!(VERSION);
        assert_eq!(again, serde_json::from_str::<Value>(released).unwrap());
    }

    #[test]
    fn age_counts_from_the_last_confirmation_and_not_from_the_last_use() {
        let (mut active, calls, path, _directory) = restored(VERSION_1, Some(10));
        active.confirm(Timestamp::from_millis(5000));
        active.settle();
        assert_eq!(fs::read_to_string(&path).unwrap(), VERSION_1.replace("1000", "5000"));
        for (now, has_expired) in [(14_999, false), (15_000, true)] {
            assert_eq!(active.age(Timestamp::from_millis(now)), has_expired);
            active.settle();
        }
        assert_eq!(calls.try_iter().last(), Some(Value::Null));
        assert!(!path.exists());
    }

    #[test]
    fn refused_content_changes_nothing() {
        let (mut active, _calls, path, _directory) = restored(VERSION_1, None);
        active.settle();
        let bad = Content { config: json!({ "bad": 1 }), ..Content::default() };
        assert_eq!(active.adopt(&bad.hash(), &bad, Timestamp::from_millis(0)), Err("no".into()));
        active.settle();
        assert_eq!(active.hash(), Some("d1fe755190cb"));
        assert_eq!(fs::read_to_string(path).unwrap(), VERSION_1);
    }

    #[test]
    fn a_checkpoint_that_the_program_refuses_at_first_is_kept_and_offered_again() {
        let (mut active, calls, path, _directory) = restored(VERSION_1, None);
        let mut apply = active.apply;
        let mut attempts = 0..;
        active.apply = Box::new(move |it| if attempts.next() == Some(0) { Err("not yet".into()) } else { apply(it) });
        assert!(active.settle().is_some());
        assert_eq!((active.hash(), fs::read_to_string(path).unwrap()), (None, VERSION_1.into()));
        assert_eq!(active.settle(), None);
        assert_eq!(Vec::from_iter(calls.try_iter()), [Value::Null, json!({ "a": "x<y&z" })]);
    }

    #[test]
    fn a_damaged_checkpoint_is_set_aside_and_the_defaults_apply() {
        for text in ["", &VERSION_1[..50], &VERSION_1.replace("x<y", "x>y"), &VERSION_1.replace(":1,", ":2,")] {
            let (mut active, calls, path, _directory) = restored(text, None);
            active.settle();
            assert_eq!(Vec::from_iter(calls.try_iter()), [Value::Null]);
            assert_eq!(fs::read_to_string(path.with_added_extension("unusable")).unwrap(), text);
        }
    }
}
