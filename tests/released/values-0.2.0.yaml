preset: gpu-operator
image:
  repository: gpu-scaler
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
fullnameOverride: ""
commonLabels: {}
namespaces: []
logLevel: info
logFormat: text
scaler:
  replicas: 2
  healHpa: true
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  extraContainers: []
  serviceAccount:
    annotations: {}
  securityContext: {}
  podSecurityContext: {}
  updateStrategy: {}
  topologySpreadConstraints: null
  podDisruptionBudget:
    enabled: true
    maxUnavailable: null
    minAvailable: null
  tls:
    secretName: ""
    mutual: false
reports:
  enabled: null
  installCrd: null
prometheus:
  url: ""
  servers: []
  secretName: ""
  activationQueries: {}
  allowRawQueries: false
scraping:
  credentials: []
  secretName: ""
defaultSource: ""
agent:
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  privileged: false
  runtimeClassName: null
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {operator: Exists, effect: NoSchedule}
  priorityClassName: ""
  kubeletRoot: /var/lib/kubelet
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  extraContainers: []
  serviceAccount:
    annotations: {}
  securityContext: {}
  podSecurityContext: {}
  updateStrategy: {}
  hostPID: true
  tls:
    source: generated
    issuerRef: {}
    secretName: ""
    serverName: gpu-scaler
networkPolicy:
  enabled: true
  kedaNamespace: keda
  extraIngress: []
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  workloadMetrics: false
  labels: {}
  namespace: monitoring
