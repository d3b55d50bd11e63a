preset: gpu-operator
image:
  repository: gpu-scaler
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
fullnameOverride: ""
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
  tls:
    secretName: ""
    mutual: false
prometheus:
  url: ""
  servers: []
  secretName: ""
  activationQueries: {}
  allowRawQueries: false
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
  labels: {}
  namespace: monitoring
