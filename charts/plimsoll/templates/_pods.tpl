{{/* Takes (list $ component $values). */}}
{{- define "plimsoll.podMetadata" -}}
{{- $values := index . 2 -}}
labels: {{- include "plimsoll.labels" (list (first .) (index . 1) $values.podLabels) | nindent 2 }}
{{- with merge dict ($values.podAnnotations | default dict) ((first .).Values.commonAnnotations | default dict) }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes (list $ $values). */}}
{{- define "plimsoll.pod" -}}
{{- $values := index . 1 -}}
{{- $given := pick $values "dnsPolicy" "dnsConfig" "hostAliases" "runtimeClassName" "schedulerName" "terminationGracePeriodSeconds" -}}
{{- $_ := set $given "imagePullSecrets" (first .).Values.image.pullSecrets -}}
{{- $_ := set $given "securityContext" $values.podSecurityContext -}}
hostNetwork: {{ $values.hostNetwork }}
enableServiceLinks: false
nodeSelector: {{- toYaml ($values.nodeSelector | default dict) | nindent 2 }}
{{- range $field, $value := $given }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "plimsoll.container" -}}
{{- $ := first . -}}
{{- $image := $.Values.image -}}
{{- $reference := printf "%s:%s" $image.repository ($image.tag | default $.Chart.AppVersion) -}}
{{- $context := dict
  "allowPrivilegeEscalation" false
  "readOnlyRootFilesystem" true
  "capabilities" (dict "drop" (list "ALL"))
  "seccompProfile" (dict "type" "RuntimeDefault")
  "runAsNonRoot" (ne (index . 1) "agent") -}}
{{- if eq (index . 1) "agent" -}}
{{- /* Only root may use the kubelet's socket, and under SELinux only a type that is not confined. */ -}}
{{- $_ := set $context "runAsUser" 0 -}}
{{- if $.Values.platform -}}
{{- $_ := set $context "seLinuxOptions" (dict "type" "spc_t") -}}
{{- end -}}
{{- else if and (ne (toString $.Values.platform) "openshift") (not (dig "podSecurityContext" "runAsUser" 0 $.Values.controller)) -}}
{{- $_ := set $context "runAsUser" 65532 -}}
{{- end -}}
{{- range $field, $value := (index $.Values (index . 1)).securityContext -}}
{{- $_ := set $context $field $value -}}
{{- end -}}
image: {{ $image.digest | empty | ternary $reference (printf "%s@%s" $reference $image.digest) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml $context | nindent 2 }}
{{- end }}

{{/* The last of a daemon's arguments. Takes (list $ $values). */}}
{{- define "plimsoll.furtherArgs" -}}
{{- range (index . 1).extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The last of its variables, and what follows them. It takes the same. */}}
{{- define "plimsoll.furtherEnv" -}}
{{- $ := first . -}}
{{- $values := index . 1 -}}
{{- range $name, $value := dict "PLIMSOLL_LOG_LEVEL" $.Values.logLevel "PLIMSOLL_LOG_FORMAT" $.Values.logFormat }}
{{- if and $value (not (contains (quote $name) (toJson $values.extraEnv))) }}
  - {name: {{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- range $values.extraEnv }}
  - {{ toJson . }}
{{- end }}
{{- with $values.extraEnvFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The items of a list, one to a line. */}}
{{- define "plimsoll.items" -}}
{{- range . }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The agent's own, with every term of its node affinity narrowed to real machines. */}}
{{- define "plimsoll.agentAffinity" -}}
{{- $affinity := deepCopy (.Values.agent.affinity | default dict) -}}
{{- $_ := set $affinity "nodeAffinity" ($affinity.nodeAffinity | default dict) -}}
{{- $isReal := list
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
  (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet")) -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $terms := (get $affinity.nodeAffinity $required | default dict).nodeSelectorTerms | default (list dict) -}}
{{- range $terms -}}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $isReal) -}}
{{- end -}}
{{ mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) | toYaml }}
{{- end }}

{{/* The second is the first release's taint, which stays until an upgraded controller has started. */}}
{{- define "plimsoll.controllerTolerations" -}}
- {key: status-taint.cluster-autoscaler.kubernetes.io/plimsoll-held-up, operator: Exists}
- {key: overcommit.plimsoll.dev/held-up, operator: Exists}
{{- include "plimsoll.items" .Values.controller.tolerations }}
{{- end }}

{{- define "plimsoll.probes" -}}
{{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
{{ $probe }}:
  httpGet:
    path: {{ $path }}
    port: http
    {{- if not (has $.Values.listenHost (list "" "::" "0.0.0.0")) }}
    host: {{ $.Values.listenHost | quote }}
    {{- end }}
  timeoutSeconds: 5
  failureThreshold: {{ eq $probe "livenessProbe" | ternary 6 3 }}
{{- end }}
{{- end }}
