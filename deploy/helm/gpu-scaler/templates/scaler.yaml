{{- $name := include "gpu-scaler.name" . }}
{{- $self := list . "scaler" }}
{{- $scaler := .Values.scaler }}
{{- $tls := $scaler.tls }}
{{- $prometheus := .Values.prometheus }}
{{- $hasPrometheus := or $prometheus.url $prometheus.servers }}
{{- $source := .Values.defaultSource | default (and $hasPrometheus (not .Values.agent.enabled) "prometheus") }}
{{- if and (not $hasPrometheus) (or $source $prometheus.activationQueries) (ne .Values.defaultSource "nvml") }}
{{- fail "set prometheus.url or prometheus.servers" }}
{{- end }}
{{- $volumes := dict }}
{{- with $tls.secretName }}{{ $_ := set $volumes "tls" (dict "secret" (dict "secretName" .)) }}{{ end }}
{{- with $prometheus.secretName }}{{ $_ := set $volumes "prometheus" (dict "secret" (dict "secretName" . "optional" true)) }}{{ end }}
{{- if include "gpu-scaler.prometheusConfig" . }}
{{- $_ := set $volumes "config" (dict "configMap" (dict "name" (printf "%s-prometheus" $name))) }}
{{- end }}
{{- $scraping := .Values.scraping | default dict }}
{{- with $scraping.secretName }}{{ $_ := set $volumes "scraping" (dict "secret" (dict "secretName" . "optional" true)) }}{{ end }}
{{- if $scraping.credentials }}
{{- $_ := set $volumes "scrape-config" (dict "configMap" (dict "name" (printf "%s-scraping" $name))) }}
{{- end }}
{{- if and $tls.mutual (not $tls.secretName) }}{{ fail "scaler.tls.mutual needs scaler.tls.secretName" }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "gpu-scaler.metadata" (append $self "") }}
spec:
  replicas: {{ .Values.scaler.replicas }}
  strategy: {{- $scaler.updateStrategy | default (dict "rollingUpdate" (dict "maxSurge" 1 "maxUnavailable" 0)) | toYaml | nindent 4 }}
  selector:
    matchLabels: {{- include "gpu-scaler.selector" $self | nindent 6 }}
  template:
    {{- include "gpu-scaler.pod" $self | nindent 4 }}
      serviceAccountName: {{ $name }}
      {{- $podDefaults := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "seccompProfile" (dict "type" "RuntimeDefault") }}
      securityContext: {{- include "gpu-scaler.overridden" (list $podDefaults $scaler.podSecurityContext) | nindent 8 }}
      {{- with .Values.scaler.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.scaler.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $spread := $scaler.topologySpreadConstraints }}
      {{- if kindIs "invalid" $spread }}
      {{- $spread = list }}
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      {{- $spread = append $spread (dict "topologyKey" . "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" "matchLabelKeys" (list "pod-template-hash")) }}
      {{- end }}
      {{- end }}
      {{- with $spread }}
      topologySpreadConstraints:
        {{- range . }}
        {{- $ownPods := dict "labelSelector" (dict "matchLabels" (include "gpu-scaler.selector" $self | fromYaml)) }}
        - {{- include "gpu-scaler.overridden" (list $ownPods .) | nindent 10 }}
        {{- end }}
      {{- end }}
      containers:
        - name: scaler
          {{- include "gpu-scaler.image" . | nindent 10 }}
          args:
            - serve
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - --listen=:6000
            - --http-listen=:6002
            - --peers={{ $name }}-replicas:6002
            - --shutdown-delay=5s
            - --heal-hpa={{ .Values.scaler.healHpa }}
            {{- if (include "gpu-scaler.reports" . | fromYaml).enabled }}
            - --reports
            {{- end }}
            {{- if include "gpu-scaler.admissionPolicy" . }}
            - --deletion-costs
            {{- end }}
            {{- if include "gpu-scaler.lease" . }}
            - --lease={{ .Release.Namespace }}/{{ $name }}
            {{- end }}
            {{- if .Values.monitoring.workloadMetrics }}
            - --workload-metrics
            {{- end }}
            {{- if .Values.agent.enabled }}
            - --agent-listen=:6001
            - --agent-service-account={{ .Release.Namespace }}/{{ $name }}-agent
            - --agent-tls-secret={{ .Release.Namespace }}/{{ include "gpu-scaler.agentTlsSecret" . }}
            - --agent-ca-configmap={{ $name }}-agent-ca
            {{- else }}
            - --agent-listen=127.0.0.1:6001
            {{- end }}
            {{- with $prometheus.url }}
            - {{ printf "--prometheus-url=%s" . | quote }}
            {{- end }}
            {{- if $volumes.config }}
            - --prometheus-config=/etc/gpu-scaler-config/config.yaml
            {{- end }}
            {{- if $scraping.credentials }}
            - --scrape-config=/etc/gpu-scaler-scrape-config/config.yaml
            {{- end }}
            {{- with $source }}
            - --default-source={{ . }}
            {{- end }}
            {{- if $prometheus.allowRawQueries }}
            - --allow-raw-queries
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if $tls.secretName }}
            - --tls-cert-file=/etc/gpu-scaler-tls/tls.crt
            - --tls-key-file=/etc/gpu-scaler-tls/tls.key
            {{- end }}
            {{- if $tls.mutual }}
            - --tls-client-ca-file=/etc/gpu-scaler-tls/ca.crt
            {{- end }}
            {{- with .Values.scaler.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with $scaler.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 6000}
            - {name: agents, containerPort: 6001}
            - {name: http, containerPort: 6002}
          {{- include "gpu-scaler.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.scaler.resources | nindent 12 }}
          {{- $defaults := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
          securityContext: {{- include "gpu-scaler.overridden" (list $defaults $scaler.securityContext) | nindent 12 }}
          {{- if or $volumes $scaler.extraVolumeMounts }}
          volumeMounts:
            {{- range $volume, $_ := $volumes }}
            - {name: {{ $volume }}, mountPath: /etc/gpu-scaler-{{ $volume }}, readOnly: true}
            {{- end }}
            {{- with $scaler.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
        {{- with $scaler.extraContainers }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- if or $volumes $scaler.extraVolumes }}
      volumes:
        {{- range $volume, $from := $volumes }}
        - {{ set $from "name" $volume | toJson }}
        {{- end }}
        {{- with $scaler.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- end }}
---
# KEDA's address.
apiVersion: v1
kind: Service
{{ include "gpu-scaler.metadata" (append $self "") }}
spec:
  selector: {{- include "gpu-scaler.selector" $self | nindent 4 }}
  ports:
    - {name: grpc, port: 6000, targetPort: grpc}
---
# Agents find every replica here, and warm a new one before it is ready.
apiVersion: v1
kind: Service
{{ include "gpu-scaler.metadata" (append $self "-replicas") }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "gpu-scaler.selector" $self | nindent 4 }}
  ports:
    - {name: tls-agents, port: 6001, targetPort: agents}
    - {name: http, port: 6002, targetPort: http}
