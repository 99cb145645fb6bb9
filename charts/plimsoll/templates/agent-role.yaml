{{- if .Values.agent.enabled }}
{{ include "plimsoll.serviceAccount" (list $ "agent") }}
---
{{ include "plimsoll.rbac" (list $ "ClusterRole" "agent") }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # A kubelet before 1.33 wants nodes/proxy for this, which also allows running commands in pods. The agent reads the
  # files of such a kubelet instead.
  - {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
  {{- if .Values.features.topology }}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [get, list, watch, create, patch]}
  {{- end }}
  {{- if .Values.features.report }}
  - {apiGroups: [node.katalyst.kubewharf.io], resources: [customnoderesources], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [node.katalyst.kubewharf.io], resources: [customnoderesources/status], verbs: [patch]}
  {{- end }}
  {{- if .Values.features.dynamicConfig }}
  - {apiGroups: [config.katalyst.kubewharf.io], resources: [customnodeconfigs], verbs: [list, watch, patch]}
  - {apiGroups: [config.plimsoll.dev], resources: [agentconfigs, configrevisions], verbs: [get]}
  {{- range .Values.dynamicConfig.kinds }}
  {{- if .file }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [get]}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- if eq (toString .Values.platform) "openshift" }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  # OpenShift asks this of whoever makes a Node the owner of an object.
  - {apiGroups: [""], resources: [nodes/finalizers], verbs: [update]}
  {{- end }}
  {{- include "plimsoll.items" .Values.agent.extraRules | indent 2 }}
---
{{ include "plimsoll.binding" (list $ "ClusterRole" "agent") }}
{{- if .Values.agent.confineToNode }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: agent.plimsoll.dev
  {{- include "plimsoll.labelsAndAnnotations" (list $ "agent") | nindent 2 }}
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
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:plimsoll-agent'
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
  {{- include "plimsoll.labelsAndAnnotations" (list $ "agent") | nindent 2 }}
spec:
  policyName: agent.plimsoll.dev
  validationActions: [Deny]
{{- end }}
{{- end }}
