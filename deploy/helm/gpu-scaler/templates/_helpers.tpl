{{- define "gpu-scaler.name" -}}
{{- $own := ternary .Release.Name (printf "%s-gpu-scaler" .Release.Name) (contains "gpu-scaler" .Release.Name) -}}
{{- .Values.fullnameOverride | default $own | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* Objects outside the release's namespace carry it in their name, so that releases cannot collide. */}}
{{- define "gpu-scaler.globalName" -}}
{{ include "gpu-scaler.name" . }}:{{ .Release.Namespace }}
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "gpu-scaler.selector" -}}
app.kubernetes.io/name: gpu-scaler
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes (list $ COMPONENT MORE_LABELS). The selector's labels win over those, and those over commonLabels. */}}
{{- define "gpu-scaler.labels" -}}
{{- $ := first . -}}
{{- $selector := include "gpu-scaler.selector" (initial .) | fromYaml -}}
{{- mergeOverwrite (deepCopy ($.Values.commonLabels | default dict)) (last . | default dict) $selector | toYaml -}}
{{- end -}}

{{/* Takes (list $ COMPONENT SUFFIX), and perhaps more labels after those. */}}
{{- define "gpu-scaler.metadata" -}}
{{- $ := first . -}}
metadata:
  name: {{ include "gpu-scaler.name" $ }}{{ index . 2 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "gpu-scaler.labels" (list $ (index . 1) (slice . 3 | first)) | nindent 4 }}
{{- end -}}

{{/* Takes (list $ COMPONENT SUFFIX). */}}
{{- define "gpu-scaler.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "gpu-scaler.metadata" . }}
  {{- with ((get (first .).Values (index . 1)).serviceAccount).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{/* Takes (list DEFAULTS GIVEN). Each given field replaces the default one, and null removes it. */}}
{{- define "gpu-scaler.overridden" -}}
{{- $fields := first . -}}
{{- range $name, $value := last . -}}
{{- $_ := unset $fields $name -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $fields $name $value }}{{ end -}}
{{- end -}}
{{- toYaml $fields -}}
{{- end -}}

{{/* The top of a pod template, the same for both components. Takes (list $ COMPONENT). */}}
{{- define "gpu-scaler.pod" -}}
{{- $ := first . -}}
{{- $own := get $.Values (last .) -}}
metadata:
  labels: {{- include "gpu-scaler.labels" (append . $own.podLabels) | nindent 4 }}
  {{- $annotations := deepCopy $own.podAnnotations }}
  {{- with and (eq (last .) "scaler") (include "gpu-scaler.prometheusConfig" $) }}
  {{- $_ := set $annotations "checksum/prometheus" (sha256sum .) }}
  {{- end }}
  {{- with and (eq (last .) "scaler") ($.Values.scraping | default dict).credentials }}
  {{- $_ := set $annotations "checksum/scraping" (toYaml . | sha256sum) }}
  {{- end }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  enableServiceLinks: false
  {{- with $.Values.image.pullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $own.priorityClassName }}
  priorityClassName: {{ . | quote }}
  {{- end }}
  {{- with $own.tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{- define "gpu-scaler.image" -}}
{{- $image := printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
{{- with .Values.image.digest }}{{ $image = printf "%s@%s" $image . }}{{ end -}}
image: {{ $image | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{- define "gpu-scaler.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end -}}

{{- define "gpu-scaler.agentTlsSecret" -}}
{{- if eq .Values.agent.tls.source "secret" -}}
{{ required "agent.tls.source is secret, so set agent.tls.secretName" .Values.agent.tls.secretName }}
{{- else -}}
{{ include "gpu-scaler.name" . }}-agent-tls
{{- end -}}
{{- end -}}

{{- define "gpu-scaler.prometheusConfig" -}}
{{- with .Values.prometheus -}}
{{- if or .servers .activationQueries }}{{ pick . "servers" "activationQueries" | toYaml }}{{ end -}}
{{- end -}}
{{- end -}}

{{/*
The values under `reports`, with null resolved. An install that is confined to its namespaces may have been made by
someone who can neither add a CRD nor grant rights to one, so it gains nothing unless asked.
*/}}
{{- define "gpu-scaler.reports" -}}
{{- $given := .Values.reports | default dict -}}
{{- $isConfined := and (not (empty .Values.namespaces)) (not .Values.agent.enabled) -}}
{{- $enabled := ternary $given.enabled (or (not $isConfined) (eq (toString $given.installCrd) "true")) (kindIs "bool" $given.enabled) -}}
enabled: {{ $enabled }}
installCrd: {{ ternary $given.installCrd (and $enabled (not $isConfined)) (kindIs "bool" $given.installCrd) }}
{{- end -}}

{{/* Not empty if the scaler's account is confined by a policy, and so may patch pods. A live cluster lists its kinds. */}}
{{- define "gpu-scaler.admissionPolicy" -}}
{{- $group := "admissionregistration.k8s.io/v1" }}
{{- $has := .Capabilities.APIVersions }}
{{- $isServed := or ($has.Has (print $group "/ValidatingAdmissionPolicy")) (not ($has.Has "v1/Pod")) }}
{{- $isClusterWide := or .Values.agent.enabled (not .Values.namespaces) }}
{{- if kindIs "bool" .Values.admissionPolicy | ternary .Values.admissionPolicy (and $isServed $isClusterWide) }}true{{ end }}
{{- end -}}

{{/* Not empty if the scaler writes anything that needs one writer. */}}
{{- define "gpu-scaler.lease" -}}
{{- if or .Values.scaler.healHpa (include "gpu-scaler.reports" . | fromYaml).enabled (include "gpu-scaler.admissionPolicy" .) }}true{{ end }}
{{- end -}}
