"""A reporter plugin that reports what a JSON file says, such as {"Labels": {"example.com/rack": "7"}}.

pip install grpcio grpcio-tools
PYTHONPATH=crates/api/proto python3 file_plugin.py /var/lib/katalyst/plugin-socks/rack.sock rack.json
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

registration, registration_grpc = grpc.protos_and_services("registration.proto")
reporter, reporter_grpc = grpc.protos_and_services("reporter.proto")

KIND = {"group": "node.katalyst.kubewharf.io", "version": "v1alpha1", "kind": "CustomNodeResource"}
PARTS = {"Annotations": "Metadata", "Labels": "Metadata", "NodeResourceProperties": "Spec", "Taints": "Spec"}


class Plugin:
    """Both services. It does not stream, so the agent polls it."""

    def __init__(self, name: str, source: Path) -> None:
        self.name = name
        self.source = source

    def GetInfo(self, _request: object, _context: grpc.ServicerContext) -> object:
        return registration.PluginInfo(type="ReporterPlugin", name=self.name, supported_versions=["v1alpha1"])

    def NotifyRegistrationStatus(self, status: object, _context: grpc.ServicerContext) -> object:
        print(status, flush=True)
        return registration.RegistrationStatusResponse()

    def GetReportContent(self, _request: object, _context: grpc.ServicerContext) -> object:
        fields = [
            {"fieldType": PARTS.get(name, "Status"), "fieldName": name, "value": json.dumps(value).encode()}
            for name, value in json.loads(self.source.read_bytes()).items()
        ]
        return reporter.GetReportContentResponse(content=[{"groupVersionKind": KIND, "field": fields}])

    def ListAndWatchReportContent(self, _request: object, context: grpc.ServicerContext) -> None:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "poll instead")


def main(socket: Path, source: Path) -> None:
    plugin = Plugin(socket.stem, source)
    server = grpc.server(ThreadPoolExecutor(4))
    registration_grpc.add_RegistrationServicer_to_server(plugin, server)
    reporter_grpc.add_ReporterPluginServicer_to_server(plugin, server)
    socket.parent.mkdir(parents=True, exist_ok=True)
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
