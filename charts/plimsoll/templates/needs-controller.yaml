{{- /* Turning the controller off would strand the nodes that it has overcommitted. */}}
{{- if not (and .Values.controller.enabled (gt (int .Values.controller.replicas) 0)) }}
{{- if (lookup "apps/v1" "Deployment" .Release.Namespace "plimsoll-controller") }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if hasKey (.metadata.annotations | default dict) "overcommit.plimsoll.dev/record" }}
{{- fail (printf "%s depends on the controller; run `plimsoll release --wait` first" .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
