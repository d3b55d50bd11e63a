# Lets the scaler read the pods' metrics. Add it only where another NetworkPolicy already isolates these pods:
# on its own it would shut out everyone else.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-gpu-scaler
spec:
  podSelector:
    matchLabels: {app: chat}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: keda}
          podSelector:
            matchLabels: {app.kubernetes.io/name: gpu-scaler, app.kubernetes.io/component: scaler}
