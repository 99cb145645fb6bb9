//! The one HTTP server behind every port: bounded, and drained at shutdown.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use futures::StreamExt;
use http::StatusCode;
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
/// A head that arrives whole in a buffer that has just doubled still passes.
const MAX_HEAD_BYTES: u32 = 32 << 10;
/// A review holds two copies of a Node, and the API server takes none above 3 MiB.
const MAX_BODY_BYTES: usize = 7 << 20;
/// For all requests under way together.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/2 has no idle timeout. Only probes use it, and only without TLS.
const PLAIN_LIFETIME: Duration = Duration::from_secs(3600);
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

/// A bound port, on which HTTP is served within fixed limits.
pub struct Listener(TcpListener);

impl Listener {
    pub async fn bind(address: SocketAddr, flag: &'static str) -> Result<Self, ListenError> {
        let mut bound = TcpListener::bind(address).await;
        // `::` takes both families, but a kernel can be without IPv6.
        if address.ip() == Ipv6Addr::UNSPECIFIED
            && bound.as_ref().is_err_and(|it| it.kind() != io::ErrorKind::AddrInUse)
        {
            bound = TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
        }
        let listener = bound.map_err(|source| ListenError { address, flag, source })?;
        tracing::info!("listening on {} ({flag})", listener.local_addr().unwrap_or(address));
        Ok(Self(listener))
    }

    /// Reads `HOST:PORT`, or `:PORT` for every address of both families.
    pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
        let full = match text.rsplit_once(':') {
            Some(("", port)) => format!("[::]:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            _ => text.to_owned(),
        };
        full.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:8080, [::]:8080 or :8080".into())
    }

    /// Serves until `stop`, then finishes the requests under way.
    pub async fn serve(self, router: Router, tls: Option<TlsAcceptor>, stop: CancellationToken) {
        self.serve_up_to(MAX_CONNECTIONS, router, tls, stop).await;
    }

    async fn serve_up_to(self, connections: usize, router: Router, tls: Option<TlsAcceptor>, stop: CancellationToken) {
        let graceful = GracefulShutdown::new();
        let slots = Arc::new(Semaphore::new(connections));
        let budget = Arc::new(Semaphore::new(MAX_BUFFERED_BYTES));
        let router = router.layer(DefaultBodyLimit::disable()).layer(from_fn_with_state(budget, read_body));
        // One too many waits in the kernel's backlog. If it were closed, its binding would go unguarded.
        let accept = || async { (slots.clone().acquire_owned().await, self.0.accept().await) };
        while let Some((slot, accepted)) = stop.run_until_cancelled(accept()).await {
            let Ok((stream, _)) = accepted else {
                // Out of file descriptors, most likely; trying again at once would only spin.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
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

/// Bytes count against the budget as they come, so that a mere promise of a large body blocks nobody.
async fn read_body(State(budget): State<Arc<Semaphore>>, request: Request, next: Next) -> Result<Response, StatusCode> {
    let (head, body) = request.into_parts();
    let mut bytes = Vec::new();
    let take = |count: usize| budget.try_acquire_many(count as u32).map_err(|_| StatusCode::SERVICE_UNAVAILABLE);
    let mut held = take(0)?;
    let mut chunks = body.into_data_stream();
    let read = async {
        while let Some(chunk) = chunks.next().await.transpose().map_err(|_| StatusCode::BAD_REQUEST)? {
            if bytes.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(StatusCode::PAYLOAD_TOO_LARGE);
            }
            held.merge(take(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
        Ok(())
    };
    timeout(BODY_TIMEOUT, read).await.map_err(|_| StatusCode::REQUEST_TIMEOUT)??;
    Ok(next.run(Request::from_parts(head, Body::from(bytes))).await)
}

async fn greet(stream: TcpStream, router: Router, tls: Option<TlsAcceptor>, watcher: Watcher) -> io::Result<()> {
    stream.set_nodelay(true)?;
    timeout(HANDSHAKE_TIMEOUT, stream.readable()).await??;
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES as usize);
    builder
        .http2()
        .max_concurrent_streams(8)
        .max_header_list_size(MAX_HEAD_BYTES)
        .initial_connection_window_size(64 << 10);
    match tls {
        Some(tls) => {
            answer(builder.http1_only(), timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??, router, watcher).await
        }
        None => timeout(PLAIN_LIFETIME, answer(builder, stream, router, watcher)).await?,
    }
}

async fn answer<S>(builder: Builder<TokioExecutor>, stream: S, router: Router, watcher: Watcher) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let connection = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    watcher.watch(connection).await.map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn start(connections: usize) -> SocketAddr {
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), "").await.unwrap();
        let address = listener.0.local_addr().unwrap();
        let router = Router::new().fallback(async || "fine");
        tokio::spawn(listener.serve_up_to(connections, router, None, CancellationToken::new()));
        address
    }

    /// The status, or nothing if the server hangs up.
    async fn status(stream: &mut TcpStream) -> String {
        let mut line = [0; 12];
        stream.read_exact(&mut line).await.map_or(String::new(), |_| String::from_utf8_lossy(&line[9..]).into())
    }

    async fn send(address: SocketAddr, header_bytes: usize, promised: usize, sent: usize) -> TcpStream {
        let head = format!("POST / HTTP/1.1\r\nx: {}\r\ncontent-length: {promised}\r\n\r\n", "x".repeat(header_bytes));
        let mut stream = TcpStream::connect(address).await.unwrap();
        let _ = stream.write_all(&[head.as_bytes(), &vec![0; sent]].concat()).await;
        stream
    }

    #[tokio::test]
    async fn a_request_past_a_limit_on_size_is_refused() {
        let address = start(9).await;
        let most = MAX_BODY_BYTES;
        for (header, body, want) in [(1, most, "200"), (1, most + 1, "413"), (2 * MAX_HEAD_BYTES as usize, 0, "431")] {
            assert_eq!(status(&mut send(address, header, body, body).await).await, want);
        }
    }

    #[tokio::test]
    async fn a_connection_past_the_limit_waits_until_another_has_ended() {
        let address = start(1).await;
        let mut first = send(address, 1, 0, 0).await;
        let mut second = send(address, 1, 0, 0).await;
        assert_eq!(status(&mut first).await, "200");
        assert_eq!(second.try_read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        drop(first);
        assert_eq!(status(&mut second).await, "200");
    }

    #[tokio::test]
    async fn a_body_that_stalls_is_given_up() {
        let mut stream = send(start(1).await, 1, 2, 1).await;
        assert_eq!(status(&mut stream).await, "408");
    }
}
