{{- /* They are not in crds/, which Helm 4 applies over another program's and Helm 3 never upgrades. */}}
{{- if .Values.installCRDs }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- $stored := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
{{- $name := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stored }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $stored }}
{{- if or (not $stored) (and (eq $name $.Release.Name) (eq $namespace $.Release.Namespace)) }}
---
{{ dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) | merge $crd | toYaml }}
{{- end }}
{{- end }}
{{- end }}
