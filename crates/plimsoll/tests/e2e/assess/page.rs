//! The page, in a real browser that can reach no host.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use plimsoll_lab::{Sandbox, require, stdout_of};
use serde_json::{Value, json};

use super::{EXAMPLE, assess};
use crate::support::{assert_contains, project};

/// The page allows no script, so it is measured from one that holds it in a frame as wide as a phone.
const FRAME: &str = r#"<iframe src="page.html" width="360" frameborder="0"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document;
  const isCutOff = (text) => {
    const [inner, outer] = [text, text.closest("svg")].map((it) => it.getBoundingClientRect());
    return inner.left < outer.left - 1 || inner.right > outer.right + 1;
  };
  document.querySelector("pre").textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    charts: [...page.querySelectorAll("svg")].filter((it) => it.getBoundingClientRect().height > 100).length,
    cutOff: [...page.querySelectorAll("svg text")].filter(isCutOff).map((it) => it.textContent),
    foreign: page.querySelectorAll("script, img, link, a, iframe").length,
    text: page.body.innerText,
  });
};
</script>"#;

async fn look(directory: &Path, arguments: &[&str]) -> Result<Value> {
    stdout_of(assess(directory, &[arguments, &["--html=page.html"]].concat())).await?;
    fs::write(directory.join("frame.html"), FRAME)?;
    let mut browser = Command::new(require("chromium")?);
    browser.args(["--headless", "--dump-dom", "--allow-file-access-from-files", "--user-data-dir=profile"]);
    browser.args(["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    // Its sandbox does not start under root.
    browser.args(["--no-sandbox", "--disable-dev-shm-usage", "frame.html"]).current_dir(directory);
    let dom = stdout_of(browser).await?;
    let (found, _) = dom.split_once("<pre>").and_then(|(_, rest)| rest.split_once("</pre>")).context("no result")?;
    Ok(serde_json::from_str(found)?)
}

#[tokio::test]
async fn it_fits_a_phone_and_names_stay_text() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let directory = sandbox.dir();
    let name = format!("</td><img src=x><script>alert(1)</script>{}", "long".repeat(40));
    let rows = String::from_iter((0..24).map(|step| format!("{},{name},8,0.5,8Gi,1Gi\n", step * 300)));
    fs::write(
        directory.join("odd.csv"),
        format!("time,pod,cpu_request,cpu_usage,memory_request,memory_usage\n{rows}"),
    )?;
    let example = project(EXAMPLE);
    for (arguments, charts, text) in [
        ([&*example.to_string_lossy(), "--node-price=1"], 8, "kind: NodeOvercommitConfig"),
        (["odd.csv", "--node-size=cpu=16,memory=64Gi"], 4, "&lt;img src=x&gt;&lt;script&gt;"),
    ] {
        let mut seen = look(directory, &arguments).await?;
        assert_contains(&seen["text"].take().to_string(), text);
        assert_eq!(seen, json!({ "overflow": 0, "charts": charts, "cutOff": [], "foreign": 0, "text": null }));
    }
    Ok(())
}
