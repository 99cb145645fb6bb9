//! A real Kubernetes on loopback, for tests, benchmarks and the demo.
//!
//! etcd, the API server, the scheduler and the kubelets are the real programs. Each kubelet runs in its own user and
//! mount namespaces, where it sees a described [`Machine`] and a container runtime that runs nothing. Its CPU, memory,
//! device and topology managers, its admission and its pod resources service are therefore real for any NUMA shape.
//!
//! The stubs are tasks of the caller's runtime, which must have a single thread so that they stop before the lab's
//! directory is removed.

mod api;
mod audit;
mod binaries;
mod cluster;
mod credentials;
mod devices;
pub mod image;
mod machine;
mod network;
mod node;
mod placement;
mod pod;
mod product;
mod proxy;
mod real_node;
mod runtime;
mod sandbox;
mod scripted;
mod service;
mod socket;
mod targets;
mod usage;
pub mod vm;
mod wait;

pub use api::{Api, http_get, metric};
pub use audit::Request;
pub use binaries::{Binaries, Release, helm, on_path, python, require, run, shared};
pub use cluster::{Cluster, ClusterSetup};
pub use devices::DevicePlugin;
pub use machine::{Machine, put};
pub use node::Node;
pub use placement::GUARD_WEBHOOKS;
pub use pod::{DEPLOYMENTS, Pod};
pub use product::{Plimsoll, TOPOLOGIES, find, items, output_of, report_path, stdout_of, topology_path};
pub use proxy::{Proxy, Weather};
pub use real_node::RealNode;
pub use sandbox::{Process, Sandbox};
pub use scripted::{Call, Reply, ScriptedApi};
pub use service::{Service, Way};
pub use socket::serve_on_socket;
pub use targets::{Kind, NODE_CONFIGS};
pub use wait::{eventually, until_equal};

#[allow(unreachable_pub, reason = "generated")]
mod cri {
    include!("generated/cri.rs");
}

#[allow(unreachable_pub, reason = "generated")]
mod deviceplugin {
    include!("generated/deviceplugin.rs");
}
