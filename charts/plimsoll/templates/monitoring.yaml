{{- /* Takes (list $ component labels). */}}
{{- define "plimsoll.monitoringMetadata" -}}
{{- $metadata := include "plimsoll.metadata" (slice . 0 2) | fromYaml -}}
{{ set $metadata "labels" (include "plimsoll.labels" . | fromYaml) | toYaml }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
apiVersion: v1
kind: Service
metadata: {{- include "plimsoll.metadata" (list $ "metrics") | nindent 2 }}
spec:
  clusterIP: None
  # A daemon that is not ready is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: plimsoll
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "plimsoll.monitoringMetadata" (list $ "metrics" .Values.monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "plimsoll.selector" (list $ "metrics") | nindent 6 }}
  endpoints:
    - port: http
      # The controller's metrics of relief name the node that they are about.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        {{- include "plimsoll.items" .Values.monitoring.relabelings | indent 8 }}
      {{- with .Values.monitoring.metricRelabelings }}
      metricRelabelings: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.monitoring.interval }}
      interval: {{ quote . }}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "plimsoll.monitoringMetadata" (list $ "alerts" .Values.monitoring.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "plimsoll.monitoringMetadata" (list $ "dashboard" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  plimsoll.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
