//! How a standby hands a request to the leader, which alone has the whole ledger.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use http::{HeaderMap, Request, header};
use kube::{Client, Config};
use plimsoll_kube::{Leader, causes, lock};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::watch;

use crate::certificates::Certificates;

/// Marks a request that is not to be handed on again.
const FORWARDED: &str = "plimsoll-forwarded";
/// Where packets are dropped, reviews wait only this long, and only until one has failed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a failure stands for the next requests to the same leader.
const FAILURE_LIFETIME: Duration = Duration::from_secs(3);

/// This replica's view of the others.
#[derive(Clone)]
pub(crate) struct Peers {
    leader: watch::Receiver<Leader>,
    ca_bundle: watch::Receiver<Option<String>>,
    /// The name in every replica's certificate.
    host: String,
    connection: Arc<Mutex<Option<Connection>>>,
}

/// A client, and what it was made for.
struct Connection {
    address: SocketAddr,
    ca_bundle: String,
    client: Client,
    last_failure: Option<(Instant, String)>,
}

impl Peers {
    pub(crate) fn new(leader: watch::Receiver<Leader>, certificates: &Certificates) -> Self {
        let ca_bundle = certificates.ca_bundle.subscribe();
        Self { leader, ca_bundle, host: certificates.host.clone(), connection: Arc::default() }
    }

    pub(crate) fn leader(&self) -> Leader {
        self.leader.borrow().clone()
    }

    pub(crate) fn was_forwarded(headers: &HeaderMap) -> bool {
        headers.contains_key(FORWARDED)
    }

    /// Returns the leader's reply, or why there is none.
    pub(crate) async fn ask_leader(&self, path: &str, body: &Bytes, patience: Duration) -> Result<String, String> {
        let address = self.leader().address.ok_or("no leader has given its address; set --advertise-address")?;
        let request = Request::post(path).header(FORWARDED, "true").header(header::CONTENT_TYPE, "application/json");
        let request = request.body(body.to_vec()).map_err(|error| error.to_string())?;
        let client = self.client_for(address)?;
        let cause = match tokio::time::timeout(patience, client.request_text(request)).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => causes(&error),
            Err(_) => format!("no reply within {patience:?}"),
        };
        let why =
            format!("the leader at {address} does not answer: {cause}; allow traffic between the controller's pods");
        if let Some(connection) = lock(&self.connection).as_mut().filter(|it| it.address == address) {
            connection.last_failure = Some((Instant::now(), why.clone()));
        }
        Err(why)
    }

    /// It has no credentials, and trusts only the webhook's authorities.
    fn client_for(&self, address: SocketAddr) -> Result<Client, String> {
        let ca_bundle = self.ca_bundle.borrow().clone().ok_or("this replica has no certificate")?;
        let mut connection = lock(&self.connection);
        if let Some(known) = connection.as_ref().filter(|it| it.address == address && it.ca_bundle == ca_bundle) {
            let recent_failure = known.last_failure.clone().filter(|(at, _)| at.elapsed() < FAILURE_LIFETIME);
            return recent_failure.map_or(Ok(known.client.clone()), |(_, why)| Err(why));
        }
        let mut config = Config::new(format!("https://{address}").parse().map_err(|error| causes(&error))?);
        config.root_cert =
            Some(CertificateDer::pem_slice_iter(ca_bundle.as_bytes()).flatten().map(|it| it.to_vec()).collect());
        config.tls_server_name = Some(self.host.clone());
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.default_retry = false;
        config.proxy_url = None;
        let client = Client::try_from(config).map_err(|error| causes(&error))?;
        *connection = Some(Connection { address, ca_bundle, client: client.clone(), last_failure: None });
        Ok(client)
    }
}
