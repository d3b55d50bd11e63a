{{- $reports := include "gpu-scaler.reports" . | fromYaml }}
{{- if $reports.installCrd }}
{{- $name := "scalingreports.gpu-scaler.dev" }}
{{- $present := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $annotations := dig "metadata" "annotations" dict $present }}
{{- $owner := list (get $annotations "meta.helm.sh/release-name") (get $annotations "meta.helm.sh/release-namespace") }}
{{- /* Helm refuses an object that is not its release's, so a second install uses the first one's. */}}
{{- if or (not $present) (deepEqual $owner (list .Release.Name .Release.Namespace)) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $name }}
  {{- with .Values.commonLabels }}
  labels: {{- toYaml . | nindent 4 }}
  {{- end }}
  annotations:
    # Removing it would remove every report, those of other installs too.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec: {{- .Files.Get "files/scalingreports.yaml" | nindent 2 }}
{{- end }}
---
# Whoever may view a namespace may read its reports.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpu-scaler.globalName" . }}:view
  labels: {{- include "gpu-scaler.labels" (list . "scaler" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) | nindent 4 }}
rules:
  - {apiGroups: [gpu-scaler.dev], resources: [scalingreports], verbs: [get, list, watch]}
{{- end }}
