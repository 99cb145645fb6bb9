//! One port in front of several replicas, as a Service is. The way through it can be slow or blocked.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Way {
    #[default]
    Open,
    /// Whatever a replica sends takes this long.
    Slow(Duration),
    /// Every connection is closed.
    Blocked,
}

pub struct Service {
    way: watch::Sender<Way>,
    _server: AbortOnDropHandle<Result<()>>,
}

impl Service {
    /// A connection goes to the first of the `replicas` that takes it. All ports are on loopback.
    pub async fn start(port: u16, replicas: &[u16]) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        let replicas = Vec::from_iter(replicas.iter().map(|&port| SocketAddr::from(([127, 0, 0, 1], port))));
        let (way, seen) = watch::channel(Way::Open);
        let server = tokio::spawn(async move {
            loop {
                let (client, _) = listener.accept().await?;
                if let Ok(replica) = TcpStream::connect(&replicas[..]).await {
                    tokio::spawn(connect(client, replica, seen.clone()));
                }
            }
        });
        Ok(Self { way, _server: AbortOnDropHandle::new(server) })
    }

    pub fn set(&self, way: Way) {
        self.way.send_replace(way);
    }
}

async fn connect(mut client: TcpStream, mut replica: TcpStream, way: watch::Receiver<Way>) -> Result<()> {
    client.set_nodelay(true)?;
    replica.set_nodelay(true)?;
    let (mut from_client, to_client) = client.split();
    let (from_replica, mut to_replica) = replica.split();
    let mut changes = way.clone();
    tokio::select! {
        biased;
        _ = changes.wait_for(|way| *way == Way::Blocked) => Ok(()),
        copied = tokio::io::copy(&mut from_client, &mut to_replica) => Ok(copied.map(drop)?),
        copied = copy_slowly(from_replica, to_client, &way) => copied,
    }
}

async fn copy_slowly(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    way: &watch::Receiver<Way>,
) -> Result<()> {
    let mut bytes = Vec::with_capacity(1 << 16);
    while from.read_buf(&mut bytes).await? > 0 {
        let way = *way.borrow();
        if let Way::Slow(delay) = way {
            tokio::time::sleep(delay).await;
        }
        to.write_all(&bytes).await?;
        bytes.clear();
    }
    Ok(())
}
