# Made from charts/plimsoll by `cargo xtask codegen`. Apply `plimsoll crds` first.
apiVersion: v1
kind: Namespace
metadata:
  name: plimsoll
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: plimsoll-critical-pods
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: critical-pods
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  # It is not meant to limit. This is written as the API server would, so that no tool sees a difference.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical","system-cluster-critical"]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plimsoll-controller
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: plimsoll
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll-agent
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll-controller
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
---
apiVersion: v1
kind: Secret
metadata:
  name: plimsoll-webhook
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # A kubelet before 1.33 wants nodes/proxy for this, which also allows running commands in pods. The agent reads the
  # files of such a kubelet instead.
  - {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [node.katalyst.kubewharf.io], resources: [customnoderesources], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [node.katalyst.kubewharf.io], resources: [customnoderesources/status], verbs: [patch]}
  - {apiGroups: [config.katalyst.kubewharf.io], resources: [customnodeconfigs], verbs: [list, watch, patch]}
  - {apiGroups: [config.plimsoll.dev], resources: [agentconfigs, configrevisions], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-controller
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Before it evicts a pod, the controller checks that its owner would replace it, and where its volumes are.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  # An estimate is more careful where budgets would refuse evictions.
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch, delete]}
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources]
    verbs: [list, watch, create, patch, delete]
  - {apiGroups: [estimate.plimsoll.dev], resources: [profileshards], verbs: [list, watch, create, update]}
  # `plimsoll release` patches the configs.
  - apiGroups: [overcommit.katalyst.kubewharf.io]
    resources: [nodeovercommitconfigs]
    verbs: [list, watch, patch]
  - {apiGroups: [overcommit.katalyst.kubewharf.io], resources: [nodeovercommitconfigs/status], verbs: [patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - mutatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    resourceNames: [overcommit.plimsoll.dev]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [guard.plimsoll.dev, taints.plimsoll.dev]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [guard.plimsoll.dev]
    verbs: [get, delete, list, watch, create, patch]
  # The controller tests the guard with a dry run, for a pod that does not exist.
  - {apiGroups: [""], resources: [pods/binding], resourceNames: [plimsoll-guard-probe], verbs: [create]}
  # It makes this role the owner of what it registers.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [plimsoll-controller], verbs: [get]}
  # To see whether another program changes the status of nodes.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingwebhookconfigurations]
    verbs: [list, watch]
  - {apiGroups: [config.katalyst.kubewharf.io], resources: [katalystcustomconfigs], verbs: [list, watch, patch]}
  - {apiGroups: [config.katalyst.kubewharf.io], resources: [customnodeconfigs], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [config.katalyst.kubewharf.io], resources: [katalystcustomconfigs/status, customnodeconfigs/status], verbs: [patch]}
  - {apiGroups: [config.plimsoll.dev], resources: [configrevisions], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: ["config.plimsoll.dev"], resources: ["agentconfigs"], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: ["config.plimsoll.dev"], resources: ["agentconfigs/status"], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-agent
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-agent}
subjects:
  - {kind: ServiceAccount, name: plimsoll-agent, namespace: "plimsoll"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-controller
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-controller}
subjects:
  - {kind: ServiceAccount, name: plimsoll-controller, namespace: "plimsoll"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-controller
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [plimsoll-webhook], verbs: [list, watch, update]}
  - {apiGroups: [""], resources: [services], resourceNames: [plimsoll-controller], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [plimsoll-controller], verbs: [get, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plimsoll-controller
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll-controller}
subjects:
  - {kind: ServiceAccount, name: plimsoll-controller, namespace: "plimsoll"}
---
apiVersion: v1
kind: Service
metadata:
  name: plimsoll-controller
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/component: controller
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: plimsoll-agent
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
spec:
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: plimsoll
      app.kubernetes.io/component: agent
  updateStrategy:
    # A surge would need room on a node that is held up, and two agents would share one checkpoint.
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: plimsoll
        app.kubernetes.io/name: plimsoll
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: plimsoll-agent
      priorityClassName: "system-node-critical"
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      hostNetwork: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      terminationGracePeriodSeconds: 30
      initContainers:
        # Each distribution keeps the kubelet's settings elsewhere, and a mount of a path that a node lacks can fail.
        # So this sees the whole host for a moment, and the agent gets only what it copies.
        - name: copy-kubelet-settings
          image: "plimsoll:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: false
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          args: [copy-kubelet-settings, /copy/kubelet.json, --host-root=/host, --kubelet-root=/kubelet]
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 24Mi
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: kubelet, mountPath: /kubelet, readOnly: true}
            - {name: copy, mountPath: /copy}
      containers:
        - name: plimsoll
          image: "plimsoll:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: false
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          args:
            - agent
            - --host-root=/host
            - --proc-root=/proc
            - "--listen=:9860"
            - --topology=true
            - --report=true
            - --dynamic-config=true
            - --estimator=peak
            - --kubelet-settings-copy=/copy/kubelet.json
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          ports:
            - {name: http, containerPort: 9860}
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 24Mi
          volumeMounts:
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            # The folder and not the socket, which a kubelet replaces. Propagation lets go of volumes that pods unmount.
            - {name: kubelet, mountPath: /host/var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            # Hides other pods' volumes and secrets.
            - {name: nothing, mountPath: /host/var/lib/kubelet/pods, readOnly: true}
            - {name: nothing, mountPath: /host/var/lib/kubelet/plugins, readOnly: true}
            # Hides the kubelet's private keys.
            - {name: no-keys, mountPath: /host/var/lib/kubelet/pki, readOnly: true}
            - {name: plugins, mountPath: /host/var/lib/katalyst/plugin-socks, readOnly: true}
            - {name: state, mountPath: /host/var/lib/plimsoll}
            - {name: copy, mountPath: /copy, readOnly: true}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: copy, emptyDir: {}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
        - {name: nothing, emptyDir: {}}
        # An empty directory. Making it makes `pki` too, which some nodes lack and a read-only mount cannot add.
        - {name: no-keys, hostPath: {path: "/var/lib/kubelet/pki/.empty", type: DirectoryOrCreate}}
        - {name: plugins, hostPath: {path: "/var/lib/katalyst/plugin-socks", type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: "/var/lib/plimsoll", type: DirectoryOrCreate}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plimsoll-controller
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 2
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: plimsoll
      app.kubernetes.io/component: controller
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: plimsoll
        app.kubernetes.io/name: plimsoll
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: plimsoll-controller
      priorityClassName: "system-cluster-critical"
      tolerations:
        - {key: status-taint.cluster-autoscaler.kubernetes.io/plimsoll-held-up, operator: Exists}
        - {key: overcommit.plimsoll.dev/held-up, operator: Exists}
      hostNetwork: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: plimsoll
              app.kubernetes.io/component: controller
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: plimsoll
              app.kubernetes.io/component: controller
      containers:
        - name: plimsoll
          image: "plimsoll:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile:
              type: RuntimeDefault
          args:
            - controller
            - "--listen=:9861"
            - "--webhook-listen=:10250"
            - --enforce=auto
            - --owner-role=plimsoll-controller
            - --guard=true
            - --steering=true
            - --avoid-hot-nodes=true
            - --overcommit=true
            - --relief=true
            - --manage-reports=true
            - --expect-from-agents=estimate
            - --dynamic-config=true
            - "--agent-config-keys=[{\"keyList\":[\"katalyst.kubewharf.io/overcommit_node_pool\"],\"priority\":0},{\"keyList\":[\"node.kubernetes.io/instance-type\",\"topology.kubernetes.io/zone\"],\"priority\":1}]"
            - --config-groups=config.katalyst.kubewharf.io,config.plimsoll.dev
            - "--config-namespaces=plimsoll"
          env:
            - name: PLIMSOLL_ADVERTISE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: PLIMSOLL_SERVICE_ACCOUNT
              valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}
          ports:
            - {name: http, containerPort: 9861}
            - {name: webhook, containerPort: 10250}
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
---
# The controller fills these two in. They are here so that they go with the release.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: plimsoll-controller
  namespace: "plimsoll"
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: agent.plimsoll.dev
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [topology.node.k8s.io, node.katalyst.kubewharf.io, config.katalyst.kubewharf.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [noderesourcetopologies, customnoderesources, customnoderesources/status, customnodeconfigs]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:plimsoll:plimsoll-agent'
  validations:
    # The API server puts the node of the token's pod there.
    - expression: >-
        object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: an agent may write only the objects of the node that its pod runs on
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: agent.plimsoll.dev
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/version: 0.1.0
spec:
  policyName: agent.plimsoll.dev
  validationActions: [Deny]
