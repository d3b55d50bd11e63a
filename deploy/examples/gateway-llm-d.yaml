# Behind llm-d's endpoint picker, with its flowControl gate on. Requests that it holds count as waiting, and one of them
# wakes the workload from zero. gateway-llm-d-router.yaml sets the picker up for that.
# The picker's page needs a token: gateway-llm-d-reader.yaml makes one, and gateway-llm-d-values.yaml gives it its name.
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
        gateway: chat-epp
        gatewayCredentials: endpoint-picker
