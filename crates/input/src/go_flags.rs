//! Command lines as Go's `flag` package reads them.

use std::collections::BTreeMap;
use std::time::Duration;

/// What kind of value a flag takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlagType {
    Switch,
    Text,
    Integer,
    Duration,
}

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Switch(bool),
    Text(String),
    Integer(i64),
    /// Zero for a negative one.
    Duration(Duration),
}

/// The flags that were given. Of one that is repeated, the last counts.
#[derive(Debug, Default, PartialEq)]
pub struct Flags(BTreeMap<String, Value>);

/// Why a command line does not lead to a run.
#[derive(Debug, PartialEq)]
pub enum Stop {
    Help,
    Misuse(String),
}

impl Flags {
    pub fn parse(arguments: &[String], kind_of: impl Fn(&str) -> Option<FlagType>) -> Result<Self, Stop> {
        let mut flags = Self::default();
        let mut arguments = arguments.iter().map(String::as_str).peekable();
        while let Some(argument) = arguments.next_if(|argument| argument.len() > 1 && argument.starts_with('-')) {
            let flag = argument.strip_prefix("--").unwrap_or(&argument[1..]);
            if flag.is_empty() {
                break;
            }
            let (name, attached) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
            let kind = kind_of(name).ok_or_else(|| match name {
                "h" | "help" => Stop::Help,
                _ => Stop::Misuse(format!("flag provided but not defined: -{name}")),
            })?;
            let text = attached.or_else(|| if kind == FlagType::Switch { Some("true") } else { arguments.next() });
            let text = text.ok_or_else(|| Stop::Misuse(format!("flag needs an argument: -{name}")))?;
            let value = kind
                .read(text)
                .map_err(|hint| Stop::Misuse(format!("invalid value {text:?} for flag -{name}: write {hint}")))?;
            flags.0.insert(name.to_owned(), value);
        }
        arguments.next().map_or(Ok(flags), |extra| Err(Stop::Misuse(format!("unknown command line argument: {extra}"))))
    }

    pub fn switch(&self, name: &str) -> Option<bool> {
        if let Value::Switch(on) = self.0.get(name)? { Some(*on) } else { None }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Value::Text(text) = self.0.get(name)? { Some(text) } else { None }
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        if let Value::Integer(number) = self.0.get(name)? { Some(*number) } else { None }
    }

    pub fn duration(&self, name: &str) -> Option<Duration> {
        if let Value::Duration(span) = self.0.get(name)? { Some(*span) } else { None }
    }
}

impl FlagType {
    fn read(self, text: &str) -> Result<Value, &'static str> {
        match self {
            Self::Text => Ok(Value::Text(text.to_owned())),
            Self::Switch if ["1", "t", "T", "true", "TRUE", "True"].contains(&text) => Ok(Value::Switch(true)),
            Self::Switch if ["0", "f", "F", "false", "FALSE", "False"].contains(&text) => Ok(Value::Switch(false)),
            Self::Switch => Err("true or false"),
            Self::Integer => integer(text).map(Value::Integer).ok_or("a whole number"),
            Self::Duration => plimsoll_core::go_duration(text)
                .map(Value::Duration)
                .ok_or("a duration with units, such as 500ms or 1m30s"),
        }
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text))
}

/// As in Go source: a prefix gives the base, and a bare leading zero means octal.
fn integer(text: &str) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    let digits = digits.to_ascii_lowercase().replace('_', "");
    let prefixed = [("0x", 16), ("0b", 2), ("0o", 8)]
        .into_iter()
        .find_map(|(prefix, base)| Some((digits.strip_prefix(prefix)?, base)));
    let (digits, base) = prefixed.unwrap_or((&digits, if digits.starts_with('0') { 8 } else { 10 }));
    let magnitude = i64::from_str_radix(digits, base).ok().filter(|_| !digits.starts_with(['+', '-']))?;
    Some(if negative { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags, Stop> {
        let kinds = [("on", FlagType::Switch), ("text", FlagType::Text), ("n", FlagType::Integer)];
        let arguments: Vec<_> = line.split_whitespace().map(String::from).collect();
        Flags::parse(&arguments, |name| kinds.iter().find(|(known, _)| *known == name).map(|&(_, kind)| kind))
    }

    #[test]
    fn one_dash_or_two_and_a_value_attached_or_not_are_the_same() {
        for line in ["-on -text=a=b -n=-1", "--on=T --text a=b --n -1 --", "-on=0 -on -text -n -text a=b -n -0x1"] {
            let flags = parse(line).unwrap();
            assert_eq!(
                (flags.switch("on"), flags.text("text"), flags.integer("n")),
                (Some(true), Some("a=b"), Some(-1)),
                "{line}"
            );
        }
        assert_eq!(parse("-text=").unwrap().text("text"), Some(""));
    }

    #[test]
    fn misuse_is_named() {
        for (line, want) in [
            ("-off", "flag provided but not defined: -off"),
            ("---on", "flag provided but not defined: --on"),
            ("-on false", "unknown command line argument: false"),
            ("-- -on", "unknown command line argument: -on"),
            ("-", "unknown command line argument: -"),
            ("-text", "flag needs an argument: -text"),
            ("-on=yes", "invalid value \"yes\" for flag -on: write true or false"),
            ("-n=--1", "invalid value \"--1\" for flag -n: write a whole number"),
        ] {
            assert_eq!(parse(line), Err(Stop::Misuse(want.into())));
        }
        assert_eq!([parse("-h"), parse("-on --help")], [Err(Stop::Help), Err(Stop::Help)]);
    }

    #[test]
    fn integers_read_as_in_go() {
        for (text, want) in
            [("8080", Some(8080)), ("0", Some(0)), ("010", Some(8)), ("8_080", Some(8080)), ("08", None), ("", None)]
        {
            assert_eq!(integer(text), want, "{text}");
        }
    }
}
