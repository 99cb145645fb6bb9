use std::path::Path;

use anyhow::{Context, Result};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::transport::Server;

/// Serves gRPC on a new Unix socket until the handle is dropped.
pub fn serve_on_socket(path: &Path, routes: Routes) -> Result<AbortOnDropHandle<()>> {
    std::fs::create_dir_all(path.parent().context("a socket needs a directory")?)?;
    let _ = std::fs::remove_file(path);
    let connections = UnixListenerStream::new(UnixListener::bind(path)?);
    let server = Server::builder().add_routes(routes).serve_with_incoming(connections);
    Ok(AbortOnDropHandle::new(tokio::spawn(async { drop(server.await) })))
}
