//! `plimsoll assess`, as users run it.

mod page;
mod prometheus;
mod servers;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use plimsoll_lab::stdout_of;
use serde_json::{Value, json};

use crate::support::{assert_contains, outcome, plimsoll, project};

const EXAMPLE: &str = "examples/made-up-cluster.gz";

fn assess(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = plimsoll().command(&[&["assess"], arguments].concat());
    command.current_dir(directory).env("no_proxy", "127.0.0.1");
    command
}

async fn answer(directory: &Path, arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&stdout_of(assess(directory, &[arguments, &["-o=json"]].concat())).await?)?)
}

#[tokio::test]
async fn the_readme_shows_what_the_example_gives() -> Result<()> {
    let readme = fs::read_to_string(project("README.md"))?;
    let block = readme.split("```").find_map(|block| block.strip_prefix("console\n$ plimsoll assess "));
    let (arguments, shown) = block.and_then(|block| block.split_once('\n')).unwrap_or_default();
    assert_contains(arguments, EXAMPLE);
    let printed = stdout_of(assess(&project(""), &Vec::from_iter(arguments.split(' ')))).await?;
    assert_contains(&printed, shown);
    Ok(())
}

#[tokio::test]
async fn plan_takes_the_recommended_configs_and_no_other_file_is_overwritten() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let directory = directory.path();
    fs::copy(project(EXAMPLE), directory.join("history"))?;
    let assessment = answer(directory, &["history", "--configs=configs.yaml"]).await?;
    let size = json!({ "cpu": "16", "memory": "64Gi" });
    let node = json!({
        "apiVersion": "v1", "kind": "Node", "status": { "allocatable": size, "capacity": size },
        "metadata": { "name": "a", "labels": { "karpenter.sh/nodepool": "general" } },
    });
    fs::write(directory.join("node.json"), node.to_string())?;
    let mut plan = plimsoll().command(&["plan", "-f", "node.json", "-f", "configs.yaml"]);
    plan.current_dir(directory);
    let (code, planned) = outcome(plan).await?;
    assert!(
        code == 0 && planned.contains("data would govern no node") && !planned.contains("general would"),
        "{planned}"
    );

    for (flags, refusal) in [
        (["--html=./history", "--configs=configs.yaml"], "holds something else"),
        (["--html=both", "--save=./both"], "named twice"),
        (["--html=page", "--save=absent/history"], "make its directory"),
    ] {
        let (code, said) = outcome(assess(directory, &[&["history"], &flags[..]].concat())).await?;
        assert!(code == 1 && said.contains(refusal), "{said}");
    }
    assert_eq!(answer(directory, &["history", "--configs=configs.yaml"]).await?, assessment);
    Ok(())
}
