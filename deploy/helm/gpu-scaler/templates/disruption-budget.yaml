{{- $self := list . "scaler" }}
{{- $budget := .Values.scaler.podDisruptionBudget | default dict }}
{{- $limits := dict }}
{{- range $name := list "maxUnavailable" "minAvailable" }}
{{- if not (kindIs "invalid" (index $budget $name)) }}{{ $_ := set $limits $name (index $budget $name) }}{{ end }}
{{- end }}
{{- if gt (len $limits) 1 }}{{ fail "scaler.podDisruptionBudget takes maxUnavailable or minAvailable, and not both" }}{{ end }}
{{- if ne (toString $budget.enabled) "false" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "gpu-scaler.metadata" (append $self "") }}
spec:
  {{- $limits | default (dict "maxUnavailable" 1) | toYaml | nindent 2 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpu-scaler.selector" $self | nindent 6 }}
{{- end }}
