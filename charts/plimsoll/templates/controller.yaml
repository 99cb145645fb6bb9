{{- if .Values.controller.enabled }}
{{- $controller := .Values.controller }}
{{- $webhookPort := include "plimsoll.webhookPort" . }}
{{- $groups := list "config.katalyst.kubewharf.io" "config.plimsoll.dev" }}
{{- range .Values.dynamicConfig.kinds }}
{{- $groups = append $groups .group }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "plimsoll.metadata" (list $ "controller" $controller.annotations) | nindent 2 }}
spec:
  replicas: {{ $controller.replicas }}
  revisionHistoryLimit: {{ dig "revisionHistoryLimit" 10 $controller | int }}
  selector:
    matchLabels: {{- include "plimsoll.selector" (list $ "controller") | nindent 6 }}
  strategy:
    {{- if $controller.strategy }}
    {{- toYaml $controller.strategy | nindent 4 }}
    {{- else if $controller.hostNetwork }}
    # A further pod may find no node with its ports free.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  template:
    metadata: {{- include "plimsoll.podMetadata" (list $ "controller" $controller) | nindent 6 }}
    spec:
      serviceAccountName: plimsoll-controller
      priorityClassName: {{ $controller.priorityClassName | quote }}
      tolerations: {{- include "plimsoll.controllerTolerations" $ | nindent 8 }}
      {{- with $controller.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "plimsoll.pod" (list $ $controller) | nindent 6 }}
      topologySpreadConstraints:
        {{- with $controller.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "plimsoll.selector" (list $ "controller") | nindent 14 }}
        {{- end }}
        {{- end }}
      {{- with $controller.extraInitContainers }}
      initContainers: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: plimsoll
          {{- include "plimsoll.container" (list $ "controller") | nindent 10 }}
          args:
            - controller
            - {{ printf "--listen=%s" (include "plimsoll.address" (list $ $controller.port)) | quote }}
            - {{ printf "--webhook-listen=%s" (include "plimsoll.address" (list $ $webhookPort)) | quote }}
            - --enforce={{ $controller.enforce }}
            - --owner-role=plimsoll-controller
            {{- with include "plimsoll.controllersCRDs" . }}
            - --install-crds={{ . }}
            {{- end }}
            - --guard={{ not (empty (include "plimsoll.guard" .)) }}
            - --steering={{ ne (toString $controller.steering) "false" }}
            - --avoid-hot-nodes={{ ne (toString $controller.avoidHotNodes) "false" }}
            - --overcommit={{ .Values.features.overcommit }}
            - --relief={{ not (empty (include "plimsoll.relief" .)) }}
            - --manage-reports={{ .Values.features.report }}
            {{- if and .Values.agent.enabled .Values.features.report }}
            - --expect-from-agents={{ eq .Values.agent.estimator "off" | ternary "report" "estimate" }}
            {{- $labels := list }}
            {{- range $key, $value := omit (.Values.agent.nodeSelector | default dict) "kubernetes.io/os" }}
            {{- $labels = append $labels (printf "%s=%v" $key $value) }}
            {{- end }}
            {{- with $labels }}
            - {{ join "," . | printf "--agent-node-selector=%s" | quote }}
            {{- end }}
            {{- end }}
            - --dynamic-config={{ .Values.features.dynamicConfig }}
            - {{ toJson .Values.dynamicConfig.selectorKeys | printf "--agent-config-keys=%s" | quote }}
            - --config-groups={{ uniq $groups | join "," }}
            {{- if not (has "*" .Values.dynamicConfig.namespaces) }}
            - {{ append .Values.dynamicConfig.namespaces .Release.Namespace | uniq | join "," | printf "--config-namespaces=%s" | quote }}
            {{- end }}
            {{- include "plimsoll.furtherArgs" (list $ $controller) | indent 12 }}
          env:
            - name: PLIMSOLL_ADVERTISE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: PLIMSOLL_SERVICE_ACCOUNT
              valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}
          {{- include "plimsoll.furtherEnv" (list $ $controller) | indent 10 }}
          ports:
            - {name: http, containerPort: {{ $controller.port }}}
            - {name: webhook, containerPort: {{ $webhookPort }}}
          {{- include "plimsoll.probes" $ | trim | nindent 10 }}
          resources: {{- toYaml $controller.resources | nindent 12 }}
          {{- with $controller.extraVolumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
        {{- include "plimsoll.items" $controller.extraContainers | indent 8 }}
      {{- with $controller.extraVolumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "plimsoll.metadata" (list $ "controller" $controller.serviceAnnotations) | nindent 2 }}
spec:
  selector: {{- include "plimsoll.selector" (list $ "controller") | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- if and (gt (int $controller.replicas) 1) (ne (toString $controller.podDisruptionBudget) "false") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "plimsoll.metadata" (list $ "controller") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "plimsoll.selector" (list $ "controller") | nindent 6 }}
{{- end }}
---
# The controller fills these two in. They are here so that they go with the release.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {{- include "plimsoll.metadata" (list $ "controller") | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "plimsoll.metadata" (list $ "webhook") | nindent 2 }}
{{- end }}
