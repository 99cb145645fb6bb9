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
/// Only a break that begins this soon after the first has ended prolongs a spell. Or a watch that keeps breaking for the
/// controller alone would hold every node still for ever.
const PROLONGED_FOR: Duration = Duration::from_secs(120);

/// What the controller's own watch of Nodes has been through.
#[derive(Debug, Default)]
pub struct Outages {
    broken_since: Option<Timestamp>,
    has_expired: bool,
    next_pause: Duration,
    may_be_prolonged_until: Timestamp,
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
        let has_expired = std::mem::take(&mut self.has_expired);
        let earlier = self.blind_spell(since).filter(|_| since < self.may_be_prolonged_until);
        if earlier.is_none() {
            if self.blind_spell(now).is_some() {
                return;
            }
            self.next_pause = FIRST_PAUSE;
            self.may_be_prolonged_until = now + PROLONGED_FOR;
        }
        // Short pauses double soonest, and the last try may have failed just now.
        let mut pause = self.take_pause();
        let mut next_try = since + pause;
        while next_try <= now {
            pause = self.take_pause();
            next_try = next_try + pause;
        }
        if has_expired {
            pause += self.take_pause();
        }
        let spell = BlindSpell { from: since, until: now + JITTER * pause };
        let joined = |earlier: BlindSpell| BlindSpell { from: earlier.from, until: earlier.until.max(spell.until) };
        self.last = Some(earlier.map_or(spell, joined));
    }

    /// The one that lasts at `now`.
    pub fn blind_spell(&self, now: Timestamp) -> Option<BlindSpell> {
        self.last.filter(|spell| (spell.from..spell.until).contains(&now))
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
            ("again later", &[(0.0, 0.1, RESUMED), (50.0, 50.1, RESUMED)], 50.0, 51.7),
        ] {
            let outages = after(breaks);
            assert_eq!(outages.blind_spell(at(from)), Some(BlindSpell { from: at(from), until: at(until) }), "{case}");
            // The first is for a clock that has been set back.
            assert_eq!([from - 1.0, until].map(|now| outages.blind_spell(at(now))), [None; 2], "{case}");
        }
    }

    #[test]
    fn a_watch_that_keeps_breaking_makes_no_endless_spell() {
        for gap in [1.0, 4.0, 50.0, 100.0] {
            let mut outages = Outages::default();
            for broke_at in (0..1000).map(|count| gap * f64::from(count)) {
                outages.watch_expired(at(broke_at));
                outages.watch_is_back(at(broke_at + 0.1));
                let spell = outages.last.unwrap();
                assert!(spell.until.since(spell.from) <= Duration::from_secs(241), "every {gap} s: {spell:?}");
            }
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
