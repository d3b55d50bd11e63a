apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: keda-hpa-chat
  annotations:
    gpu-scaler/healed-at: "2026-01-31T03:12:05.123Z"
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chat}
  maxReplicas: 9
  metrics:
    - type: External
      external:
        metric: {name: s0-gpu_utilization}
        target: {type: AverageValue, averageValue: "70"}
