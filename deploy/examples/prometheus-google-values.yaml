# Chart values for Google Cloud Managed Service for Prometheus, through the frontend of
# https://github.com/GoogleCloudPlatform/prometheus-engine. Google's service account needs roles/monitoring.viewer,
# and must be bound to the ServiceAccount gpu-scaler in the namespace keda with Workload Identity.
# Replace the words in capitals. PROXY_IMAGE is the image that the proxy's project names.
prometheus:
  url: http://127.0.0.1:9090
scaler:
  serviceAccount:
    annotations: {iam.gke.io/gcp-service-account: GOOGLE_SERVICE_ACCOUNT}
  extraContainers:
    - name: proxy
      image: PROXY_IMAGE
      args: ["--web.listen-address=127.0.0.1:9090", --query.project-id=PROJECT_ID]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
