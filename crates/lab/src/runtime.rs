//! A container runtime that runs nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::cri::image_service_server::{ImageService, ImageServiceServer};
use crate::cri::runtime_service_server::{RuntimeService, RuntimeServiceServer};
use crate::cri::*;

/// A container whose name starts with this exits with 0 as soon as it has started.
pub(crate) const SHORT_LIVED: &str = "once";
const IMAGE: &str = "sha256:0";
const CGROUPFS: u64 = 1;
const KILLED: i32 = 137;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone, Default)]
pub(crate) struct Runtime(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    sandboxes: BTreeMap<String, PodSandboxStatus>,
    /// Each with the id of its sandbox.
    containers: BTreeMap<String, (String, ContainerStatus)>,
}

impl Runtime {
    pub(crate) fn routes(&self) -> Routes {
        Routes::new(RuntimeServiceServer::new(self.clone())).add_service(ImageServiceServer::new(self.clone()))
    }

    pub(crate) fn running_pods(&self) -> Vec<PodSandboxMetadata> {
        let state = self.state();
        let ready = state.sandboxes.values().filter(|sandbox| sandbox.state() == SandboxState::Ready);
        ready.filter_map(|sandbox| sandbox.metadata.clone()).collect()
    }

    /// Lets every container of a pod exit with 0.
    pub(crate) fn finish(&self, pod: &str) {
        for (_, container) in self.state().containers.values_mut() {
            if container.labels.get("io.kubernetes.pod.name").is_some_and(|name| name == pod) {
                exit(container, 0);
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}

fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

fn exit(container: &mut ContainerStatus, code: i32) {
    if container.state() != ContainerState::Exited {
        container.set_state(ContainerState::Exited);
        container.finished_at = now();
        container.exit_code = code;
    }
}

fn id_matches(wanted: &str, id: &str) -> bool {
    wanted.is_empty() || wanted == id
}

fn state_matches(wanted: Option<Number>, state: i32) -> bool {
    wanted.is_none_or(|wanted| wanted.value == state as u64)
}

fn labels_match(wanted: &HashMap<String, String>, labels: &HashMap<String, String>) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

#[tonic::async_trait]
impl RuntimeService for Runtime {
    async fn version(&self, _: Request<Empty>) -> Reply<VersionResponse> {
        reply(VersionResponse {
            version: "0.1.0".into(),
            runtime_name: "stub".into(),
            runtime_version: "1.0.0".into(),
            runtime_api_version: "v1".into(),
        })
    }

    async fn status(&self, _: Request<Empty>) -> Reply<StatusResponse> {
        let conditions =
            ["RuntimeReady", "NetworkReady"].map(|name| RuntimeCondition { r#type: name.into(), status: true });
        reply(StatusResponse { status: Some(RuntimeStatus { conditions: conditions.into() }) })
    }

    async fn runtime_config(&self, _: Request<Empty>) -> Reply<RuntimeConfigResponse> {
        reply(RuntimeConfigResponse { cgroup_driver: Some(Number { value: CGROUPFS }) })
    }

    async fn run_pod_sandbox(&self, request: Request<RunPodSandboxRequest>) -> Reply<Id> {
        let id = new_id();
        let config = request.into_inner().config.unwrap_or_default();
        let options = config.linux.and_then(|linux| linux.security_context).map(|context| context.namespace_options);
        let sandbox = PodSandboxStatus {
            id: id.clone(),
            metadata: config.metadata,
            state: SandboxState::Ready.into(),
            created_at: now(),
            ip: Some(Id { id: "127.0.1.1".into() }),
            linux: Some(LinuxPodSandboxStatus { namespaces: Some(Namespaces { options }) }),
            labels: config.labels,
            annotations: config.annotations,
        };
        self.state().sandboxes.insert(id.clone(), sandbox);
        reply(Id { id })
    }

    async fn stop_pod_sandbox(&self, request: Request<Id>) -> Reply<Empty> {
        self.state()
            .sandboxes
            .entry(request.into_inner().id)
            .and_modify(|sandbox| sandbox.set_state(SandboxState::NotReady));
        reply(Empty {})
    }

    async fn remove_pod_sandbox(&self, request: Request<Id>) -> Reply<Empty> {
        self.state().sandboxes.remove(&request.get_ref().id);
        reply(Empty {})
    }

    async fn pod_sandbox_status(&self, request: Request<Id>) -> Reply<PodSandboxStatusResponse> {
        let status = self.state().sandboxes.get(&request.get_ref().id).cloned();
        reply(PodSandboxStatusResponse { status: Some(status.ok_or_else(|| Status::not_found("no such sandbox"))?) })
    }

    async fn list_pod_sandbox(&self, request: Request<ListPodSandboxRequest>) -> Reply<ListPodSandboxResponse> {
        let filter = request.into_inner().filter.unwrap_or_default();
        let state = self.state();
        let matching = state.sandboxes.values().filter(|sandbox| {
            id_matches(&filter.id, &sandbox.id)
                && state_matches(filter.state, sandbox.state)
                && labels_match(&filter.label_selector, &sandbox.labels)
        });
        let items = matching.cloned().map(
            |PodSandboxStatus { id, metadata, state, created_at, labels, annotations, .. }| PodSandbox {
                id,
                metadata,
                state,
                created_at,
                labels,
                annotations,
            },
        );
        reply(ListPodSandboxResponse { items: items.collect() })
    }

    async fn create_container(&self, request: Request<CreateContainerRequest>) -> Reply<Id> {
        let id = new_id();
        let request = request.into_inner();
        let config = request.config.unwrap_or_default();
        let container = ContainerStatus {
            id: id.clone(),
            metadata: config.metadata,
            created_at: now(),
            image: config.image,
            image_ref: IMAGE.into(),
            labels: config.labels,
            annotations: config.annotations,
            // With the container, the kubelet deletes every file whose path starts with this. Never leave it empty.
            log_path: format!("/var/log/pods/{id}.log"),
            ..ContainerStatus::default()
        };
        self.state().containers.insert(id.clone(), (request.pod_sandbox_id, container));
        reply(Id { id })
    }

    async fn start_container(&self, request: Request<Id>) -> Reply<Empty> {
        self.state().containers.entry(request.into_inner().id).and_modify(|(_, container)| {
            container.set_state(ContainerState::Running);
            container.started_at = now();
            if container.metadata.as_ref().is_some_and(|metadata| metadata.name.starts_with(SHORT_LIVED)) {
                exit(container, 0);
            }
        });
        reply(Empty {})
    }

    async fn stop_container(&self, request: Request<Id>) -> Reply<Empty> {
        self.state().containers.entry(request.into_inner().id).and_modify(|(_, container)| exit(container, KILLED));
        reply(Empty {})
    }

    async fn remove_container(&self, request: Request<Id>) -> Reply<Empty> {
        self.state().containers.remove(&request.get_ref().id);
        reply(Empty {})
    }

    async fn container_status(&self, request: Request<Id>) -> Reply<ContainerStatusResponse> {
        let status = self.state().containers.get(&request.get_ref().id).map(|(_, container)| container.clone());
        reply(ContainerStatusResponse { status: Some(status.ok_or_else(|| Status::not_found("no such container"))?) })
    }

    async fn list_containers(&self, request: Request<ListContainersRequest>) -> Reply<ListContainersResponse> {
        let filter = request.into_inner().filter.unwrap_or_default();
        let state = self.state();
        let matching = state.containers.values().filter(|(sandbox, container)| {
            id_matches(&filter.id, &container.id)
                && id_matches(&filter.pod_sandbox_id, sandbox)
                && state_matches(filter.state, container.state)
                && labels_match(&filter.label_selector, &container.labels)
        });
        let containers = matching.cloned().map(|(pod_sandbox_id, container)| {
            let ContainerStatus { id, metadata, image, image_ref, state, created_at, labels, annotations, .. } =
                container;
            Container { id, pod_sandbox_id, metadata, image, image_ref, state, created_at, labels, annotations }
        });
        reply(ListContainersResponse { containers: containers.collect() })
    }

    async fn update_container_resources(&self, _: Request<Empty>) -> Reply<Empty> {
        reply(Empty {})
    }

    async fn list_container_stats(&self, _: Request<Empty>) -> Reply<Empty> {
        reply(Empty {})
    }

    async fn reopen_container_log(&self, _: Request<Empty>) -> Reply<Empty> {
        reply(Empty {})
    }
}

#[tonic::async_trait]
impl ImageService for Runtime {
    async fn list_images(&self, _: Request<Empty>) -> Reply<Empty> {
        reply(Empty {})
    }

    async fn image_status(&self, _: Request<Empty>) -> Reply<ImageStatusResponse> {
        reply(ImageStatusResponse { image: Some(Image { id: IMAGE.into(), size: 1 }) })
    }

    async fn pull_image(&self, _: Request<Empty>) -> Reply<Id> {
        reply(Id { id: IMAGE.into() })
    }

    async fn image_fs_info(&self, _: Request<Empty>) -> Reply<ImageFsInfoResponse> {
        let mountpoint = Some(Id { id: "/".into() });
        let one = Some(Number { value: 1 });
        let usage = FilesystemUsage { timestamp: now(), mountpoint, used_bytes: one, inodes_used: one };
        reply(ImageFsInfoResponse { image_filesystems: vec![usage] })
    }
}
