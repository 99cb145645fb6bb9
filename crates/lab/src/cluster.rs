//! The control plane.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::{Api, Binaries, Process, Release, Request, Sandbox, audit, credentials, network};

/// The names under which a kubelet can join. Each needs a token before the API server starts.
const NODES: [&str; 4] = ["node-a", "node-b", "node-c", "node-d"];

#[derive(Clone, Copy, Debug, Default)]
pub struct ClusterSetup {
    pub release: Release,
    /// Serve MutatingAdmissionPolicies, which 1.34 does not by default.
    pub admission_policies: bool,
    /// Give each pod the token of its service account, which then has to exist.
    pub service_accounts: bool,
    /// Move the calling thread to a network of its own, in which the API server reaches the pods of a real node.
    pub pod_network: bool,
}

/// etcd and an API server. Its users `admin`, `agent` and `controller` may do anything, and `limited` nothing.
pub struct Cluster {
    pub api: Api,
    /// The API server's, on loopback.
    pub port: u16,
    pub binaries: Binaries,
    pub(crate) has_pod_network: bool,
    apiserver_command: Command,
    pub apiserver: Process,
    etcd_url: String,
    audit: audit::Log,
    others: Vec<Process>,
    // Last, so that it is dropped after the processes.
    pub sandbox: Sandbox,
}

impl Cluster {
    pub async fn start(setup: ClusterSetup) -> Result<Self> {
        let binaries = tokio::task::spawn_blocking(move || Binaries::find_or_install(setup.release)).await??;
        if setup.pod_network {
            network::enter()?;
        }
        let sandbox = Sandbox::new()?;
        let dir = sandbox.dir().display();
        let port = if setup.pod_network { 443 } else { sandbox.port()? };
        credentials::write(sandbox.dir(), &format!("https://127.0.0.1:{port}"), &NODES)?;
        fs::write(sandbox.dir().join("audit.json"), audit::policy().to_string())?;

        let [clients, peers] = [sandbox.port()?, sandbox.port()?].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = binaries.command("etcd")?;
        etcd.args([
            format!("--data-dir={dir}/etcd"),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            "--unsafe-no-fsync".into(),
            "--quota-backend-bytes=8000000000".into(),
        ]);
        let others = vec![sandbox.spawn("etcd", &mut etcd)?];

        let mut apiserver_command = binaries.command("kube-apiserver")?;
        apiserver_command.args([
            format!("--etcd-servers={clients}"),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={dir}/tls.crt"),
            format!("--tls-private-key-file={dir}/tls.key"),
            format!("--token-auth-file={dir}/tokens.csv"),
            format!("--service-account-key-file={dir}/tls.crt"),
            format!("--service-account-signing-key-file={dir}/tls.key"),
            format!("--audit-policy-file={dir}/audit.json"),
            format!("--audit-log-path={dir}/audit.log"),
        ]);
        apiserver_command.args([
            "--audit-log-maxsize=100000",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-account-issuer=https://lab.invalid",
            "--service-cluster-ip-range=127.1.0.0/24",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            // No node controller runs to lift the taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        ]);
        if setup.pod_network {
            // With no kube-proxy, the API server has to pick a Service's endpoint itself.
            apiserver_command.args(["--bind-address=::", "--enable-aggregator-routing"]);
            apiserver_command.arg(format!("--advertise-address={}", network::HOST));
            apiserver_command.arg(format!("--service-cluster-ip-range={}", network::SERVICES));
        }
        if !setup.service_accounts {
            apiserver_command.arg("--disable-admission-plugins=ServiceAccount");
        }
        if setup.admission_policies {
            apiserver_command.arg("--feature-gates=MutatingAdmissionPolicy=true");
            apiserver_command.arg("--runtime-config=admissionregistration.k8s.io/v1beta1=true");
        }
        let apiserver = sandbox.spawn("kube-apiserver", &mut apiserver_command)?;
        let api = Api::new(&credentials::kubeconfig(sandbox.dir(), "admin")).await?;
        let mut cluster = Self {
            api,
            port,
            binaries,
            has_pod_network: setup.pod_network,
            apiserver_command,
            apiserver,
            etcd_url: clients,
            audit: audit::Log::new(sandbox.dir().join("audit.log")),
            others,
            sandbox,
        };
        cluster.until_ready().await?;
        Ok(cluster)
    }

    pub fn stop_apiserver(&mut self) {
        self.apiserver.kill();
    }

    pub async fn start_apiserver(&mut self) -> Result<()> {
        self.apiserver = self.sandbox.spawn("kube-apiserver", &mut self.apiserver_command)?;
        self.until_ready().await
    }

    /// Starts a second API server that runs no MutatingAdmissionPolicy, as in the middle of an upgrade.
    pub async fn add_apiserver_without_policies(&mut self) -> Result<Api> {
        let port = self.sandbox.port()?;
        let is_kept = |argument: &&OsStr| {
            !["--feature-gates", "--runtime-config", "--audit"]
                .iter()
                .any(|it| argument.to_string_lossy().starts_with(it))
        };
        let mut command = self.binaries.command("kube-apiserver")?;
        command.args(self.apiserver_command.get_args().filter(is_kept)).arg(format!("--secure-port={port}"));
        let mut process = self.sandbox.spawn("kube-apiserver", &mut command)?;
        let kubeconfig = self.kubeconfig(&format!("admin-{port}"));
        let first = fs::read_to_string(self.kubeconfig("admin"))?;
        fs::write(&kubeconfig, first.replace(&format!("127.0.0.1:{}", self.port), &format!("127.0.0.1:{port}")))?;
        let api = Api::new(&kubeconfig).await?;
        process.until("the second API server is ready", async || api.get("/readyz").await.map(drop)).await?;
        self.others.push(process);
        Ok(api)
    }

    /// Has etcd forget all but the present.
    pub async fn compact_etcd(&self) -> Result<()> {
        let etcd = kube::Client::try_from(kube::Config::new(self.etcd_url.parse()?))?;
        let call = async |path: &str, body: serde_json::Value| {
            etcd.request::<serde_json::Value>(http::Request::post(path).body(body.to_string().into_bytes())?)
                .await
                .context("etcd")
        };
        // A write makes sure that there is something new to compact.
        let written = call("/v3/kv/put", json!({ "key": "bGFi" })).await?;
        call("/v3/kv/compaction", json!({ "revision": written["header"]["revision"] })).await.map(drop)
    }

    pub fn start_scheduler(&mut self) -> Result<()> {
        self.start_component("kube-scheduler", &[])
    }

    /// Runs this build of the scheduler, or else the stock one, with a KubeSchedulerConfiguration.
    pub fn start_scheduler_with(&mut self, program: Option<&Path>, mut config: serde_json::Value) -> Result<()> {
        config["clientConnection"]["kubeconfig"] = json!(self.kubeconfig("control-plane"));
        config["leaderElection"] = json!({ "leaderElect": false });
        let file = self.sandbox.dir().join("scheduler.json");
        fs::write(&file, config.to_string())?;
        let mut command = Command::new(program.map_or_else(|| self.binaries.path("kube-scheduler"), Ok)?);
        command.env("KUBECONFIG", self.kubeconfig("control-plane")).arg("--secure-port=0").arg("--config").arg(file);
        self.others.push(self.sandbox.spawn("kube-scheduler", &mut command)?);
        Ok(())
    }

    /// Runs Kubernetes' own controllers of the given names, such as `daemonset`.
    pub fn start_controllers(&mut self, names: &str) -> Result<()> {
        let plugins = format!("--flex-volume-plugin-dir={}", self.sandbox.dir().join("volumes").display());
        let authority = format!("--root-ca-file={}", self.sandbox.dir().join("ca.crt").display());
        self.start_component("kube-controller-manager", &[&format!("--controllers={names}"), &plugins, &authority])
    }

    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        credentials::kubeconfig(self.sandbox.dir(), user)
    }

    pub fn token_file(&self, user: &str) -> PathBuf {
        self.kubeconfig(user).with_extension("token")
    }

    pub fn requests(&self, user: &str) -> Result<Vec<Request>> {
        self.audit.requests(user)
    }

    /// The evictions that `user` has brought about.
    pub fn evictions(&self, user: &str) -> Result<Vec<Request>> {
        let mut requests = self.requests(user)?;
        requests.retain(|request| request.resource == "pods/eviction" && request.is_write() && request.code < 300);
        Ok(requests)
    }

    /// Gives the user `limited` these RBAC rules in place of any earlier ones, and waits until they are in force.
    pub async fn grant(&self, mut rules: serde_json::Value) -> Result<()> {
        let mark = format!("/granted/{}", fastrand::u64(..));
        let rule = json!({ "nonResourceURLs": [mark], "verbs": ["get"] });
        rules.as_array_mut().context("the rules are no list")?.push(rule);
        let version = "rbac.authorization.k8s.io/v1";
        let name = json!({ "name": "limited" });
        let role = json!({ "apiVersion": version, "kind": "ClusterRole", "metadata": name, "rules": rules });
        let binding = json!({
            "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": name,
            "roleRef": { "kind": "ClusterRole", "name": "limited" },
            "subjects": [{ "kind": "User", "name": "limited" }],
        });
        self.apply(&format!("{role}\n{binding}")).await?;
        let review = json!({ "spec": { "user": "limited", "nonResourceAttributes": { "path": mark, "verb": "get" } } });
        let is_in_force = async || {
            let mut reply =
                self.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone()).await?;
            Ok(reply["status"]["allowed"].take())
        };
        crate::until_equal("the role is in force", true, is_in_force).await
    }

    /// Applies manifests, and waits until the API server serves any CRD among them.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        self.kubectl(&["apply", "--filename=-"], manifests).await?;
        if manifests.contains("CustomResourceDefinition") {
            self.until_crds_are_served().await?;
        }
        Ok(())
    }

    pub async fn until_crds_are_served(&self) -> Result<()> {
        let is_established = |crd: &serde_json::Value| {
            crate::find(&crd["status"]["conditions"], "type", "Established")["status"] == "True"
        };
        let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        crate::until_equal("the CRDs are served", true, async || {
            Ok(self.api.list(path).await?.iter().all(is_established))
        })
        .await
    }

    pub async fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut command = tokio::process::Command::from(self.binaries.command("kubectl")?);
        command.env("KUBECONFIG", self.kubeconfig("admin")).env("KUBECACHEDIR", self.sandbox.dir().join("kubectl"));
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        child.stdin.take().context("kubectl has no input")?.write_all(input.as_bytes()).await?;
        let output = child.wait_with_output().await?;
        ensure!(
            output.status.success(),
            "kubectl {}: {}",
            arguments.join(" "),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    fn start_component(&mut self, program: &str, arguments: &[&str]) -> Result<()> {
        let mut command = self.binaries.command(program)?;
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig("control-plane"))
            .args(["--secure-port=0", "--leader-elect=false"]);
        self.others.push(self.sandbox.spawn(program, command.args(arguments))?);
        Ok(())
    }

    async fn until_ready(&mut self) -> Result<()> {
        let ready = async || {
            self.api.get("/readyz").await?;
            self.api.get("/api/v1/namespaces/default").await.map(drop)
        };
        self.apiserver.until("the API server is ready", ready).await
    }
}
