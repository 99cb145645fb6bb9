//! A network for pods and Services, in IPv6, that has no way to or from the machine's own. It needs root.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::binaries::run;

/// The node's address there.
pub(crate) const HOST: &str = "fd00:1::1";
pub(crate) const SERVICES: &str = "fd00:2::/112";
/// That of the Service `kubernetes`. With no kube-proxy, the API server has to listen there itself.
pub(crate) const API_SERVER: &str = "fd00:2::1";
const PODS: &str = "fd00:3::/112";
/// Where Debian has the CNI plugins.
pub(crate) const PLUGINS: &str = "/usr/lib/cni";

pub(crate) fn has_plugins() -> bool {
    Path::new(PLUGINS).join("bridge").exists()
}

/// Moves this thread there, and with it every program that it starts from now on.
pub(crate) fn enter() -> Result<()> {
    unshare()?;
    run(Command::new("ip").args(["link", "set", "lo", "up"]))?;
    [HOST, API_SERVER]
        .iter()
        .try_for_each(|it| run(Command::new("ip").args(["address", "add", it, "dev", "lo"])).map(drop))
}

pub(crate) fn cni_plugin() -> Value {
    let addresses = json!({ "type": "host-local", "ranges": [[{ "subnet": PODS }]], "routes": [{ "dst": "::/0" }] });
    json!({ "type": "bridge", "bridge": "pods", "isGateway": true, "ipam": addresses })
}

/// To join another process' namespace is safe code, and to make one is not.
#[cfg(target_os = "linux")]
fn unshare() -> Result<()> {
    use std::io::Read;
    use std::os::fd::AsFd;
    use std::process::Stdio;

    use anyhow::Context;
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

    let mut command = Command::new("unshare");
    let mut holder =
        command.args(["--net", "sh", "-c", "echo; cat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    holder.stdout.as_mut().context("no output")?.read_exact(&mut [0]).context("cannot make a network namespace")?;
    let namespace = std::fs::File::open(format!("/proc/{}/ns/net", holder.id()))?;
    holder.wait()?;
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
}

#[cfg(not(target_os = "linux"))]
fn unshare() -> Result<()> {
    anyhow::bail!("the lab needs Linux")
}
