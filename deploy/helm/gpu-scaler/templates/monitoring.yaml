{{- $self := list . "scaler" }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "gpu-scaler.metadata" (list . "scaler" "" $monitoring.labels) }}
spec:
  # The alerts and the dashboard know the job as gpu-scaler.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "gpu-scaler.selector" $self | nindent 6 }}
  endpoints:
    - port: http
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "gpu-scaler.metadata" (list . "scaler" "" $monitoring.labels) }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "gpu-scaler.metadata" (list . "scaler" "-dashboard" (dict "grafana_dashboard" "1")) }}
data:
  gpu-scaler.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
  gpu-scaler-workload.json: | {{- .Files.Get "files/workload-dashboard.json" | nindent 4 }}
{{- end }}
