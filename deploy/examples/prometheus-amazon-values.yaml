# Chart values for Amazon Managed Service for Prometheus, through https://github.com/awslabs/aws-sigv4-proxy.
# The IAM role needs aps:QueryMetrics, and must trust the ServiceAccount gpu-scaler in the namespace keda.
# Replace the words in capitals. PROXY_IMAGE is the image that the proxy's project names.
prometheus:
  url: http://127.0.0.1:8005/workspaces/WORKSPACE_ID
scaler:
  serviceAccount:
    annotations: {eks.amazonaws.com/role-arn: ROLE_ARN}
  extraContainers:
    - name: proxy
      image: PROXY_IMAGE
      args: [--name, aps, --region, REGION, --host, aps-workspaces.REGION.amazonaws.com, --port, "127.0.0.1:8005"]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
