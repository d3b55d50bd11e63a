{{- with (.Values.scraping | default dict).credentials }}
apiVersion: v1
kind: ConfigMap
{{ include "gpu-scaler.metadata" (list $ "scaler" "-scraping") }}
data:
  config.yaml: | {{- dict "credentials" . | toYaml | nindent 4 }}
{{- end }}
