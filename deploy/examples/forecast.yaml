# An LLM server that takes minutes to start. Find its target with `gpu-scaler simulate --sweep`.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
spec:
  scaleTargetRef: {name: chat}
  minReplicaCount: 1
  maxReplicaCount: 40
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        metric: requests
        targetValue: "12"        # a little under what one replica runs at once
        policy: forecast
