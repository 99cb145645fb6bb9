{{- /*
They are not in crds/, which Helm 4 applies over another program's and Helm 3 never upgrades. A chart that is only rendered
cannot tell whose a shared CRD is, and leaves those to the controller.
*/}}
{{- if .Values.installCRDs }}
{{- $seesTheCluster := include "plimsoll.seesTheCluster" . }}
{{- $rendersShared := or $seesTheCluster (include "plimsoll.hasTheFirstRelease" .) .Values.renderSharedCRDs }}
{{- $keep := set (include "plimsoll.neverPruned" . | fromYaml) "helm.sh/resource-policy" "keep" }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- $stored := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
{{- $name := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stored }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $stored }}
{{- $isForeign := and $stored (or (ne $name $.Release.Name) (ne $namespace $.Release.Namespace)) }}
{{- if and (not $isForeign) (or $rendersShared (hasSuffix ".plimsoll.dev" $crd.metadata.name)) }}
---
{{ dict "metadata" (dict "annotations" $keep) | merge $crd | toYaml }}
{{- end }}
{{- end }}
{{- end }}
