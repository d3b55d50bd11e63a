{{- with include "gpu-scaler.prometheusConfig" . -}}
apiVersion: v1
kind: ConfigMap
{{ include "gpu-scaler.metadata" (list $ "scaler" "-prometheus") }}
data:
  config.yaml: | {{- . | nindent 4 }}
{{- end }}
