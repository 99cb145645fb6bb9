//! The reference of commands, CRDs and metrics, from the binary and its source.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use plimsoll_lab::{Plimsoll, items};
use serde_json::Value;

pub(crate) fn render(root: &Path, plimsoll: &Path, crds: &str) -> Result<String> {
    let mut page = String::from(
        "# Reference\n\nMade by `cargo xtask codegen`: \
         [commands](#commands), [CRDs](#crds) and [metrics](#metrics).\n\n## Commands\n",
    );
    command(&mut page, Plimsoll(plimsoll), &[])?;
    page += "\n## CRDs\n";
    for crd in serde_saphyr::from_multiple::<Value>(crds)? {
        let version =
            items(&crd["spec"]["versions"]).find(|version| version["storage"] == true).unwrap_or(&Value::Null);
        let [kind, group, name, scope] =
            [&crd["spec"]["names"]["kind"], &crd["spec"]["group"], &version["name"], &crd["spec"]["scope"]].map(text);
        write!(
            page,
            "\n### {kind}\n\n`{group}/{name}`, {scope}.\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n"
        )?;
        fields(&mut page, "", &version["schema"]["openAPIV3Schema"])?;
    }
    page += "\n## Metrics\n\nThe page of each feature has their labels.\n\n| Metric | Meaning |\n| --- | --- |\n";
    let mut all = BTreeMap::new();
    metrics(&root.join("crates"), &mut all)?;
    all.iter().try_for_each(|(name, help)| writeln!(page, "| `{name}` | {help} |"))?;
    Ok(page)
}

fn command(page: &mut String, plimsoll: Plimsoll<'_>, path: &[&str]) -> Result<()> {
    let help = plimsoll_lab::run(plimsoll.command(path).arg("-h").env("COLUMNS", "120"))?;
    let help = Vec::from_iter(help.lines().map(str::trim_end));
    write!(page, "\n### {}\n\n```text\n{}\n```\n", [&["plimsoll"], path].concat().join(" "), help.join("\n"))?;
    let listed = help.iter().skip_while(|line| **line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    names.into_iter().try_for_each(|name| command(page, plimsoll, &[path, &[name]].concat()))
}

/// It leaves out the inside of lists.
fn fields(page: &mut String, prefix: &str, schema: &Value) -> Result<()> {
    let all = schema["properties"].as_object().into_iter().flatten();
    for (name, field) in
        all.filter(|(name, _)| !prefix.is_empty() || !["apiVersion", "kind", "metadata"].contains(&name.as_str()))
    {
        let kind = field["type"].as_str().unwrap_or("integer or string");
        writeln!(page, "| `{prefix}{name}` | {kind} | {} |", text(&field["description"]).replace('\n', " "))?;
        fields(page, &format!("{prefix}{name}."), field)?;
    }
    Ok(())
}

/// From each call of `Health::metric`, whose two arguments are plain strings.
fn metrics(directory: &Path, all: &mut BTreeMap<String, String>) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("tests") {
            metrics(&path, all)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            for call in fs::read_to_string(&path)?.split("metric(").skip(1) {
                let mut strings = call.split('"').skip(1).step_by(2).map(str::to_owned);
                all.extend(strings.next().filter(|name| name.starts_with("plimsoll_")).zip(strings.next()));
            }
        }
    }
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
