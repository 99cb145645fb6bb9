use std::path::Path;

use plimsoll_kube::causes;
use tonic::transport::{Channel, Endpoint};

/// Opens gRPC on a Unix socket. The error is the bare cause, such as "Connection refused".
pub(crate) async fn connect(socket: &Path) -> Result<Channel, String> {
    let connect = async { Endpoint::try_from(format!("unix:{}", socket.display()))?.connect().await };
    connect.await.map_err(|error| causes(&error).trim_start_matches("transport error: ").to_owned())
}
