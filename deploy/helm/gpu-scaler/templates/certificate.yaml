{{- if .Values.agent.enabled }}
{{- $self := list . "scaler" }}
{{- $tls := .Values.agent.tls -}}
# The scaler copies the CA here.
apiVersion: v1
kind: ConfigMap
{{ include "gpu-scaler.metadata" (append $self "-agent-ca") }}
{{- if eq $tls.source "generated" }}
---
# The scaler fills it.
apiVersion: v1
kind: Secret
{{ include "gpu-scaler.metadata" (append $self "-agent-tls") }}
type: Opaque
{{- else if eq $tls.source "cert-manager" }}
{{- $_ := required "agent.tls.source is cert-manager, so set agent.tls.issuerRef.name" $tls.issuerRef.name }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "gpu-scaler.metadata" (append $self "-agent-tls") }}
spec:
  secretName: {{ include "gpu-scaler.agentTlsSecret" . }}
  dnsNames: [{{ $tls.serverName | quote }}]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{- toYaml $tls.issuerRef | nindent 4 }}
{{- end }}
{{- end }}
