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
metadata: {{- include "plimsoll.metadata" (list $ "metrics") | nindent 2 }}
    {{- range $key, $value := .Values.monitoring.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "plimsoll.selector" (list $ "metrics") | nindent 6 }}
  endpoints:
    - port: http
      # The controller's metrics of relief name the node that they are about.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "plimsoll.metadata" (list $ "alerts") | nindent 2 }}
    {{- range $key, $value := .Values.monitoring.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "plimsoll.metadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  plimsoll.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
