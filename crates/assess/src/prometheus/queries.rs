//! The PromQL. Each container counts once, however many scrape jobs, replicas of kube-state-metrics and restarts there are.

use super::Server;
use crate::Error;

/// Where a query takes further matchers.
const MATCHERS: &str = "$MATCHERS";
const REQUESTS: &str = "kube_pod_container_resource_requests";
const MEMORY: &str = "container_memory_working_set_bytes";
const CPU: &str = "container_cpu_usage_seconds_total";
const ALLOCATABLE: &str = "kube_node_status_allocatable";
const POD_INFO: &str = "kube_pod_info";
const OWNERS: &str = "kube_pod_owner";
const LIMITS: &str = "kube_pod_container_resource_limits";
/// cAdvisor also has each pod's own cgroup, and its sandbox.
const CONTAINERS: &str = r#"container!="",container!="POD",pod!="""#;

/// One query that can be sent for a part of the pods or nodes.
pub(super) struct Query {
    pub(super) metric: &'static str,
    template: String,
    /// The label by which it is split.
    subject: &'static str,
    cluster: String,
}

impl Query {
    /// For the pods or nodes whose name matches `pattern`, or for all.
    pub(super) fn text(&self, pattern: Option<&str>) -> String {
        let part = pattern.map(|pattern| format!(r#",{}=~"{pattern}""#, self.subject)).unwrap_or_default();
        self.template.replace(MATCHERS, &format!("{}{part}", self.cluster))
    }
}

/// The queries for one cluster.
pub(super) struct Queries {
    cluster: String,
}

impl Queries {
    pub(super) fn new(label: Option<(String, String)>) -> Self {
        // A string in JSON is one in PromQL too.
        let matcher = |(name, value): (String, String)| format!(",{name}={}", serde_json::Value::from(value));
        Self { cluster: label.map(matcher).unwrap_or_default() }
    }

    pub(super) fn memory(&self) -> Query {
        self.of_containers(MEMORY, &format!("max_over_time({MEMORY}{{{CONTAINERS}{MATCHERS}}}[5m])"))
    }

    /// Where scrapes are rare, the last two samples say more than a mean over the longer window.
    pub(super) fn cpu(&self, window: &str) -> Query {
        let function = if window == "5m" { "rate" } else { "irate" };
        self.of_containers(CPU, &format!("{function}({CPU}{{{CONTAINERS}{MATCHERS}}}[{window}])"))
    }

    /// With sidecars, and without the pods that have not run in that hour, such as finished ones.
    pub(super) fn requests(&self) -> Query {
        let resources = r#"resource=~"cpu|memory""#;
        let apps = in_the_hour(REQUESTS, resources);
        let init = in_the_hour("kube_pod_init_container_resource_requests", resources);
        let sidecars = in_the_hour("kube_pod_init_container_info", r#"restart_policy="Always""#);
        let running = in_the_hour("kube_pod_status_phase", r#"phase="Running""#);
        let labels = "cluster, namespace, pod, node, resource";
        let template = format!(
            "sum by ({labels}) (max by ({labels}, container) ({apps} or {init} and on (namespace, pod, container) {sidecars})) \
             unless on (namespace, pod) (max by (namespace, pod) ({running}) == 0)"
        );
        self.query(REQUESTS, "pod", template)
    }

    pub(super) fn limits(&self) -> Query {
        let limits = in_the_hour(LIMITS, r#"resource=~"cpu|memory""#);
        self.query(
            LIMITS,
            "pod",
            format!("sum by (namespace, pod, resource) (max by (namespace, pod, resource, container) ({limits}))"),
        )
    }

    pub(super) fn guaranteed(&self) -> Query {
        self.hourly("kube_pod_status_qos_class", r#"qos_class="Guaranteed""#, "namespace, pod")
    }

    /// The kubelet pins containers and not pods.
    pub(super) fn whole_cpus(&self) -> Query {
        let limits = in_the_hour(LIMITS, r#"resource="cpu""#);
        self.query("containers with whole CPUs", "pod", format!("max by (namespace, pod) ({limits} % 1 == 0)"))
    }

    pub(super) fn pod_info(&self) -> Query {
        self.hourly(POD_INFO, r#"pod!="""#, "namespace, pod, node, created_by_kind, created_by_name, priority_class")
    }

    pub(super) fn owners(&self) -> Query {
        self.hourly(OWNERS, r#"owner_is_controller!="false""#, "namespace, pod, owner_kind, owner_name")
    }

    pub(super) fn allocatable(&self) -> Query {
        let template =
            format!(r#"max by (cluster, node, resource) ({ALLOCATABLE}{{resource=~"cpu|memory|pods"{MATCHERS}}})"#);
        self.query(ALLOCATABLE, "node", template)
    }

    pub(super) fn capacity(&self) -> Query {
        Query {
            subject: "node",
            ..self.hourly("kube_node_status_capacity", r#"resource=~"cpu|memory""#, "node, resource")
        }
    }

    pub(super) fn node_labels(&self) -> Query {
        self.query("kube_node_labels", "node", in_the_hour("kube_node_labels", r#"node!="""#))
    }

    /// For a server that lacks some of the requests, the memory and the CPU.
    pub(super) fn lack_of(&self, has: [bool; 3], server: &Server) -> Error {
        let metrics =
            [(REQUESTS, "kube-state-metrics"), (MEMORY, "the kubelets' cAdvisor"), (CPU, "the kubelets' cAdvisor")];
        let (names, mut sources): (Vec<_>, Vec<_>) =
            metrics.into_iter().zip(has).filter(|(_, has)| !has).map(|(it, _)| it).unzip();
        sources.dedup();
        let label = if self.cluster.is_empty() { "" } else { "check --cluster-label, " };
        Error(format!(
            "{server} has no {} in that time; {label}check that it scrapes {}, or name another server with --prometheus",
            names.join(", no "),
            sources.join(" and ")
        ))
    }

    fn of_containers(&self, metric: &'static str, series: &str) -> Query {
        self.query(metric, "pod", format!("sum by (namespace, pod) (max by (namespace, pod, container) ({series}))"))
    }

    fn hourly(&self, metric: &'static str, matcher: &str, labels: &str) -> Query {
        self.query(metric, "pod", format!("max by ({labels}) ({}) > 0", in_the_hour(metric, matcher)))
    }

    fn query(&self, metric: &'static str, subject: &'static str, template: String) -> Query {
        Query { metric, template, subject, cluster: self.cluster.clone() }
    }
}

fn in_the_hour(metric: &str, matcher: &str) -> String {
    format!("max_over_time({metric}{{{matcher}{MATCHERS}}}[1h])")
}

/// What follows from the metrics that had no series.
pub(super) fn notes_on(missing: &[&str]) -> impl Iterator<Item = String> {
    let consequences: [(&[&str], _); 3] = [
        (&[ALLOCATABLE], "the nodes are not known"),
        (&[POD_INFO, OWNERS], "workloads are guessed from the pods' names, and DaemonSets count as any other"),
        (&[LIMITS], "pinned pods may go unnoticed"),
    ];
    let lacking = consequences.into_iter().filter(|(metrics, _)| metrics.iter().all(|metric| missing.contains(metric)));
    lacking.map(|(metrics, consequence)| format!("The server has no {}, so {consequence}", metrics.join(" and no ")))
}
