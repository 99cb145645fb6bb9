//! kubectl's label selectors: reading, matching, and whether two can meet.

use std::collections::BTreeSet;
use std::fmt;
use std::iter::Peekable;
use std::str::FromStr;

use super::Labels;
use crate::{is_key, is_label_value};

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];

/// A label selector, as `kubectl -l` takes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Present,
    Absent,
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Above(i64),
    Below(i64),
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::Present => value.is_some(),
            Self::Absent => value.is_none(),
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl Selector {
    /// Adds one of a LabelSelector's `matchExpressions`.
    pub fn require(&mut self, key: &str, operator: &str, values: &[String]) -> Result<(), String> {
        if !is_key(key) {
            return Err(misplaced(Some(key), "a label key"));
        }
        if let Some(value) = values.iter().find(|value| !is_label_value(value)) {
            return Err(misplaced(Some(value), "a label value"));
        }
        let test = match (operator, values) {
            ("In" | "NotIn", []) => return Err(format!("{operator} needs at least one value for {key}")),
            ("In", _) => Test::In(values.iter().cloned().collect()),
            ("NotIn", _) => Test::NotIn(values.iter().cloned().collect()),
            ("Exists", []) => Test::Present,
            ("DoesNotExist", []) => Test::Absent,
            ("Exists" | "DoesNotExist", _) => return Err(format!("{operator} takes no values for {key}")),
            _ => return Err(misplaced(Some(operator), "one of In, NotIn, Exists and DoesNotExist")),
        };
        self.0.push((key.into(), test));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_str())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, test)| test.passes(labels.get(key).map(String::as_str)))
    }

    /// Whether any set of labels, on a node today or not, matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.keys().chain(other.keys()).collect::<BTreeSet<_>>().into_iter().all(|key| {
            let tests = self.0.iter().chain(&other.0).filter(|(tested, _)| tested == key);
            can_all_pass(&tests.map(|(_, test)| test).collect::<Vec<_>>())
        })
    }
}

/// Tries no value, each listed value, and more spellings of the lowest allowed numbers than the tests can rule out.
fn can_all_pass(tests: &[&Test]) -> bool {
    let passes = |value: Option<&str>| tests.iter().all(|test| test.passes(value));
    let mut lowest = 0;
    let mut ruled_out = 0;
    for test in tests {
        match test {
            Test::In(values) => return values.iter().any(|value| passes(Some(value))),
            Test::NotIn(values) => ruled_out += values.len(),
            Test::Above(bound) => lowest = bound.saturating_add(1).max(lowest),
            Test::Present | Test::Absent | Test::Below(_) => {}
        }
    }
    // `7`, `07` and `007` are three labels and one number.
    let spellings = |number: i64| (number.to_string().len()..=63).map(move |width| format!("{number:0width$}"));
    passes(None) || (lowest..=i64::MAX).flat_map(spellings).take(ruled_out + 1).any(|value| passes(Some(&value)))
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &BTreeSet<String>| Vec::from_iter(values.iter().map(String::as_str)).join(",");
        let requirements = self.0.iter().map(|(key, test)| match test {
            Test::Present => key.clone(),
            Test::Absent => format!("!{key}"),
            Test::In(values) if values.len() == 1 => format!("{key}={}", list(values)),
            Test::In(values) => format!("{key} in ({})", list(values)),
            Test::NotIn(values) => format!("{key} notin ({})", list(values)),
            Test::Above(bound) => format!("{key}>{bound}"),
            Test::Below(bound) => format!("{key}<{bound}"),
        });
        f.write_str(&Vec::from_iter(requirements).join(","))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let tokens = &mut tokens(text).peekable();
        let mut tests = Vec::new();
        while tokens.peek().is_some() {
            if !tests.is_empty() {
                expect(tokens, ",")?;
            }
            tests.push(requirement(tokens)?);
        }
        Ok(Self(tests))
    }
}

fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(SPACES);
        let length = match text.find(|c| SPACES.contains(&c) || SYMBOLS.contains(&c)) {
            Some(0) if text.starts_with("==") || text.starts_with("!=") => 2,
            Some(length) => length.max(1),
            None => text.len(),
        };
        let token;
        (token, text) = text.split_at(length);
        (!token.is_empty()).then_some(token)
    })
}

fn requirement<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<(String, Test), String> {
    let is_negated = tokens.next_if_eq(&"!").is_some();
    let key = tokens.next();
    let key = key.filter(|key| is_key(key)).ok_or_else(|| misplaced(key, "a label key"))?;
    if is_negated {
        return Ok((key.to_owned(), Test::Absent));
    }
    let test = match tokens.next_if(|&token| token != ",") {
        None => Test::Present,
        Some("=" | "==") => Test::In([value(tokens)?].into()),
        Some("!=") => Test::NotIn([value(tokens)?].into()),
        Some("in") => Test::In(values(tokens)?),
        Some("notin") => Test::NotIn(values(tokens)?),
        Some(">") => Test::Above(bound(tokens)?),
        Some("<") => Test::Below(bound(tokens)?),
        other => return Err(misplaced(other, "one of =, ==, !=, in, notin, > and <")),
    };
    Ok((key.to_owned(), test))
}

/// It may be empty.
fn value<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<String, String> {
    let value = tokens.next_if(|token| !token.starts_with(SYMBOLS)).unwrap_or_default();
    if is_label_value(value) { Ok(value.to_owned()) } else { Err(misplaced(Some(value), "a label value")) }
}

fn values<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<BTreeSet<String>, String> {
    expect(tokens, "(")?;
    let mut values = vec![value(tokens)?];
    while tokens.next_if_eq(&",").is_some() {
        values.push(value(tokens)?);
    }
    // The API server reads commas in pairs, and wants a value after a pair.
    match values[1..].iter().rev().take_while(|value| value.is_empty()).count() {
        commas if commas > 0 && commas % 2 == 0 => Err(misplaced(tokens.next(), "a label value")),
        _ => expect(tokens, ")").map(|()| values.into_iter().collect()),
    }
}

fn bound<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<i64, String> {
    let text = value(tokens)?;
    text.parse().map_err(|_| misplaced(Some(&text), "a whole number"))
}

fn expect<'a>(tokens: &mut impl Iterator<Item = &'a str>, symbol: &str) -> Result<(), String> {
    let found = tokens.next();
    if found == Some(symbol) { Ok(()) } else { Err(misplaced(found, &format!("{symbol:?}"))) }
}

fn misplaced(found: Option<&str>, wanted: &str) -> String {
    match found {
        Some(token) => format!("found {:?} where {wanted} belongs", &token[..token.floor_char_boundary(80)]),
        None => format!("it ends where {wanted} belongs"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn overlap(first: &str, second: &str) -> bool {
        first.parse::<Selector>().unwrap().overlaps(&second.parse().unwrap())
    }

    #[test]
    fn a_label_selectors_expression_means_what_kubectls_text_does() {
        for (key, operator, values, want) in [
            ("a", "In", &["x"][..], Ok("a=x")),
            ("a", "In", &["y", "x"], Ok("a in (x,y)")),
            ("a", "NotIn", &["x"], Ok("a notin (x)")),
            ("a.b/c", "Exists", &[], Ok("a.b/c")),
            ("a", "DoesNotExist", &[], Ok("!a")),
            ("a", "NotIn", &[], Err("needs at least one value")),
            ("a", "Exists", &["x"], Err("takes no values")),
            ("a", "in", &["x"], Err("one of In, NotIn")),
            ("a,b", "Exists", &[], Err("a label key")),
            ("a", "In", &["x,y"], Err("a label value")),
        ] {
            let mut selector = Selector::default();
            let outcome = selector.require(key, operator, &Vec::from_iter(values.iter().map(|&it| it.into())));
            match want {
                Ok(text) => assert_eq!((selector.to_string().as_str(), text.parse()), (text, Ok(selector))),
                Err(cause) => assert!(outcome.unwrap_err().contains(cause), "{cause}"),
            }
        }
    }

    #[test]
    fn two_selectors_overlap_exactly_when_some_labels_match_both() {
        for (first, second, want) in [
            ("a=1", "a=1", true),
            ("a=1", "b=1", true),
            ("a=1", "a=2", false),
            ("a=1,b=1", "a=1,b=2", false),
            ("k", "!k", false),
            ("k=a", "!k", false),
            ("k!=a", "!k", true),
            ("k in (a,b)", "k notin (a)", true),
            ("k in (a,b)", "k notin (b, a)", false),
            ("k>4", "k<6", true),
            ("k>4", "k<5", false),
            ("k>4,k<6", "k!=5", true),
            ("k>4", "k=four", false),
            ("k<0", "k", false),
            ("k>9223372036854775807", "k", false),
            ("a=1,a=2", "b", false),
        ] {
            assert_eq!([overlap(first, second), overlap(second, first)], [want; 2], "{first} and {second}");
        }
    }

    #[test]
    fn an_error_names_the_place() {
        for (text, want) in [
            ("pool=a b", r#"found "b" where "," belongs"#),
            ("pool in a", r#"found "a" where "(" belongs"#),
            ("pool in (a", r#"it ends where ")" belongs"#),
            ("pool=a,", "it ends where a label key belongs"),
            ("pool: a", r#"found "pool:" where a label key belongs"#),
            ("cores>many", r#"found "many" where a whole number belongs"#),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap_err(), want);
        }
    }

    const REQUIREMENT: &str = "!?[ab]|[ab](=|!=)[x12]?|[ab][<>][0-3]|[ab] (not)?in \\([x12]?,[x12]\\)";

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn overlap_agrees_with_trying_every_node(parts in [REQUIREMENT; 4]) {
            let [first, second] = [&parts[..2], &parts[2..]].map(|parts| parts.join(",").parse::<Selector>().unwrap());
            let values = [None].into_iter().chain(["", "x", "y", "0", "1", "01", "2", "02", "3", "4"].map(Some));
            let nodes = values.clone().flat_map(|a| values.clone().map(move |b| [("a", a), ("b", b)]));
            let mut nodes = nodes.map(|labels| {
                labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))).collect()
            });
            prop_assert_eq!(first.overlaps(&second), nodes.any(|node| first.matches(&node) && second.matches(&node)));
        }

        #[test]
        fn any_text_is_read_or_refused(text in "[a1é=!(),<> \\x00in]{0,12}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert!(selector.keys().all(|key| text.contains(key)));
            }
        }
    }
}
