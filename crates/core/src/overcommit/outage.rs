//! For how long the scheduler and the kubelets may go on seeing old Nodes after the API server was away.
//!
//! Nothing shows what they have seen. But their watches break when the controller's does, and client-go's pauses between
//! two tries are known. So this goes through those pauses, with the worst luck.

use std::time::Duration;

use crate::Timestamp;

/// The pauses double from here.
const FIRST_PAUSE: Duration = Duration::from_millis(800);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Each is up to this many times as long, at random.
const JITTER: u32 = 2;
/// After this long without a pause, the next is a first one again.
const FORGIVEN_AFTER: Duration = Duration::from_secs(120);

/// What the controller's own watch of Nodes has been through.
#[derive(Debug, Default)]
pub struct Outages {
    broken_since: Option<Timestamp>,
    has_expired: bool,
    next_pause: Duration,
    last: Option<BlindSpell>,
}

/// Other programs may know nothing of what happens to a Node in this time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlindSpell {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Outages {
    pub fn watch_broke(&mut self, at: Timestamp) {
        self.broken_since.get_or_insert(at);
    }

    /// As after a restart of the API server. A client learns that at its next try, and pauses once more before it lists.
    pub fn watch_expired(&mut self, at: Timestamp) {
        self.watch_broke(at);
        self.has_expired = true;
    }

    pub fn watch_is_back(&mut self, now: Timestamp) {
        let Some(since) = self.broken_since.take() else { return };
        if self.last.is_none_or(|last| since > last.until + FORGIVEN_AFTER) {
            self.next_pause = FIRST_PAUSE;
        }
        // Short pauses double soonest, and the last try may have failed just now.
        let mut pause = self.take_pause();
        let mut next_try = since + pause;
        while next_try <= now {
            pause = self.take_pause();
            next_try = next_try + pause;
        }
        if std::mem::take(&mut self.has_expired) {
            pause += self.take_pause();
        }
        let spell = BlindSpell { from: since, until: now + JITTER * pause };
        let joined = |earlier: BlindSpell| BlindSpell { from: earlier.from, until: earlier.until.max(spell.until) };
        self.last = Some(self.blind_spell(since).map_or(spell, joined));
    }

    /// The one that lasts at `now`.
    pub fn blind_spell(&self, now: Timestamp) -> Option<BlindSpell> {
        self.last.filter(|spell| now < spell.until)
    }

    fn take_pause(&mut self) -> Duration {
        let pause = self.next_pause;
        self.next_pause = (2 * pause).min(LONGEST_PAUSE);
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last that a broken watch hears.
    type Ending = fn(&mut Outages, Timestamp);
    const RESUMED: Ending = Outages::watch_broke;
    const EXPIRED: Ending = Outages::watch_expired;

    fn at(seconds: f64) -> Timestamp {
        Timestamp::from_millis((seconds * 1000.0).round() as i64)
    }

    fn after(breaks: &[(f64, f64, Ending)]) -> Outages {
        let mut outages = Outages::default();
        for &(from, until, ending) in breaks {
            outages.watch_broke(at(from));
            ending(&mut outages, at(until));
            outages.watch_is_back(at(until));
        }
        outages
    }

    #[test]
    fn the_longer_and_the_more_often_the_api_server_is_away_the_longer_others_may_be_blind() {
        for (case, breaks, from, until) in [
            ("a moment's break", &[(0.0, 0.1, RESUMED)][..], 0.0, 1.7),
            ("a compaction", &[(0.0, 0.1, EXPIRED)], 0.0, 4.9),
            ("a quick restart", &[(0.0, 3.0, EXPIRED)], 0.0, 22.2),
            ("an hour", &[(0.0, 3600.0, RESUMED)], 0.0, 3660.0),
            ("an hour and a restart", &[(0.0, 3600.0, EXPIRED)], 0.0, 3720.0),
            ("again while they are blind", &[(0.0, 3.0, EXPIRED), (10.0, 10.1, RESUMED)], 0.0, 35.7),
            ("again a little later", &[(0.0, 0.1, RESUMED), (100.0, 100.1, RESUMED)], 100.0, 103.3),
            ("again much later", &[(0.0, 0.1, RESUMED), (200.0, 200.1, RESUMED)], 200.0, 201.7),
        ] {
            let outages = after(breaks);
            assert_eq!(outages.blind_spell(at(from)), Some(BlindSpell { from: at(from), until: at(until) }), "{case}");
            assert_eq!(outages.blind_spell(at(until)), None, "{case}");
        }
    }

    #[test]
    fn a_first_list_is_no_outage() {
        let mut outages = Outages::default();
        outages.watch_is_back(at(0.0));
        assert_eq!(outages.blind_spell(at(0.0)), None);
    }

    #[test]
    fn whatever_its_luck_a_client_is_back_before_the_spell_ends() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let away = 100.0 * random.f64().powi(2);
            let mut pauses = (0..).map(|tries| (0.8 * 2_f64.powi(tries)).min(30.0) * (1.0 + random.f64()));
            let mut tried_at = 0.0;
            while tried_at <= away {
                tried_at += pauses.next().unwrap();
            }
            let listed_at = tried_at + pauses.next().unwrap();
            for (ending, back_at) in [(RESUMED, tried_at), (EXPIRED, listed_at)] {
                assert!(after(&[(0.0, away, ending)]).blind_spell(at(back_at)).is_some(), "seed {seed}");
            }
        }
    }
}
