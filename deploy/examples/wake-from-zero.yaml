# With prometheus-values.yaml: sleeps when idle, and wakes when the gateway holds a request for it.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
  namespace: ml
spec:
  scaleTargetRef: {name: chat}
  minReplicaCount: 0
  maxReplicaCount: 8
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.ml:6000
        targetValue: "70"
        activationTargetValue: "5"
        activationQueryName: gateway
