//! The one HTTP server behind every port: bounded, and drained at shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 1000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, or a review could be sent just as this side closes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}; free the port, or choose another with {flag}")]
pub struct ListenError {
    address: SocketAddr,
    flag: &'static str,
    source: io::Error,
}

pub struct Listener(TcpListener);

impl Listener {
    pub async fn bind(address: SocketAddr, flag: &'static str) -> Result<Self, ListenError> {
        let listener = TcpListener::bind(address).await.map_err(|source| ListenError { address, flag, source })?;
        tracing::info!("listening on {} ({flag})", listener.local_addr().unwrap_or(address));
        Ok(Self(listener))
    }

    /// Reads `HOST:PORT`, or `:PORT` for every address as Go programs have it.
    pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
        let full = match text.rsplit_once(':') {
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            _ => text.to_owned(),
        };
        full.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:8080, [::]:8080 or :8080".into())
    }

    /// Serves until `stop`, then finishes the requests under way.
    pub async fn serve(self, router: Router, tls: Option<TlsAcceptor>, stop: CancellationToken) {
        let (graceful, slots) = (GracefulShutdown::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        while let Some(accepted) = stop.run_until_cancelled(self.0.accept()).await {
            let Ok((stream, _)) = accepted else {
                // Out of file descriptors, most likely; trying again at once would only spin.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
            let connection = greet(stream, router.clone(), tls.clone(), graceful.watcher());
            tokio::spawn(async move {
                if let Err(error) = connection.await {
                    tracing::debug!("a connection failed: {error}");
                }
                drop(slot);
            });
        }
        drop(self);
        if timeout(DRAIN_TIMEOUT, graceful.shutdown()).await.is_err() {
            tracing::warn!("closing connections that are still busy after {DRAIN_TIMEOUT:?}");
        }
    }
}

async fn greet(stream: TcpStream, router: Router, tls: Option<TlsAcceptor>, watcher: Watcher) -> io::Result<()> {
    stream.set_nodelay(true)?;
    timeout(HANDSHAKE_TIMEOUT, stream.readable()).await??;
    match tls {
        Some(tls) => answer(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??, router, watcher).await,
        None => answer(stream, router, watcher).await,
    }
}

async fn answer<S>(stream: S, router: Router, watcher: Watcher) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let connection = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    watcher.watch(connection).await.map_err(io::Error::other)
}
