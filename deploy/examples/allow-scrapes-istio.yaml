# Under Istio's STRICT mode the scaler's plain HTTP is refused. Where Istio merges the server's metrics into its own
# page, the scaler finds that page and needs no exception. Otherwise, open the metrics port.
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata:
  name: chat-metrics
spec:
  selector:
    matchLabels: {app: chat}
  mtls: {mode: STRICT}
  portLevelMtls:
    "8000": {mode: PERMISSIVE}
---
# The same port often serves requests too, so callers from outside the mesh get the metrics page alone.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: chat-metrics-only
spec:
  selector:
    matchLabels: {app: chat}
  action: DENY
  rules:
    - from: [{source: {notPrincipals: ["*"]}}]
      to: [{operation: {ports: ["8000"], notPaths: [/metrics]}}]
