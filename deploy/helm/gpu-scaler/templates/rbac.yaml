{{- $name := include "gpu-scaler.name" . }}
{{- $global := include "gpu-scaler.globalName" . }}
{{- $self := list . "scaler" }}

{{- define "gpu-scaler.workloadRules" }}
  - {apiGroups: [keda.sh], resources: [scaledobjects, scaledjobs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods, services], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list, watch]}
  # The replica counts of any other kind, and nothing else of it.
  - {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
  {{- if include "gpu-scaler.admissionPolicy" . }}
  # For deletion costs. The ValidatingAdmissionPolicy refuses any other change.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
  {{- if .Values.scaler.healHpa }}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch, patch]}
  {{- end }}
  {{- $reports := (include "gpu-scaler.reports" . | fromYaml).enabled }}
  {{- if or .Values.scaler.healHpa $reports }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if $reports }}
  # It lists and deletes only the reports of previews.
  - {apiGroups: [gpu-scaler.dev], resources: [scalingreports], verbs: [get, list, create, update, delete]}
  {{- end }}
{{- end }}

{{- /* Takes (list $ KIND NAME NAMESPACE), and ends where the role's rules begin. */}}
{{- define "gpu-scaler.role" }}
{{- $ := first . }}
{{- $kind := index . 1 }}
{{- $metadata := dict "name" (index . 2) "labels" (include "gpu-scaler.labels" (list $ "scaler" dict) | fromYaml) }}
{{- with last . }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 2 | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "gpu-scaler.name" $ }}, namespace: {{ $.Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
{{- end -}}

{{ include "gpu-scaler.serviceAccount" (append $self "") }}

{{- if or .Values.agent.enabled (not .Values.namespaces) }}
{{- include "gpu-scaler.role" (list . "ClusterRole" $global "") }}
{{- end }}
{{- if .Values.agent.enabled }}
  # To check agents' tokens.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
{{- end }}
{{- if not .Values.namespaces }}{{ include "gpu-scaler.workloadRules" . }}{{ end }}

{{- range .Values.namespaces }}
{{- include "gpu-scaler.role" (list $ "Role" $global .) }}
{{- include "gpu-scaler.workloadRules" $ }}
{{- end }}

{{- if include "gpu-scaler.lease" . }}
{{- include "gpu-scaler.role" (list . "Role" (printf "%s-lease" $name) .Release.Namespace) }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, create, update]
{{- end }}

{{- if .Values.agent.enabled }}
{{- include "gpu-scaler.role" (list . "Role" (printf "%s-certificate" $name) .Release.Namespace) }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "gpu-scaler.agentTlsSecret" . | quote }}]
    verbs: [get{{ if eq .Values.agent.tls.source "generated" }}, patch{{ end }}]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-agent-ca]
    verbs: [get, patch]
{{- end }}
