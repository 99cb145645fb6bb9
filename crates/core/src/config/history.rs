//! The revisions of one target.

use std::collections::BTreeSet;

/// One content that a target has or had.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub hash: String,
    /// Counts up. Content that returns gets a new number.
    pub number: i64,
    /// It was let out to every node.
    pub stable: bool,
}

/// Newest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(Vec<Revision>);

impl FromIterator<Revision> for History {
    fn from_iter<I: IntoIterator<Item = Revision>>(revisions: I) -> Self {
        let mut revisions = Vec::from_iter(revisions);
        revisions.sort_by(|a, b| (b.number, &b.hash).cmp(&(a.number, &a.hash)));
        Self(revisions)
    }
}

impl History {
    pub fn revisions(&self) -> &[Revision] {
        &self.0
    }

    /// What a node outside the canary gets.
    pub fn last_stable(&self) -> Option<&Revision> {
        self.0.iter().find(|revision| revision.stable)
    }

    /// The revision to store for the current content, unless it is stored already.
    pub fn record(&self, hash: &str, is_stable: bool) -> Option<Revision> {
        let newest = self.0.first();
        let number = newest.map_or(1, |newest| newest.number.saturating_add((newest.hash != hash).into()));
        // Older content that returns goes through the canary again. Only the last stable one is on the nodes already.
        let stable = is_stable || self.last_stable().is_some_and(|last| last.hash == hash);
        Some(Revision { hash: hash.to_owned(), number, stable }).filter(|revision| Some(revision) != newest)
    }

    /// All but the current, the one that a rollback leads to, those `in_use` by a node, and `limit` more.
    pub fn surplus(&self, current: &str, in_use: &BTreeSet<&str>, limit: usize) -> Vec<&Revision> {
        let is_needed = |revision: &Revision| {
            revision.hash == current
                || in_use.contains(revision.hash.as_str())
                || Some(revision) == self.before(current)
        };
        self.0.iter().filter(|revision| !is_needed(revision)).skip(limit).collect()
    }

    /// Where a rollback leads: out of an unfinished roll-out, or else one step back.
    pub fn before(&self, current: &str) -> Option<&Revision> {
        self.0.iter().find(|revision| revision.stable && revision.hash != current)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each revision, oldest first, in upper case if it is stable.
    fn history(letters: &str) -> History {
        let revision = |(number, letter): (i64, char)| Revision {
            hash: letter.to_lowercase().to_string(),
            number,
            stable: letter.is_uppercase(),
        };
        (1..).zip(letters.chars()).map(revision).collect()
    }

    #[test]
    fn content_is_recorded_once_and_becomes_stable_when_it_is_released() {
        for (stored, hash, is_stable, want) in [
            ("", "a", false, Some((1, false))),
            ("A", "a", false, None),
            ("Ab", "b", false, None),
            ("Ab", "b", true, Some((2, true))),
            ("Ab", "a", false, Some((3, true))),
            ("AB", "a", false, Some((3, false))),
        ] {
            let got = history(stored).record(hash, is_stable).map(|revision| (revision.number, revision.stable));
            assert_eq!(got, want, "{stored} then {hash}");
        }
    }

    #[test]
    fn the_limit_never_removes_what_a_node_may_need() {
        let history = history("ABCdef");
        let surplus = |limit| -> String {
            history.surplus("f", &["a"].into(), limit).into_iter().map(|revision| revision.hash.clone()).collect()
        };
        assert_eq!([0, 1, 3].map(surplus), ["edb", "db", ""]);
        assert_eq!(self::history("AbC").surplus("c", &[].into(), 0).len(), 1);
    }

    #[test]
    fn a_rollback_skips_canaries_that_were_never_released() {
        for (stored, current, want) in
            [("Abc", "c", Some("a")), ("ABC", "c", Some("b")), ("ab", "b", None), ("A", "a", None)]
        {
            assert_eq!(history(stored).before(current).map(|revision| revision.hash.as_str()), want, "{stored}");
        }
    }
}
