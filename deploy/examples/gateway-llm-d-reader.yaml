# An account that may do nothing but get /metrics. Its token counts as disclosed to each namespace that may use it, and
# it opens the /metrics of the API server and of other components that ask Kubernetes for that right too.
apiVersion: v1
kind: ServiceAccount
metadata: {name: metrics-reader, namespace: keda}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: metrics-reader
  namespace: keda
  annotations: {kubernetes.io/service-account.name: metrics-reader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpu-scaler-metrics-reader}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpu-scaler-metrics-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-scaler-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: metrics-reader, namespace: keda}
---
# The picker checks a token by asking the API server, which its chart lets it do only when Prometheus is turned on.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: chat-epp-checks-tokens}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {kind: ServiceAccount, name: chat-epp, namespace: ml}
