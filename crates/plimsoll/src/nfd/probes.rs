//! The ports, health checks and metrics that NFD's manifests and dashboards expect.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use plimsoll_agent::topology::PublishError;
use plimsoll_agent::{ResourcesError, SensorError};
use plimsoll_input::go_flags::Flags;
use plimsoll_kube::{Check, Health, Listener, now};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::VERSION;
use super::flags::NfdFlags;

/// NFD's chart mounts the socket file, which a kubelet's restart leaves dead until the container restarts too.
const SOCKET_PRESUMED_DEAD: Duration = Duration::from_secs(30);

/// NFD's error counter and liveness, kept from the publisher's attempts.
pub(super) struct Probes {
    scan_errors: Counter,
    live: Check,
    kubelet_was_seen: bool,
    kubelet_lost_at: Option<Instant>,
}

impl Probes {
    pub(super) fn new(health: &Health) -> Self {
        let build_info: Family<[(&str, &str); 1], Gauge> =
            health.metric("nfd_topology_updater_build_info", "The version, with the start time as its value");
        build_info.get_or_create(&[("version", VERSION)]).set(now().seconds());
        let scan_errors = health.metric("nfd_topology_updater_scan_errors_total", "Scans that failed");
        Self { scan_errors, live: health.liveness("kubelet"), kubelet_was_seen: false, kubelet_lost_at: None }
    }

    pub(super) fn observe(&mut self, error: Option<&PublishError>, now: Instant) {
        self.scan_errors.inc_by(error.is_some().into());
        self.kubelet_was_seen |= error.is_none();
        match error {
            Some(PublishError::Sensor(error))
                if self.kubelet_was_seen
                    && matches!(**error, SensorError::Resources(ResourcesError::Unreachable { .. })) =>
            {
                if now >= *self.kubelet_lost_at.get_or_insert(now) + SOCKET_PRESUMED_DEAD {
                    self.live.fail(error);
                }
            }
            _ => {
                self.kubelet_lost_at = None;
                self.live.pass();
            }
        }
    }
}

/// Without a `host`, the ports are opened on every address.
pub(super) async fn serve(
    flags: &Flags,
    host: Option<IpAddr>,
    health: &Health,
    stop: &CancellationToken,
) -> Result<JoinSet<()>> {
    let ports = flags.ports();
    let (reporter, service) = tonic_health::server::health_reporter();
    let grpc = Routes::new(service).into_axum_router();
    // An older manifest may have given one of its ports the number that the newer one has by default.
    let http = ports.http.filter(|port| ![ports.metrics, ports.grpc_health].contains(&Some(*port)));
    let mut servers = JoinSet::new();
    servers.spawn(report_liveness(health.clone(), reporter, stop.clone()));
    for (flag, port, router) in [
        ("-port", http, health.router()),
        ("-metrics", ports.metrics, health.router()),
        ("-grpc-health", ports.grpc_health, grpc),
    ] {
        let Some(port) = port else { continue };
        let port =
            u16::try_from(port).ok().with_context(|| format!("{flag}={port} is not a port; use at most 65535"))?;
        let bind = |host: IpAddr| Listener::bind(SocketAddr::new(host, port), flag);
        let listener = match bind(host.unwrap_or(Ipv6Addr::UNSPECIFIED.into())).await {
            Err(_) if host.is_none() => bind(Ipv4Addr::UNSPECIFIED.into()).await,
            listener => listener,
        };
        match listener {
            // The release that the manifest was written for may not have had this port at all.
            Err(error) if flags.integer(&flag[1..]).is_none() => tracing::warn!("{error}"),
            listener => drop(servers.spawn(listener?.serve(router, None, stop.clone()))),
        }
    }
    Ok(servers)
}

async fn report_liveness(health: Health, reporter: HealthReporter, stop: CancellationToken) {
    for (is_live, status) in [(false, ServingStatus::NotServing), (true, ServingStatus::Serving)].into_iter().cycle() {
        if stop.run_until_cancelled(health.until_live_is(is_live)).await.is_none() {
            return;
        }
        reporter.set_service_status("", status).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn liveness_fails_only_when_a_socket_that_worked_stays_dead() {
        let dead = ResourcesError::Unreachable { socket: "s".into(), cause: String::new(), flag: "" };
        let dead = PublishError::Sensor(SensorError::from(dead).into());
        let health = Health::default();
        let start = Instant::now();
        let mut probes = Probes::new(&health);
        for (seconds, error, live) in [
            (0, Some(&dead), true),
            (99, Some(&dead), true),
            (100, None, true),
            (200, Some(&dead), true),
            (230, Some(&dead), false),
            (231, None, true),
        ] {
            probes.observe(error, start + Duration::from_secs(seconds));
            assert_eq!(health.is_live(), live, "at {seconds} s");
        }
        assert_eq!(probes.scan_errors.get(), 4);
    }
}
