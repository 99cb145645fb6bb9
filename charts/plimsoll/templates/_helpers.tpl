{{/*
A cluster holds one Plimsoll, so names are fixed, and a second release collides with the first.
Values that are reused from an earlier chart lack the later keys, so a missing value must mean its default.
*/}}

{{/* Takes (list $ component). */}}
{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: plimsoll
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* Takes (list $ component) and any number of maps of further labels, which cannot replace the chart's. */}}
{{- define "plimsoll.labels" -}}
{{- $ := first . -}}
{{- $labels := include "plimsoll.selector" . | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/instance" $.Release.Name -}}
{{- $_ := set $labels "app.kubernetes.io/version" $.Chart.AppVersion -}}
{{- range append (slice . 2) $.Values.commonLabels -}}
{{- $labels = merge $labels (. | default dict) -}}
{{- end -}}
{{ toYaml $labels }}
{{- end }}

{{/* Takes (list $ component) and any number of maps of annotations. */}}
{{- define "plimsoll.labelsAndAnnotations" -}}
labels: {{- include "plimsoll.labels" (slice . 0 2) | nindent 2 }}
{{- $annotations := dict -}}
{{- range append (slice . 2) (first .).Values.commonAnnotations -}}
{{- $annotations = merge $annotations (. | default dict) -}}
{{- end -}}
{{- with $annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The metadata of a namespaced object that is named after its component. It takes the same. */}}
{{- define "plimsoll.metadata" -}}
name: plimsoll-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "plimsoll.labelsAndAnnotations" . }}
{{- end }}

{{/* Argo CD applies these before the pods that need them, and deletes them after those. */}}
{{- define "plimsoll.beforePods" -}}
argocd.argoproj.io/sync-wave: "-1"
{{- end }}

{{/* Argo CD then leaves an object alone that is no longer rendered. */}}
{{- define "plimsoll.neverPruned" -}}
argocd.argoproj.io/sync-options: Prune=false
argocd.argoproj.io/compare-options: IgnoreExtraneous
{{- end }}

{{/* Takes (list $ port). */}}
{{- define "plimsoll.address" -}}
{{- $host := (first .).Values.listenHost -}}
{{ contains ":" $host | ternary (printf "[%s]" $host) $host }}:{{ index . 1 | int }}
{{- end }}

{{/*
Managed control planes can reach the kubelet's port, but on the host's network the kubelet has it. An installation keeps
the port that it has, for which a firewall may have been opened.
*/}}
{{- define "plimsoll.webhookPort" -}}
{{- $port := .Values.controller.hostNetwork | ternary 9443 10250 -}}
{{- $stored := lookup "apps/v1" "Deployment" .Release.Namespace "plimsoll-controller" -}}
{{- range dig "spec" "template" "spec" "containers" list $stored -}}
{{- range .ports -}}
{{- if and (eq (toString .name) "webhook") (eq (int .containerPort) 9443) }}{{ $port = 9443 }}{{ end -}}
{{- end -}}
{{- end -}}
{{ .Values.controller.webhookPort | default $port | int }}
{{- end }}

{{/* The next four are empty for no. */}}

{{/* Whether Helm itself is installing, and so can see the cluster and will run hooks. Argo CD only renders. */}}
{{- define "plimsoll.seesTheCluster" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end }}

{{/*
Whether the cluster has the first release's CRDs, or that release's --api-versions is given, which names a kind without its
group. What it rendered must be rendered again, or it is pruned.
*/}}
{{- define "plimsoll.hasTheFirstRelease" -}}
{{- $served := .Capabilities.APIVersions }}
{{- $katalysts := "config.katalyst.kubewharf.io/v1alpha1" }}
{{- if and ($served.Has "config.plimsoll.dev/v1alpha1") (not ($served.Has "estimate.plimsoll.dev/v1alpha1")) }}true
{{- else if and ($served.Has (printf "%s/KatalystCustomConfig" $katalysts)) (not ($served.Has $katalysts)) }}true
{{- end }}
{{- end }}

{{/* Whether the controller may evict. */}}
{{- define "plimsoll.relief" -}}
{{- if and .Values.features.overcommit (ne (toString .Values.features.relief) "false") }}true{{ end }}
{{- end }}

{{- define "plimsoll.guard" -}}
{{- if ne (toString .Values.controller.guard) "false" }}true{{ end }}
{{- end }}

{{/* The names of the CRDs that the controller installs, with commas between. */}}
{{- define "plimsoll.controllersCRDs" -}}
{{- $names := list }}
{{- $seesTheCluster := include "plimsoll.seesTheCluster" . }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $name := (fromYaml .).metadata.name }}
{{- $stored := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $hasInstalledIt := eq (dig "metadata" "labels" "app.kubernetes.io/managed-by" "" $stored) "plimsoll" }}
{{- if and $.Values.installCRDs (not $.Values.renderSharedCRDs) (not (hasSuffix ".plimsoll.dev" $name)) (or $hasInstalledIt (not $seesTheCluster)) }}
{{- $names = append $names $name }}
{{- end }}
{{- end }}
{{- join "," $names }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "plimsoll.serviceAccount" -}}
{{- $annotations := (index (first .).Values (index . 1)).serviceAccountAnnotations -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "plimsoll.metadata" (concat . (list $annotations (include "plimsoll.beforePods" . | fromYaml))) | nindent 2 }}
{{- end }}

{{/* The head of a Role, a ClusterRole or a binding of one. Takes (list $ kind component). */}}
{{- define "plimsoll.rbac" -}}
{{- $kind := index . 1 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: plimsoll-{{ index . 2 }}
  {{- if hasPrefix "Role" $kind }}
  namespace: {{ (first .).Release.Namespace | quote }}
  {{- end }}
  {{- include "plimsoll.labelsAndAnnotations" (list (first .) (index . 2) (include "plimsoll.beforePods" . | fromYaml)) | nindent 2 }}
{{- end }}

{{/* It takes the same, with the kind of the role. */}}
{{- define "plimsoll.binding" -}}
{{- $kind := index . 1 -}}
{{ include "plimsoll.rbac" (list (first .) (printf "%sBinding" $kind) (index . 2)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: plimsoll-{{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: plimsoll-{{ index . 2 }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}
