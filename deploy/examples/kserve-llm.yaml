# KServe makes the Deployment chat-kserve, and the ScaledObject chat-kserve-keda with this trigger.
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata:
  name: chat
  namespace: ml
spec:
  model: {uri: "hf://Qwen/Qwen3-8B", name: chat}
  scaling:
    minReplicas: 1
    maxReplicas: 8
    keda:
      triggers:
        - type: external-push
          metadata:
            scalerAddress: gpu-scaler.keda:6000
            ttft: 2s
  template:
    # KServe lets vLLM drain for all but 20 s of this.
    terminationGracePeriodSeconds: 320
    containers:
      - name: main
        resources:
          limits: {nvidia.com/gpu: "1"}
