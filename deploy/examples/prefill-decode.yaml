# Each pool has a ScaledObject of its own, and the goal that its own replicas decide.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat-decode
  namespace: ml
spec:
  scaleTargetRef: {name: chat-decode}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        itl: 50ms
        gateway: pools-epp
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat-prefill
  namespace: ml
spec:
  scaleTargetRef: {name: chat-prefill}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        ttft: 2s
        gateway: pools-epp
