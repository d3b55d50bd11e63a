# The test fills in $URL and $FOLDER.
servers:
  - name: mimir
    url: $URL
    headers: {X-Scope-OrgID: gpu-team}
    bearerTokenFile: $FOLDER/secret
    caFile: $FOLDER/ca.crt
    certFile: $FOLDER/tls.crt
    keyFile: $FOLDER/tls.key
    dcgmLabels: {job: nvidia-dcgm-exporter}
  - name: local
    url: $URL/local
    basicAuth: {username: scaler, passwordFile: $FOLDER/secret}
activationQueries:
  gateway: sum(gateway_pending)
