{{- /* Outside kube-system, GKE admits a pod of a system priority class only under a quota for that class. */}}
{{- $classes := list }}
{{- range list .Values.agent .Values.controller }}
{{- if and .enabled (hasPrefix "system-" .priorityClassName) }}
{{- $classes = append $classes .priorityClassName }}
{{- end }}
{{- end }}
{{- if and $classes (ne .Release.Namespace "kube-system") (ne (toString .Values.resourceQuota) "false") }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "plimsoll.metadata" (list $ "critical-pods" (include "plimsoll.beforePods" . | fromYaml)) | nindent 2 }}
spec:
  # It is not meant to limit. This is written as the API server would, so that no tool sees a difference.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ uniq $classes | toJson }}}
{{- end }}
