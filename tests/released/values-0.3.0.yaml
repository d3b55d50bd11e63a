# docs/reference/chart.md explains the presets, the certificates and how values combine.

# How agents find GPU nodes and reach NVML there: gpu-operator, gpu-operator-client, gke, eks, aks or none.
preset: gpu-operator

image:
  repository: gpu-scaler
  # Empty for the chart's appVersion.
  tag: ""
  # Pins the image, as in sha256:0123….
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The start of every object's name, and the name of KEDA's Service. Empty for one made from the release's.
fullnameOverride: ""

# For every object and pod. They never enter a selector, so they can change in an upgrade.
commonLabels: {}

# Watch and answer for these namespaces only, with a Role in each. Empty for the whole cluster.
namespaces: []

# A ValidatingAdmissionPolicy confines the scaler to its own annotations. Only with it may the scaler patch pods, so that
# the least busy go first. null is true where the cluster has that kind, and the install has a ClusterRole.
admissionPolicy: null

# error, warn, info or debug.
logLevel: info
# text or json.
logFormat: text

scaler:
  replicas: 2
  # Make KEDA rebuild an HPA that has lost the metric. It takes the right to patch HPAs.
  healHpa: true
  # Enough for 500 nodes; docs/reference/limits.md has the sizes for more.
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  # Added to the container and the pod, in Kubernetes' own form.
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  extraContainers: []
  serviceAccount:
    annotations: {}
  # Each field replaces the chart's own, and null removes it.
  securityContext: {}
  podSecurityContext: {}
  # The Deployment's strategy. Empty for one new pod at a time, with none unavailable.
  updateStrategy: {}
  # null to prefer different nodes and zones. A constraint without a labelSelector gets the scaler's.
  topologySpreadConstraints: null
  podDisruptionBudget:
    enabled: true
    # Give one at most. With neither, maxUnavailable is 1.
    maxUnavailable: null
    minAvailable: null
  # TLS towards KEDA.
  tls:
    # A Secret with tls.crt and tls.key. Empty for plain gRPC.
    secretName: ""
    # Require a client certificate from the authority in that Secret's ca.crt.
    mutual: false

# A ScalingReport for each ScaledObject, and Events when something is wrong. docs/reference/reports.md describes them.
reports:
  # null for true, except in an install with `namespaces` and no agents.
  enabled: null
  # The CRD, and the right of the view role to read reports. null for true, with the same exception.
  installCrd: null

prometheus:
  # Adds Prometheus as a source. Without agents it is the default one.
  url: ""
  # More servers, or one that needs credentials, as docs/guides/prometheus.md describes them.
  servers: []
  # A Secret whose keys those servers can name, as /etc/gpu-scaler-prometheus/KEY.
  secretName: ""
  # Queries that triggers may wake on, by name.
  activationQueries: {}
  # Let triggers run their own PromQL, which can read any namespace's series.
  allowRawQueries: false

# For the metrics pages of engines and gateways that need a token or TLS. docs/guides/scale-to-zero.md describes them.
scraping:
  # Each has a name, the namespaces that may use it, and bearerTokenFile, tls or both.
  credentials: []
  # A Secret whose keys those can name, as /etc/gpu-scaler-scraping/KEY.
  secretName: ""

# For triggers that name no source: nvml or prometheus. Empty for nvml if there are agents.
defaultSource: ""

agent:
  # Without agents there is no DaemonSet, and with `namespaces` nothing outside them.
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  # Needed for MIG slices, and on Bottlerocket. The gke preset turns it on by itself.
  privileged: false
  # null for the preset's.
  runtimeClassName: null
  # When either is given, it replaces the preset's choice of nodes.
  nodeSelector: {}
  affinity: {}
  # GPU nodes' taints go by many names.
  tolerations:
    - {operator: Exists, effect: NoSchedule}
  priorityClassName: ""
  # The kubelet's --root-dir.
  kubeletRoot: /var/lib/kubelet
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  # Added to the container and the pod, in Kubernetes' own form.
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  extraContainers: []
  serviceAccount:
    annotations: {}
  # Each field replaces the chart's own, and null removes it.
  securityContext: {}
  podSecurityContext: {}
  # Empty for new pods on a tenth of the nodes at a time, each starting before the old one stops.
  updateStrategy: {}
  # Without it the agent cannot tell whose a process is, so pods that share a GPU get equal parts of it.
  hostPID: true
  # The certificate on the scaler's port for agents.
  tls:
    # generated: the scaler makes it. cert-manager: from issuerRef. secret: yours, in secretName.
    source: generated
    issuerRef: {}
    # A Secret with tls.crt, tls.key and ca.crt.
    secretName: ""
    # The DNS name in the certificate, for cert-manager and for your own.
    serverName: gpu-scaler

networkPolicy:
  enabled: true
  # Where KEDA's operator runs. Only that namespace, and the release's own, may ask about workloads.
  kedaNamespace: keda
  # More NetworkPolicy ingress rules for the scaler.
  extraIngress: []

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Series for each workload. Whoever reaches /metrics can then see the workloads' names.
  workloadMetrics: false
  # Labels by which your Prometheus selects the first two.
  labels: {}
  # Where that Prometheus runs. With a ServiceMonitor, the NetworkPolicy lets it in.
  namespace: monitoring
