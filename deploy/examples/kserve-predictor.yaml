# An InferenceService takes no trigger, so a ScaledObject scales the Deployment that KServe makes for it.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: detect
  namespace: ml
  annotations:
    serving.kserve.io/deploymentMode: Standard
    serving.kserve.io/autoscalerClass: external
spec:
  predictor:
    model:
      modelFormat: {name: onnx}
      storageUri: pvc://models/detect
      resources:
        limits: {nvidia.com/gpu: "1"}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: detect
  namespace: ml
spec:
  scaleTargetRef: {name: detect-predictor}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        metric: gpu_utilization
        targetValue: "70"
