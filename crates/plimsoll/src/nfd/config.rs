//! NFD's configuration file.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail};
use plimsoll_input::yaml;
use serde::Deserialize;

#[derive(Default, Deserialize)]
struct Config {
    /// Resource names by node name, or under `*` for every node. Go reads a key in any case.
    #[serde(rename = "excludeList", alias = "ExcludeList", alias = "excludelist")]
    exclude_list: Option<BTreeMap<String, Option<Vec<String>>>>,
}

/// As in NFD, a file that is not there excludes nothing.
pub(super) fn excluded_resources(path: &Path, node: &str) -> Result<BTreeSet<String>> {
    let text = match plimsoll_input::read_text(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
        text => text.with_context(|| format!("cannot read {path:?}; check -config"))?,
    };
    parse(&text, node).with_context(|| format!("cannot use {path:?}"))
}

fn parse(text: &str, node: &str) -> Result<BTreeSet<String>> {
    let config = match yaml::settings::<Config>(text) {
        Ok(documents) => documents.into_iter().next().unwrap_or_default(),
        Err(limit @ yaml::Error::Limit(_)) => bail!(limit),
        Err(error) => match text.lines().position(|line| line.trim_start().starts_with("*:")) {
            Some(index) => {
                bail!("line {}: a bare * is not valid YAML; put it in quotes, as in \"*\": [memory]", index + 1)
            }
            None => bail!("{error}; it should look like excludeList: {{\"*\": [memory], node-1: [cpu]}}"),
        },
    };
    let lists = config.exclude_list.unwrap_or_default().into_iter().filter(|(name, _)| name == "*" || name == node);
    Ok(lists.filter_map(|(_, resources)| resources).flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lists_for_this_node_and_for_all_are_joined() {
        for (text, want) in [
            ("", ""),
            ("# excludeList:\n#   *: [cpu]\n", ""),
            ("excludeList:\n", ""),
            (
                "other: 1\r\nexcludeList:\r\n  '*': [memory]\r\n  node-1:\r\n  - cpu\r\n  node-2: [gpu]\r\n  node-3:\r\n",
                "cpu memory",
            ),
            (r#"{"excludeList": {"node-*": ["cpu"]}}"#, ""),
        ] {
            assert_eq!(Vec::from_iter(parse(text, "node-1").unwrap()).join(" "), want, "{text}");
        }
    }

    #[test]
    fn a_bare_star_is_told_to_take_quotes() {
        let error = parse("excludeList:\n  *: [memory]\n", "node-1").unwrap_err().to_string();
        assert!(error.starts_with("line 2:") && error.contains("quotes"), "{error}");
        assert!(parse("excludeList: [memory]", "node-1").unwrap_err().to_string().contains("should look like"));
    }
}
