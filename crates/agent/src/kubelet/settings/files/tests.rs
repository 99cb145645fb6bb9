use super::*;

const PLAIN: &str = "kind: KubeletConfiguration\n";
const RESTRICTED: &str = "kind: KubeletConfiguration\ntopologyManagerPolicy: restricted\n";
const BY_POD: &str = r#"{"kind": "KubeletConfiguration", "topologyManagerScope": "pod"}"#;
const KUBECONFIG: &str = "kind: Config\nusers: [{name: a, user: {token: secret}}]\n";
const K3S_DROP_INS: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d";

fn host_with(files: &[(&str, &str)]) -> (tempfile::TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    let host = Host { root: root.path().into(), kubelet_root: root.path().join("kubelet-root"), ..Host::default() };
    for (path, content) in files {
        plimsoll_lab::put(&locate(&host, Path::new(path)), content).unwrap();
    }
    (root, host)
}

fn policy(files: &HostFiles, k3s_arguments: Option<&[String]>) -> Result<String, String> {
    let policy = parse::settings(&files.merged(k3s_arguments)?, None)?.policy;
    Ok(format!("{} {}", policy.policy, policy.scope))
}

/// As the chart runs it: the agent sees the kubelet's directory, and a copy of the rest.
fn through_a_copy(host: &Host) -> HostFiles {
    let copy = host.root.join("copy.json");
    copy_settings(host, &copy).unwrap();
    assert!(!fs::read_to_string(&copy).unwrap().contains("secret"));
    HostFiles::read(&Host { root: host.root.join("nothing"), ..host.clone() }, Some(&copy))
}

#[test]
fn finds_the_settings_on_every_distribution() {
    let k3s_defaults = format!("{K3S_DROP_INS}/00-k3s-defaults.conf");
    let k3s_users = format!("{K3S_DROP_INS}/20-cli-config-dir/numa.conf");
    let layouts: [(&str, &[(&str, &str)]); 11] = [
        (
            "kubeadm",
            &[
                ("/etc/kubernetes/kubelet.conf", KUBECONFIG),
                ("/var/lib/kubelet/config.yaml", RESTRICTED),
                ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--topology-manager-scope=pod"),
            ],
        ),
        (
            "kubeadm with drop-ins",
            &[
                ("/var/lib/kubelet/config.yaml", BY_POD),
                ("/var/lib/kubelet/kubeadm-flags.env", r#"KUBELET_KUBEADM_ARGS="--config-dir=/etc/more""#),
                ("/etc/more/10-numa.conf", RESTRICTED),
            ],
        ),
        (
            "EKS on Amazon Linux 2023",
            &[
                (
                    "/etc/kubernetes/kubelet/config.json",
                    r#"{"kind": "KubeletConfiguration", "topologyManagerPolicy": "none", "staticPodURLHeader": "secret"}"#,
                ),
                ("/etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf", RESTRICTED),
                (
                    "/etc/kubernetes/kubelet/config.json.d/10-earlier.conf",
                    "{topologyManagerPolicy: best-effort, topologyManagerScope: pod}",
                ),
                ("/etc/kubernetes/kubelet/config.json.d/50-ignored.conf.bak", "topologyManagerPolicy: none"),
                ("/var/lib/kubelet/config.yaml", PLAIN),
            ],
        ),
        (
            "EKS on Amazon Linux 2",
            &[
                ("/etc/kubernetes/kubelet/kubelet-config.json", BY_POD),
                (
                    "/etc/systemd/system/kubelet.service.d/30-kubelet-extra-args.conf",
                    "[Service]\nEnvironment='KUBELET_EXTRA_ARGS=--topology-manager-policy=restricted'",
                ),
            ],
        ),
        (
            "GKE",
            &[
                ("/home/kubernetes/kubelet-config.yaml", RESTRICTED),
                (
                    "/etc/default/kubelet",
                    r#"KUBELET_OPTS="--config /home/kubernetes/kubelet-config.yaml --topology-manager-scope=pod""#,
                ),
            ],
        ),
        (
            "AKS",
            &[(
                "/etc/default/kubelet",
                "KUBELET_FLAGS=--topology-manager-policy=restricted --topology-manager-scope=pod\nTOKEN=secret",
            )],
        ),
        (
            "AKS with a custom configuration",
            &[
                ("/etc/default/kubelet", "KUBELET_FLAGS=--topology-manager-scope=pod"),
                ("/etc/default/kubeletconfig.json", RESTRICTED),
            ],
        ),
        ("k3s", &[(&k3s_defaults, BY_POD), (&k3s_users, RESTRICTED)]),
        (
            "k3s with flags",
            &[
                (&k3s_defaults, BY_POD),
                ("/etc/rancher/k3s/config.yaml", "token: secret\nkubelet-arg:\n- topology-manager-policy=restricted"),
            ],
        ),
        (
            "OpenShift",
            &[("/etc/kubernetes/kubelet.conf", RESTRICTED), ("/etc/openshift/kubelet.conf.d/20-a.conf", BY_POD)],
        ),
        (
            "a place of its own",
            &[
                ("/etc/systemd/system/kubelet.service", "ExecStart=/bin/kubelet --config=/opt/k.yaml"),
                ("/opt/k.yaml", "{topologyManagerPolicy: restricted, topologyManagerScope: pod}"),
                ("/var/lib/kubelet/config.yaml", PLAIN),
            ],
        ),
    ];
    for (distribution, files) in layouts {
        let (_root, host) = host_with(files);
        for files in [HostFiles::read(&host, None), through_a_copy(&host)] {
            assert_eq!(policy(&files, None).as_deref(), Ok("restricted pod"), "{distribution}");
        }
    }
}

#[test]
fn finds_a_file_behind_a_link_beside_a_kubeconfig_and_outside_a_moved_kubelet_root() {
    let (_root, host) = host_with(&[("/etc/kubernetes/kubelet.conf", "clusters: []"), ("/opt/k.yaml", RESTRICTED)]);
    let usual = host.root.join("var/lib/kubelet");
    fs::create_dir_all(&usual).unwrap();
    std::os::unix::fs::symlink("/opt/k.yaml", usual.join("config.yaml")).unwrap();
    assert_eq!(policy(&through_a_copy(&host), None).as_deref(), Ok("restricted container"));
}

#[test]
fn an_older_k3s_has_only_the_flags_that_its_node_records() {
    let (_root, host) = host_with(&[]);
    let arguments = ["agent", "--kubelet-arg", "topology-manager-policy=restricted", "--token", "********"];
    let files = through_a_copy(&host);
    assert_eq!(policy(&files, Some(&arguments.map(String::from))).as_deref(), Ok("restricted container"));
}

#[test]
fn settings_that_cannot_be_found_or_read_are_not_the_defaults() {
    let cases: [(&[(&str, &str)], &str); 4] = [
        (&[("/etc/kubernetes/kubelet.conf", KUBECONFIG)], "in any known place"),
        (&[("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--topology-manager-scope=pod")], "in any known place"),
        (&[("/etc/default/kubelet", "KUBELET_FLAGS=--config=/gone"), ("/var/lib/kubelet/config.yaml", PLAIN)], "/gone"),
        (&[("/etc/kubernetes/kubelet/config.json", "{"), ("/var/lib/kubelet/config.yaml", PLAIN)], "config.json"),
    ];
    for (files, cause) in cases {
        let (_root, host) = host_with(files);
        assert!(policy(&through_a_copy(&host), None).unwrap_err().contains(cause), "{files:?}");
    }
}

#[test]
fn an_edit_in_the_kubelets_directory_overrules_the_copy() {
    let (_root, host) = host_with(&[("/var/lib/kubelet/config.yaml", PLAIN)]);
    let copy = host.root.join("copy.json");
    copy_settings(&host, &copy).unwrap();
    fs::write(host.kubelet_root.join("config.yaml"), RESTRICTED).unwrap();
    assert_eq!(policy(&HostFiles::read(&host, Some(&copy)), None).as_deref(), Ok("restricted container"));
}

#[test]
fn finds_the_serving_certificate_and_leaves_its_key() {
    let own = rcgen::generate_simple_self_signed(["node".into()]).unwrap();
    let with_key = own.signing_key.serialize_pem() + &own.cert.pem();
    for path in
        ["/var/lib/kubelet/pki/kubelet.crt", "/var/lib/kubelet/pki/kubelet-server-1.pem", places::CERTIFICATES[0]]
    {
        let (_root, host) = host_with(&[(path, &with_key), ("/var/lib/kubelet/pki/kubelet.key", "")]);
        let link = host.kubelet_root.join("pki").join(places::ROTATED_CERTIFICATE);
        std::os::unix::fs::symlink("/var/lib/kubelet/pki/kubelet-server-1.pem", link).unwrap();
        let mut found = through_a_copy(&host).certificates();
        found.dedup();
        assert_eq!(found, [own.cert.der().clone()], "{path}");
    }
}
