//! A daemon's port under more than it will take.

use std::process::Command;

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, until_equal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Daemon, http_get, plimsoll};

#[tokio::test]
async fn bodies_of_far_more_than_its_memory_cap_are_refused_and_it_goes_on() -> Result<()> {
    let cluster = Cluster::start(ClusterSetup::default()).await?;
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={}", 160 << 20)).arg(plimsoll().0).args(["controller", "--dry-run", "--kubeconfig"]);
    command.arg(cluster.kubeconfig("controller"));
    let mut controller = Daemon::start(&cluster, command)?;
    let port = controller.port;
    let is_live = async || Ok(http_get(port, "/healthz").await?.0);
    until_equal("/healthz", 200, is_live).await?;

    // Each holds back its last byte, so that the daemon would have to keep all the rest.
    let request =
        [format!("POST / HTTP/1.1\r\ncontent-length: {}\r\n\r\n", (6 << 20) + 1).into_bytes(), vec![0; 6 << 20]]
            .concat();
    let send = async |_| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
        let _ = stream.write_all(&request).await;
        anyhow::Ok(stream)
    };
    let mut open = futures::future::try_join_all((0..80).map(send)).await?;
    let is_refused = async |stream: &mut TcpStream| {
        let mut status = [0; 12];
        stream.read_exact(&mut status).await?;
        anyhow::ensure!(&status == b"HTTP/1.1 503", "{}", String::from_utf8_lossy(&status));
        Ok(())
    };
    futures::future::select_ok(open.iter_mut().map(|stream| Box::pin(is_refused(stream)))).await?;
    assert_eq!(is_live().await?, 200);
    assert!(controller.is_running() && controller.mebibytes("VmHWM")? < 128.0);
    Ok(())
}
