# Each pool has a ScaledObject of its own. Neither pool's page can support ttft. Only one pool names the gateway, so
# that a held request is counted once.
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
        gatewayModel: chat
---
# A prefill pod's GPU is busy only while it reads a prompt, so here utilization does follow the load.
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
        metric: gpu_utilization
        targetValue: "60"
