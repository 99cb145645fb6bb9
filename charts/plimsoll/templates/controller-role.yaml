{{- if .Values.controller.enabled }}
{{ include "plimsoll.serviceAccount" (list $ "controller") }}
---
{{ include "plimsoll.rbac" (list $ "ClusterRole" "controller") }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- if ne (toString .Values.controller.steering) "false" }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
  {{- if include "plimsoll.relief" . }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Before it evicts a pod, the controller checks that its owner would replace it, and where its volumes are.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  # An estimate is more careful where budgets would refuse evictions.
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- end }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch, delete]}
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources]
    verbs: [list, watch{{ if .Values.features.report }}, create, patch, delete{{ end }}]
  - {apiGroups: [estimate.plimsoll.dev], resources: [profileshards], verbs: [list, watch{{ if .Values.features.overcommit }}, create, update{{ end }}]}
  # `plimsoll release` patches the configs.
  - apiGroups: [overcommit.katalyst.kubewharf.io]
    resources: [nodeovercommitconfigs]
    verbs: [list, watch{{ if .Values.releaseOnUninstall }}, patch{{ end }}]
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
    verbs: [get, delete{{ if include "plimsoll.guard" . }}, list, watch, create, patch{{ end }}]
  {{- if include "plimsoll.guard" . }}
  # The controller tests the guard with a dry run, for a pod that does not exist.
  - {apiGroups: [""], resources: [pods/binding], resourceNames: [plimsoll-guard-probe], verbs: [create]}
  {{- end }}
  # It makes this role the owner of what it registers.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [plimsoll-controller], verbs: [get]}
  {{- with include "plimsoll.controllersCRDs" . }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{- splitList "," . | toYaml | nindent 6 }}
    verbs: [create, patch]
  {{- end }}
  # To see whether another program changes the status of nodes.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingwebhookconfigurations]
    verbs: [list, watch]
  {{- if .Values.features.dynamicConfig }}
  - {apiGroups: [config.katalyst.kubewharf.io], resources: [katalystcustomconfigs], verbs: [list, watch, patch]}
  - {apiGroups: [config.katalyst.kubewharf.io], resources: [customnodeconfigs], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [config.katalyst.kubewharf.io], resources: [katalystcustomconfigs/status, customnodeconfigs/status], verbs: [patch]}
  - {apiGroups: [config.plimsoll.dev], resources: [configrevisions], verbs: [list, watch, create, patch, delete]}
  {{- range prepend .Values.dynamicConfig.kinds (dict "group" "config.plimsoll.dev" "resource" "agentconfigs") }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [{{ quote .group }}], resources: ["{{ .resource }}/status"], verbs: [patch]}
  {{- end }}
  {{- end }}
  {{- if eq (toString .Values.platform) "openshift" }}
  - {apiGroups: [""], resources: [nodes/finalizers], verbs: [update]}
  {{- if .Values.controller.hostNetwork }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [hostnetwork-v2], verbs: [use]}
  {{- end }}
  {{- end }}
  {{- include "plimsoll.items" .Values.controller.extraRules | indent 2 }}
---
{{ include "plimsoll.binding" (list $ "ClusterRole" "controller") }}
---
{{ include "plimsoll.rbac" (list $ "Role" "controller") }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [plimsoll-webhook], verbs: [list, watch, update]}
  - {apiGroups: [""], resources: [services], resourceNames: [plimsoll-controller], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [plimsoll-controller], verbs: [get, update, patch]}
---
{{ include "plimsoll.binding" (list $ "Role" "controller") }}
{{- end }}
