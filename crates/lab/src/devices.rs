//! A device plugin for devices that do not exist.

use std::path::Path;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::deviceplugin::device_plugin_server::{self, DevicePluginServer};
use crate::deviceplugin::registration_client::RegistrationClient;
use crate::deviceplugin::{Device, DeviceList, Empty, NumaNode, PerContainer, RegisterRequest, TopologyInfo};
use crate::{eventually, serve_on_socket};

/// The devices stay until this is dropped or the kubelet restarts.
pub struct DevicePlugin {
    devices: watch::Sender<DeviceList>,
    _server: AbortOnDropHandle<()>,
}

impl DevicePlugin {
    /// Offers one device for each entry of `zones`, which lists the NUMA zones that it is near.
    pub(crate) async fn register(directory: &Path, resource: &str, zones: &[&[i64]]) -> Result<Self> {
        let device = |(index, zones): (usize, &&[i64])| Device {
            id: format!("dev{index}"),
            health: "Healthy".into(),
            topology: (!zones.is_empty())
                .then(|| TopologyInfo { nodes: zones.iter().map(|&id| NumaNode { id }).collect() }),
        };
        let (devices, updates) = watch::channel(DeviceList { devices: zones.iter().enumerate().map(device).collect() });
        let endpoint = format!("{}.sock", resource.replace('/', "-"));
        let server =
            serve_on_socket(&directory.join(&endpoint), Routes::new(DevicePluginServer::new(Service(updates))))?;
        let request = RegisterRequest { version: "v1beta1".into(), endpoint, resource_name: resource.into() };
        eventually("the kubelet takes the device plugin", async || {
            let mut kubelet =
                RegistrationClient::connect(format!("unix://{}/kubelet.sock", directory.display())).await?;
            Ok(kubelet.register(request.clone()).await?)
        })
        .await?;
        Ok(Self { devices, _server: server })
    }

    pub fn fail(&self, index: usize) {
        self.devices.send_modify(|list| list.devices[index].health = "Unhealthy".into());
    }
}

struct Service(watch::Receiver<DeviceList>);

#[tonic::async_trait]
impl device_plugin_server::DevicePlugin for Service {
    type ListAndWatchStream = BoxStream<'static, Result<DeviceList, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Result<Response<Empty>, Status> {
        Ok(Response::new(Empty {}))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Result<Response<Self::ListAndWatchStream>, Status> {
        Ok(Response::new(WatchStream::new(self.0.clone()).map(Ok).boxed()))
    }

    async fn allocate(&self, request: Request<PerContainer>) -> Result<Response<PerContainer>, Status> {
        Ok(Response::new(request.into_inner()))
    }
}
