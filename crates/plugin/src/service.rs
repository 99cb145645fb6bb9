use crate::protocol::registration::registration_server::{Registration, RegistrationServer};
use crate::protocol::registration::{
    InfoRequest, PluginInfo, REPORTER_TYPE, REPORTER_VERSION, RegistrationStatus, RegistrationStatusResponse,
};
use crate::protocol::reporter::reporter_plugin_server::{ReporterPlugin, ReporterPluginServer};
use crate::protocol::reporter::{Empty, GetReportContentResponse, ReportContent, report_kind};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio_stream::wrappers::{UnixListenerStream, WatchStream};
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use crate::Report;

#[derive(Clone)]
struct Service {
    name: String,
    latest: watch::Receiver<Report>,
}

pub(crate) async fn serve(listener: UnixListener, name: String, latest: watch::Receiver<Report>) {
    let service = Service { name, latest };
    let server = Server::builder()
        .add_service(RegistrationServer::new(service.clone()))
        .add_service(ReporterPluginServer::new(service));
    // It ends only with the listener, and the agent then treats the plugin as gone.
    let _ = server.serve_with_incoming(UnixListenerStream::new(listener)).await;
}

fn on_the_wire(report: Report) -> GetReportContentResponse {
    GetReportContentResponse {
        content: vec![ReportContent { group_version_kind: Some(report_kind()), field: report.into_fields() }],
    }
}

#[tonic::async_trait]
impl Registration for Service {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        let r#type = REPORTER_TYPE.into();
        let supported_versions = vec![REPORTER_VERSION.into()];
        Ok(Response::new(PluginInfo { r#type, name: self.name.clone(), endpoint: String::new(), supported_versions }))
    }

    async fn notify_registration_status(
        &self,
        _: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

#[tonic::async_trait]
impl ReporterPlugin for Service {
    type ListAndWatchReportContentStream = BoxStream<'static, Result<GetReportContentResponse, Status>>;

    async fn get_report_content(&self, _: Request<Empty>) -> Result<Response<GetReportContentResponse>, Status> {
        self.latest.has_changed().map_err(|_| Status::unavailable("the plugin has stopped"))?;
        Ok(Response::new(on_the_wire(self.latest.borrow().clone())))
    }

    async fn list_and_watch_report_content(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<Self::ListAndWatchReportContentStream>, Status> {
        Ok(Response::new(WatchStream::new(self.latest.clone()).map(on_the_wire).map(Ok).boxed()))
    }
}
