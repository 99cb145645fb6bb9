//! When an authority is added, used and dropped.
//!
//! A new one is trusted for a while before anything is signed with it, and the old one for as long again after that.
//! All of it follows from the dates in the certificates, so the replicas need not agree on anything else.

use std::collections::BTreeSet;
use std::time::Duration;

use plimsoll_core::Timestamp;

use super::authority::Authority;

const LONGEST_HANDOVER: Duration = Duration::from_secs(300);

/// The authorities to trust, oldest first.
#[derive(Default)]
pub(super) struct Keyring(BTreeSet<Authority>);

impl Authority {
    fn lifetime(&self) -> Duration {
        self.expires.since(self.created)
    }

    fn handover(&self) -> Duration {
        LONGEST_HANDOVER.min(self.lifetime() / 10)
    }

    fn signs_from(&self) -> Timestamp {
        self.created + self.handover()
    }

    fn stands_alone_from(&self) -> Timestamp {
        self.created + self.handover() * 2
    }

    fn due_for_renewal(&self) -> Timestamp {
        self.created + self.lifetime() * 2 / 3
    }
}

impl Keyring {
    /// Takes in the stored authorities. One that is no longer stored is phased out like any other.
    pub(super) fn update(&mut self, stored: &[Authority], now: Timestamp) {
        self.0.extend(stored.iter().cloned());
        self.0.retain(|authority| now < authority.expires);
        if let Some(settled) = self.0.iter().rfind(|authority| authority.stands_alone_from() <= now).cloned() {
            self.0.retain(|authority| *authority >= settled);
        }
    }

    pub(super) fn trusted(&self) -> impl Iterator<Item = &Authority> {
        self.0.iter()
    }

    pub(super) fn signer(&self, now: Timestamp) -> Option<&Authority> {
        self.0.iter().rfind(|authority| authority.signs_from() <= now).or(self.0.first())
    }

    /// Deleting the Secret is how an operator asks for a new authority.
    pub(super) fn needs_another(&self, stored: &[Authority], now: Timestamp) -> bool {
        stored.is_empty() || self.0.last().is_none_or(|newest| newest.due_for_renewal() <= now)
    }

    pub(super) fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let moments =
            self.0.iter().flat_map(|a| [a.signs_from(), a.stands_alone_from(), a.due_for_renewal(), a.expires]);
        moments.filter(|&moment| moment > now).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400_000;
    const MINUTE: i64 = 60_000;

    fn made_on(day: i64) -> Authority {
        Authority::generate(Timestamp::from_millis(day * DAY), Duration::from_secs(300 * 86_400)).unwrap()
    }

    /// The days on which the trusted authorities and the signer were made, and whether another is needed.
    fn state(keyring: &mut Keyring, stored: &[Authority], now: i64) -> (Vec<i64>, Option<i64>, bool) {
        let now = Timestamp::from_millis(now);
        let day = |authority: &Authority| authority.created.millis() / DAY;
        keyring.update(stored, now);
        (keyring.trusted().map(day).collect(), keyring.signer(now).map(day), keyring.needs_another(stored, now))
    }

    #[test]
    fn a_new_authority_is_trusted_before_it_signs_and_the_old_one_after() {
        let mut keyring = Keyring::default();
        let both = [made_on(1), made_on(201)];
        for (stored, now, want) in [
            (&both[..0], DAY, (vec![], None, true)),
            (&both[..1], DAY, (vec![1], Some(1), false)),
            (&both[..1], 201 * DAY, (vec![1], Some(1), true)),
            (&both[..], 201 * DAY + 4 * MINUTE, (vec![1, 201], Some(1), false)),
            (&both[..], 201 * DAY + 5 * MINUTE, (vec![1, 201], Some(201), false)),
            (&both[..], 201 * DAY + 10 * MINUTE, (vec![201], Some(201), false)),
            (&both[..], 501 * DAY, (vec![], None, true)),
        ] {
            assert_eq!(state(&mut keyring, stored, now), want, "at {now}");
        }
    }

    #[test]
    fn a_deleted_secret_brings_a_new_authority_while_the_old_one_still_signs() {
        let mut keyring = Keyring::default();
        state(&mut keyring, &[made_on(1)], DAY);
        assert_eq!(state(&mut keyring, &[], 2 * DAY), (vec![1], Some(1), true));
    }

    #[test]
    fn a_key_that_is_not_the_certificates_is_refused() {
        let one = made_on(1);
        let other = made_on(1);
        assert!(Authority::read(&one.certificate, &one.key).is_some());
        assert!(Authority::read(&one.certificate, &other.key).is_none());
        assert!(Authority::read("rubbish", &one.key).is_none());
    }
}
