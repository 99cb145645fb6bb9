image:
  # Nothing is published yet: build the image and push it to your registry, as docs/install.md shows.
  repository: plimsoll
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:…, which then decides and not the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# "selinux" where nodes enforce SELinux, which would keep the agent from the kubelet's socket. "openshift" includes that.
platform: ""

features:
  # NodeResourceTopologies.
  topology: true
  # CustomNodeResources, with the estimates and the pinned CPUs that overcommit uses.
  report: true
  # NodeOvercommitConfigs. Turning it off steps the overcommitted nodes down.
  overcommit: true
  # Evict pods from overloaded nodes, as each config's spec.relief allows. Without it the controller may evict none.
  relief: true
  # KatalystCustomConfigs and their targets, AgentConfig among them.
  dynamicConfig: true

dynamicConfig:
  # Targets count in these namespaces and in the release's own. ["*"] allows all.
  namespaces: []
  # The label keys that an AgentConfig's selector may use, by priority.
  selectorKeys:
    - priority: 0
      keyList: [katalyst.kubewharf.io/overcommit_node_pool]
    - priority: 1
      keyList: [node.kubernetes.io/instance-type, topology.kubernetes.io/zone]
  # Further kinds of target, each of which also needs a KatalystCustomConfig. With file: true the agent writes the
  # node's content to <stateDir>/config. Such as {group: example.com, version: v1, resource: fans, file: true}.
  kinds: []

agent:
  enabled: true
  # peak, target-load or "off".
  estimator: peak
  # Empty means the kubelet's /configz, and on a node where that does not answer, the kubelet's files.
  kubeletConfigUri: ""
  # Have an init container, which mounts the host read-only, copy the kubelet's settings and public certificate for the
  # agent. Without it the agent sees only kubeletDir, which is enough under kubeadm and wherever /configz answers.
  copyKubeletSettings: true
  kubeletDir: /var/lib/kubelet
  # The agent never sees the kubelet's pki directory. Name any other file in kubeletDir that holds a credential and that
  # every node has, such as [kubeconfig] under kOps. With platform: openshift, its pull secret is hidden too.
  hiddenKubeletFiles: []
  pluginDir: /var/lib/katalyst/plugin-socks
  stateDir: /var/lib/plimsoll
  # Refuse an agent's writes to the objects of any node but its own.
  confineToNode: true
  port: 9860
  hostNetwork: false
  # With 110 pods it uses 1m and 15Mi; see docs/performance.md.
  resources:
    requests: {cpu: 5m, memory: 24Mi}
    limits: {memory: 128Mi}
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  # Whatever this says, the agent keeps off Fargate and virtual kubelets. A pooled node that nodeSelector matches waits at
  # a ratio of 1 for its agent, so use that to leave nodes without one.
  affinity: {}
  # Empty means a tenth of the nodes at a time.
  updateStrategy: {}
  # These are added to what the chart sets.
  annotations: {}
  podAnnotations: {}
  podLabels: {}
  serviceAccountAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraEnvFrom: []
  extraVolumes: []
  extraVolumeMounts: []
  extraContainers: []
  extraInitContainers: []
  # For its ClusterRole.
  extraRules: []
  podSecurityContext: {}
  # The container's. Each field replaces the chart's own.
  securityContext: {}
  # These are as in a pod's spec, and empty means Kubernetes' default.
  dnsPolicy: ""
  dnsConfig: {}
  hostAliases: []
  runtimeClassName: ""
  schedulerName: ""
  terminationGracePeriodSeconds: 30
  revisionHistoryLimit: 10

controller:
  enabled: true
  replicas: 2
  # auto, policy or webhook.
  enforce: auto
  # Review each binding to a node that is overcommitted or pins pods. Without that, held-up nodes get a taint.
  guard: true
  # Send a pod that the guard has refused to a node that fits. It lets the controller write the status of pods.
  steering: true
  # Have new pods avoid a hot node of a pool while a cooler one has room.
  avoidHotNodes: true
  port: 9861
  # The API server calls this. Unset, it is 10250, which managed control planes can reach, or 9443 with hostNetwork.
  # A Helm upgrade keeps 9443. On Fargate, where the kubelet has 10250, set another.
  webhookPort: null
  # For an API server that cannot reach the pods' network.
  hostNetwork: false
  # It has no memory limit, since its need grows with the cluster and a kill would leave nodes without their floor.
  # It peaks at about 200Mi with 5,000 nodes and 150,000 pods, so raise the request for such a cluster.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  # Empty means over nodes and zones, where that is possible.
  topologySpreadConstraints: []
  # Empty means one replica at a time.
  strategy: {}
  # One replica may be disrupted at a time.
  podDisruptionBudget: true
  serviceAnnotations: {}
  # These are added to what the chart sets.
  annotations: {}
  podAnnotations: {}
  podLabels: {}
  serviceAccountAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraEnvFrom: []
  extraVolumes: []
  extraVolumeMounts: []
  extraContainers: []
  extraInitContainers: []
  # For its ClusterRole.
  extraRules: []
  podSecurityContext: {}
  # The container's. Each field replaces the chart's own.
  securityContext: {}
  # These are as in a pod's spec, and empty means Kubernetes' default.
  dnsPolicy: ""
  dnsConfig: {}
  hostAliases: []
  runtimeClassName: ""
  schedulerName: ""
  terminationGracePeriodSeconds: 30
  revisionHistoryLimit: 10

# The address that health, metrics and the webhook are served on. Empty means every one, in IPv4 and IPv6.
listenHost: ""

# Install and upgrade the CRDs, but for those that another program has installed. They stay after an uninstall.
installCRDs: true
# Five of them are shared with Katalyst or NFD. Where the chart is only rendered, as by Argo CD, the controller installs those.
# This renders them instead, which overwrites another program's. A rendered chart with no controller needs it.
renderSharedCRDs: false

# Have `helm uninstall` run `plimsoll release` first, and fail while a node is over-full.
releaseOnUninstall: true

# For both daemons. Empty means info, as text. The other format is json.
logLevel: ""
logFormat: ""

# For every object but the CRDs.
commonLabels: {}
commonAnnotations: {}

# Lets the pods have their system priority classes on GKE, and limits nothing.
resourceQuota: true

networkPolicy:
  enabled: false
  # Peers, as in a NetworkPolicy. Empty means any. An API server's calls come from its own addresses, or on AKS and GKE from
  # the konnectivity-agent pods in kube-system.
  webhookFrom: []
  metricsFrom: []
  # Of the API server itself, behind its Service.
  apiServerPorts: [443, 6443]
  extraEgress: []

# Further manifests, as they are.
extraObjects: []

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}
  # For the ServiceMonitor. Empty means Prometheus' own interval.
  interval: ""
  relabelings: []
  metricRelabelings: []
