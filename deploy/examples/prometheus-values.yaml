# Chart values for an install with no DaemonSet. It needs only a Role in "ml", and passes Pod Security "restricted".
#   helm install gpu-scaler deploy/helm/gpu-scaler -n ml -f prometheus-values.yaml
agent:
  enabled: false
namespaces: [ml]
prometheus:
  url: http://prometheus-operated.monitoring:9090
  activationQueries:
    gateway: sum(gateway_requests_pending{namespace="$namespace",service="$name"})
