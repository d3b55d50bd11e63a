# Behind vLLM production-stack's router. It holds no request: while the workload is at zero it refuses them, and the first
# one wakes the workload. Clients have to retry until the model has loaded.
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
        scalerAddress: gpu-scaler.keda:6000
        ttft: 2s
        gateway: vllm-router-service
        gatewayModel: chat
