# vLLM or SGLang gets the replicas that it needs for 95% of first tokens to come within 2 s. The port, path and engine
# are detected. For another engine, replace ttft with metric: requests and a targetValue.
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
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        ttft: 2s
