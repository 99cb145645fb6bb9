//! Kubernetes objects from files, as people and kubectl save them.
//!
//! A dump can be gigabytes long, so it is read as a stream, and only what decisions need is kept of each object.

mod objects;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub(super) use objects::{CONFIG_KIND, Objects};
use plimsoll_input::{MAX_TEXT_BYTES, PartLimit, yaml};
use serde::de::IgnoredAny;

thread_local! {
    /// The YAML library takes no state for the documents of a stream, so the visitor finds the limit here.
    static OBJECT_LIMIT: PartLimit = PartLimit::new("object", 16, 2_000_000);
}

/// The objects of each file. `-` is the standard input, and a directory stands for its YAML and JSON files.
pub(super) fn read(path: &Path) -> Result<Vec<Objects>> {
    let files = if path.is_dir() {
        files_in(path).with_context(|| format!("cannot read {path:?}"))?
    } else {
        vec![path.into()]
    };
    let read_file = |path: PathBuf| {
        let objects = match path == Path::new("-") {
            true => parse(&mut std::io::stdin().lock()),
            false => File::open(&path).map_err(Into::into).and_then(|mut file| parse(&mut file)),
        };
        objects.with_context(|| format!("cannot read {path:?}"))
    };
    files.into_iter().map(read_file).collect()
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in directory.read_dir()? {
        let path = entry?.path();
        let extension = path.extension().and_then(|extension| extension.to_str());
        if path.is_file() && matches!(extension, Some("yaml" | "yml" | "json")) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn parse(bytes: &mut dyn Read) -> Result<Objects> {
    let mut text = plimsoll_input::decode(bytes);
    let mut head = Vec::new();
    text.by_ref().take(MAX_TEXT_BYTES).read_to_end(&mut head)?;
    let is_whole = (head.len() as u64) < MAX_TEXT_BYTES;
    if is_whole {
        // Files that were joined have a byte order mark each.
        head = String::from_utf8(head)?.replace("\n\u{feff}", "\n").into_bytes();
    }
    let is_json = is_json(&head, is_whole);
    if is_whole && !is_json {
        return Ok(yaml::manifests::<Objects>(str::from_utf8(&head)?)?.into_iter().collect());
    }
    let mut stream = BufReader::new(OBJECT_LIMIT.with(|limit| limit.watch(head.as_slice().chain(text))));
    if is_json {
        Ok(serde_json::Deserializer::from_reader(stream).into_iter::<Objects>().collect::<Result<_, _>>()?)
    } else {
        Ok(yaml::stream::<Objects>(&mut stream).collect::<Result<_, _>>()?)
    }
}

/// Whether `head` is JSON as far as it goes. YAML can start with a brace too.
fn is_json(head: &[u8], is_whole: bool) -> bool {
    let mut documents = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
    documents.find_map(Result::err).is_none_or(|error| error.is_eof() && !is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config_names(text: &str) -> Result<Vec<String>> {
        let objects = parse(&mut text.replace("NOC", CONFIG_KIND).as_bytes())?;
        Ok(objects.configs.iter().map(|config| config["metadata"]["name"].as_str().unwrap().into()).collect())
    }

    #[test]
    fn reads_objects_however_they_are_packed() {
        for text in [
            "# two\r\n---\r\nkind: NOC\r\nA\r\n---\r\n\r\n---\r\n\u{feff}kind: NOC\r\nB\r\n...\r\n",
            "kind: List\nitems:\n- {A, kind: NOC}\n- {kind: List, items: [{kind: NOC, B}]}\n- {kind: List, items: null}",
            "items: [{kind: NOC, A}, {kind: Other, spec: 1, items: 2}, {kind: NOC, B}]\nkind: List",
            "items: [x, 1]\nkind: Other\n---\n{kind: SkipList, items: [x]}\n---\n{kind: NOCList, items: [{A}, {B}]}",
            "items: [{A}, {B}]\nkind: NOCList",
            "{\"kind\": \"NOC\", A}\n{\n\t\"kind\": \"NOC\", B\n}",
            "{\"kind\": \"NOC\", A}\n---\n{kind: NOCList, items: [{B}]}",
            "[{\"kind\": \"NOC\", A}, {\"kind\": \"NOC\", B}]",
        ] {
            let text = text.replace('A', r#""metadata": {"name": "a"}"#).replace('B', r#""metadata": {"name": "b"}"#);
            assert_eq!(config_names(&text).unwrap(), ["a", "b"], "{text}");
        }
    }

    #[test]
    fn a_file_too_long_to_hold_reads_the_same() {
        let filler = format!(r#"{{"kind": "Other", "data": "{}"}}"#, "x".repeat(1 << 20));
        let config = r#"{"kind": "NOC", "metadata": {"name": "a"}}"#;
        let json = format!(r#"{{"items": [{}{config}], "kind": "List"}}"#, format!("{filler},").repeat(17));
        let yaml = format!("items:\n{}- {config}\nkind: List\n---\n{config}", format!("- {filler}\n").repeat(17));
        assert_eq!(config_names(&json).unwrap(), ["a"]);
        assert_eq!(config_names(&yaml).unwrap(), ["a", "a"]);
    }

    #[test]
    fn a_kind_of_another_group_is_passed_over() {
        let text = "apiVersion: longhorn.io/v1\nkind: Node\nmetadata: {}\nstatus: {allocatable: 1, conditions: {a: b}}";
        assert!(!parse(&mut text.as_bytes()).unwrap().dump.has_nodes());
    }

    #[test]
    fn what_is_no_manifest_is_refused_with_its_cause() {
        for (text, want) in [
            ("spec: {}", "no kind"),
            ("hello", "no kind"),
            ("kind: List\nitems: [{spec: {}}]", "no kind"),
            ("kind: A\nkind: B", "`kind` is not allowed here at line 2"),
            ("a: [\n", "line"),
        ] {
            let error = config_names(text).unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
