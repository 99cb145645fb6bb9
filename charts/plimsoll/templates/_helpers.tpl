{{/* A cluster holds one Plimsoll, so names are fixed, and a second release collides with the first. */}}

{{/* Takes (list $ component). */}}
{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: plimsoll
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "plimsoll.labels" -}}
{{ include "plimsoll.selector" . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of a namespaced object that is named after its component. Takes (list $ component). */}}
{{- define "plimsoll.metadata" -}}
name: plimsoll-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "plimsoll.labels" . | nindent 2 }}
{{- end }}

{{/* Takes (list $ port). */}}
{{- define "plimsoll.address" -}}
{{- $host := (first .).Values.listenHost -}}
{{ contains ":" $host | ternary (printf "[%s]" $host) $host }}:{{ index . 1 | int }}
{{- end }}

{{/* Takes (list $ values). */}}
{{- define "plimsoll.pod" -}}
{{- $values := index . 1 -}}
{{- with (first .).Values.image.pullSecrets -}}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{ end -}}
hostNetwork: {{ $values.hostNetwork }}
enableServiceLinks: false
nodeSelector: {{- toYaml ($values.nodeSelector | default dict) | nindent 2 }}
{{- end }}

{{/* Takes (list $ user). */}}
{{- define "plimsoll.container" -}}
{{- $ := first . -}}
image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsUser: {{ index . 1 }}
  runAsNonRoot: {{ ne (index . 1) 0 }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The second is the first release's taint, which stays until an upgraded controller has started. */}}
{{- define "plimsoll.heldUpTolerations" -}}
- {key: status-taint.cluster-autoscaler.kubernetes.io/plimsoll-held-up, operator: Exists}
- {key: overcommit.plimsoll.dev/held-up, operator: Exists}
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

{{/* Takes (list $ kind component). */}}
{{- define "plimsoll.binding" -}}
{{- $kind := index . 1 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: plimsoll-{{ index . 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ (first .).Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "plimsoll.labels" (list (first .) (index . 2)) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: plimsoll-{{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: plimsoll-{{ index . 2 }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* Not empty if the controller may evict. Values that are reused from an earlier chart lack the key. */}}
{{- define "plimsoll.relief" -}}
{{- if and .Values.features.overcommit (ne (toString .Values.features.relief) "false") }}true{{ end }}
{{- end }}
