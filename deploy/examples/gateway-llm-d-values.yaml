# Chart values that let triggers in "ml" use the token from gateway-llm-d-reader.yaml.
#   helm upgrade gpu-scaler deploy/helm/gpu-scaler -n keda --reuse-values -f gateway-llm-d-values.yaml
scraping:
  secretName: metrics-reader
  credentials:
    - name: endpoint-picker
      namespaces: [ml]
      bearerTokenFile: /etc/gpu-scaler-scraping/token
