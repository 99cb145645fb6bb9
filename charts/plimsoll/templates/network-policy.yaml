{{- $policy := .Values.networkPolicy | default dict }}
{{- range $component := $policy.enabled | default false | ternary (list "agent" "controller" "release") list }}
{{- $values := eq $component "agent" | ternary $.Values.agent $.Values.controller }}
{{- if $values.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "plimsoll.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "plimsoll.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- if ne $component "release" }}
  ingress:
    - ports: [{port: {{ $values.port }}, protocol: TCP}]
      {{- with $policy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if eq $component "controller" }}
    - ports: [{port: {{ include "plimsoll.webhookPort" $ }}, protocol: TCP}]
      {{- with $policy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels: {{- include "plimsoll.selector" (list $ $component) | nindent 14 }}
      {{- end }}
    {{- end }}
  {{- end }}
  egress:
    - ports:
        {{- range $policy.apiServerPorts | default (list 443 6443) }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
        # Some providers give the API server by name.
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        {{- if ne $component "release" }}
        # The other replicas, or the kubelet.
        - {port: {{ eq $component "controller" | ternary (include "plimsoll.webhookPort" $) 10250 }}, protocol: TCP}
        {{- end }}
    {{- include "plimsoll.items" $policy.extraEgress | indent 4 }}
{{- end }}
{{- end }}
