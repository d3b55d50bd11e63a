# Chart values for Azure Monitor managed service for Prometheus, through https://github.com/Azure/aad-auth-proxy.
# The managed identity needs the role Monitoring Data Reader on the workspace, and must be assigned to the scaler's nodes.
# Replace the words in capitals. PROXY_IMAGE is the image that the proxy's project names.
prometheus:
  url: http://127.0.0.1:8081
scaler:
  extraContainers:
    - name: proxy
      image: PROXY_IMAGE
      env:
        - {name: TARGET_HOST, value: WORKSPACE_QUERY_ENDPOINT}
        - {name: AUDIENCE, value: "https://prometheus.monitor.azure.com/.default"}
        - {name: IDENTITY_TYPE, value: userassigned}
        - {name: AAD_CLIENT_ID, value: CLIENT_ID}
        - {name: LISTENING_PORT, value: "8081"}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
