{{- if .Values.networkPolicy.enabled }}
{{- $scaler := list . "scaler" }}
{{- $agent := list . "agent" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpu-scaler.metadata" (append $scaler "") }}
spec:
  podSelector:
    matchLabels: {{- include "gpu-scaler.selector" $scaler | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Whoever reaches this port can ask about any namespace's load.
    - ports: [{port: 6000}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Values.networkPolicy.kedaNamespace | quote }}}
    - ports: [{port: 6001}]
      from:
        - podSelector:
            matchLabels: {{- include "gpu-scaler.selector" $agent | nindent 14 }}
    - ports: [{port: 6002}]
      from:
        - podSelector:
            matchLabels: {{- include "gpu-scaler.selector" $scaler | nindent 14 }}
        {{- if .Values.monitoring.serviceMonitor }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Values.monitoring.namespace | quote }}}
        {{- end }}
    {{- with .Values.networkPolicy.extraIngress }}{{ toYaml . | nindent 4 }}{{ end }}
{{- if .Values.agent.enabled }}
---
# Only the kubelet's probes call an agent, and no policy applies to those.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpu-scaler.metadata" (append $agent "-agent") }}
spec:
  podSelector:
    matchLabels: {{- include "gpu-scaler.selector" $agent | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
{{- end }}
