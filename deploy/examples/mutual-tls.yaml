# For a chart installed with scaler.tls.secretName and scaler.tls.mutual=true.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: gpu-scaler
spec:
  secretTargetRef:
    - {parameter: caCert, name: gpu-scaler-client, key: ca.crt}
    - {parameter: tlsClientCert, name: gpu-scaler-client, key: tls.crt}
    - {parameter: tlsClientKey, name: gpu-scaler-client, key: tls.key}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
spec:
  scaleTargetRef: {name: chat}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: external-push
      authenticationRef: {name: gpu-scaler}
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        targetValue: "70"
