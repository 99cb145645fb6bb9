//! The reference of commands, CRDs and metrics, from the binary.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use plimsoll_lab::{Plimsoll, Sandbox, items};
use serde_json::{Value, json};

pub(crate) fn render(plimsoll: &Path, crds: &str) -> Result<String> {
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
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for (name, help) in runtime.block_on(metrics(Plimsoll(plimsoll)))? {
        writeln!(page, "| `{name}` | {help} |")?;
    }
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
        let kind =
            field["type"].as_str().unwrap_or(if field["enum"].is_array() { "string" } else { "integer or string" });
        writeln!(page, "| `{prefix}{name}` | {kind} | {} |", text(&field["description"]).replace('\n', " "))?;
        fields(page, &format!("{prefix}{name}."), field)?;
    }
    Ok(())
}

/// Each metric's meaning, as the daemons serve it. They register all of them without a cluster.
async fn metrics(plimsoll: Plimsoll<'_>) -> Result<BTreeMap<String, String>> {
    let sandbox = Sandbox::new()?;
    let kubeconfig = sandbox.dir().join("kubeconfig");
    let absent_cluster = json!({
        "current-context": "a",
        "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
        "clusters": [{ "name": "a", "cluster": { "server": format!("http://127.0.0.1:{}", sandbox.port()?) } }],
    });
    plimsoll_lab::put(&kubeconfig, absent_cluster)?;
    let mut metrics = BTreeMap::new();
    // Each starts its parts together, and has logged this once they have run.
    for (arguments, has_started) in
        [(["controller", "--dry-run"], "cannot list and watch"), (["agent", "--node-name=a"], "the CustomNodeResource")]
    {
        let port = sandbox.port()?;
        let mut command = plimsoll.command(&arguments);
        command.env("PLIMSOLL_KUBECONFIG", &kubeconfig).env("PLIMSOLL_HOST_ROOT", sandbox.dir());
        let daemon = sandbox.spawn("plimsoll", command.arg(format!("--listen=127.0.0.1:{port}")))?;
        daemon.logs(has_started).await?;
        let (_, served) = plimsoll_lab::http_get(port, "/metrics").await?;
        for (name, help) in served.lines().filter_map(|line| line.strip_prefix("# HELP ")?.split_once(' ')) {
            let suffix = if served.contains(&format!("# TYPE {name} counter")) { "_total" } else { "" };
            metrics.insert(format!("{name}{suffix}"), help.trim_end_matches('.').to_owned());
        }
    }
    Ok(metrics)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
