{{- if .Values.agent.enabled }}
{{- $name := include "gpu-scaler.name" . }}
{{- $self := list . "agent" }}
{{- $agent := .Values.agent }}
{{- $preset := get (.Files.Get "presets.yaml" | fromYaml) .Values.preset }}
{{- $privileged := or $agent.privileged $preset.privileged ($agent.securityContext).privileged -}}
# It has no permissions. Its token only proves to the scaler which node is speaking.
{{ include "gpu-scaler.serviceAccount" (append $self "-agent") }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "gpu-scaler.metadata" (append $self "-agent") }}
spec:
  # The old agent reports until the new one has been heard for a while, so a roll-out leaves no gap.
  minReadySeconds: 5
  updateStrategy: {{- $agent.updateStrategy | default (dict "rollingUpdate" (dict "maxSurge" "10%" "maxUnavailable" 0)) | toYaml | nindent 4 }}
  selector:
    matchLabels: {{- include "gpu-scaler.selector" $self | nindent 6 }}
  template:
    {{- include "gpu-scaler.pod" $self | nindent 4 }}
      serviceAccountName: {{ $name }}-agent
      terminationGracePeriodSeconds: 5
      # NVML names processes by the host's PIDs, and their cgroups say whose they are.
      hostPID: {{ ne (toString $agent.hostPID) "false" }}
      {{- with $agent.podSecurityContext }}
      securityContext: {{- include "gpu-scaler.overridden" (list dict .) | nindent 8 }}
      {{- end }}
      {{- with ternary $agent.runtimeClassName $preset.runtimeClassName (kindIs "string" $agent.runtimeClassName) }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      {{- $nodes := ternary $agent $preset (not (and (empty $agent.nodeSelector) (empty $agent.affinity))) }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($nodes.nodeSelector | default dict) | toYaml | nindent 8 }}
      {{- with $nodes.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $nodes.nodes }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: {{- toYaml . | nindent 14 }}
      {{- end }}
      containers:
        - name: agent
          {{- include "gpu-scaler.image" . | nindent 10 }}
          args:
            - agent
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - --http-listen=:6002
            - --scalers={{ $name }}-replicas:6001
            - --server-name={{ ternary "gpu-scaler" $agent.tls.serverName (eq $agent.tls.source "generated") }}
            - --ca-file=/etc/gpu-scaler/ca.crt
            - --token-file=/etc/gpu-scaler/token
            {{- if $preset.driverPath }}
            - --nvml-library=/usr/local/nvidia/lib64/libnvidia-ml.so.1
            {{- end }}
            {{- with $agent.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: GPU_SCALER_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- if $preset.driverPath }}
            # For `gpu-scaler gpus`, when someone runs it in this container.
            - {name: GPU_SCALER_NVML_LIBRARY, value: /usr/local/nvidia/lib64/libnvidia-ml.so.1}
            {{- end }}
            # The kubelet's folder is the only one of the host that the agent can see.
            - {name: GPU_SCALER_NVML_PAUSE_FILE, value: /var/lib/kubelet/pod-resources/gpu-scaler.pause}
            # It sees every GPU without taking one, and asks for NVML alone. Under CDI it gets CUDA as well.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if $privileged }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- with $agent.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 6002}
          {{- include "gpu-scaler.probes" . | nindent 10 }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          {{- $confined := dict "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")) "seccompProfile" (dict "type" "RuntimeDefault") }}
          {{- $defaults := merge (dict "runAsUser" 0 "readOnlyRootFilesystem" true) (ternary (dict "privileged" true) $confined (not (empty $privileged))) }}
          # The kubelet's socket belongs to root.
          securityContext: {{- include "gpu-scaler.overridden" (list $defaults $agent.securityContext) | nindent 12 }}
          volumeMounts:
            - {name: credentials, mountPath: /etc/gpu-scaler, readOnly: true}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if $preset.driverPath }}
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
            {{- end }}
            {{- with $agent.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- with $agent.extraContainers }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
        - name: credentials
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: gpu-scaler, expirationSeconds: 3600}
              # Naming the key makes the kubelet wait until the scaler has written it.
              - configMap:
                  name: {{ $name }}-agent-ca
                  items: [{key: ca.crt, path: ca.crt}]
        # The folder, since the kubelet makes a new socket when it restarts.
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" (trimSuffix "/" $agent.kubeletRoot) | quote }}, type: Directory}
        {{- with $preset.driverPath }}
        - name: driver
          hostPath: {path: {{ . }}}
        {{- end }}
        {{- with $agent.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
