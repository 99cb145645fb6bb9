//! Where distributions keep the kubelet's files, by their own sources.

use std::path::PathBuf;

use super::Format;

pub(super) const KUBELET_ROOT: &str = "/var/lib/kubelet";

/// Files, or directories of them, with the kubelet's flags. Of two values, the later counts.
pub(super) const FLAGS: [(&str, Format); 10] = [
    // EKS, AKS and OpenShift.
    ("/etc/systemd/system/kubelet.service", Format::Flags),
    ("/etc/systemd/system/kubelet.service.d", Format::Flags),
    // kubeadm.
    ("/var/lib/kubelet/kubeadm-flags.env", Format::Flags),
    // EKS on Amazon Linux 2023.
    ("/etc/eks/kubelet/environment", Format::Flags),
    // AKS, GKE, kOps, and the user's own under kubeadm.
    ("/etc/default/kubelet", Format::Flags),
    ("/etc/sysconfig/kubelet", Format::Flags),
    ("/etc/rancher/k3s/config.yaml", Format::K3s),
    ("/etc/rancher/k3s/config.yaml.d", Format::K3s),
    ("/etc/rancher/rke2/config.yaml", Format::K3s),
    ("/etc/rancher/rke2/config.yaml.d", Format::K3s),
];

/// For when no flag names the file: a file, or else a directory of drop-ins. The first that is there counts, and
/// kubeadm's comes last because the others can have a leftover in its place.
pub(super) const CONFIGURATIONS: [(Option<&str>, Option<&str>); 12] = [
    (None, Some("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d")),
    (None, Some("/var/lib/rancher/rke2/agent/etc/kubelet.conf.d")),
    // EKS on Amazon Linux 2023, on Amazon Linux 2 and on Bottlerocket.
    (Some("/etc/kubernetes/kubelet/config.json"), None),
    (Some("/etc/kubernetes/kubelet/kubelet-config.json"), None),
    (Some("/etc/kubernetes/kubelet/config"), None),
    // GKE.
    (Some("/home/kubernetes/kubelet-config.yaml"), None),
    // AKS.
    (Some("/etc/default/kubeletconfig.json"), None),
    (Some(OPENSHIFT), None),
    // Talos, k0s and kOps.
    (Some("/etc/kubernetes/kubelet.yaml"), None),
    (Some("/run/k0s/kubelet/config.yaml"), None),
    (Some("/var/lib/kubelet/kubelet.conf"), None),
    // kubeadm.
    (Some("/var/lib/kubelet/config.yaml"), None),
];

const OPENSHIFT: &str = "/etc/kubernetes/kubelet.conf";

/// The directory of drop-ins that goes with a file, for when no flag names one.
pub(super) fn drop_ins_of(file: &str) -> PathBuf {
    if file == OPENSHIFT { "/etc/openshift/kubelet.conf.d".into() } else { format!("{file}.d").into() }
}

pub(super) const CERT_DIR: &str = "/var/lib/kubelet/pki";
/// In that directory: the one that the kubelet signs itself, and a link to the one that the cluster last signed.
pub(super) const SELF_SIGNED_CERTIFICATE: &str = "kubelet.crt";
pub(super) const ROTATED_CERTIFICATE: &str = "kubelet-server-current.pem";
/// Those of AKS, k3s and RKE2.
pub(super) const CERTIFICATES: [&str; 3] = [
    "/etc/kubernetes/certs/kubeletserver.crt",
    "/var/lib/rancher/k3s/agent/serving-kubelet.crt",
    "/var/lib/rancher/rke2/agent/serving-kubelet.crt",
];
