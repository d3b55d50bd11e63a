# KEDA's HTTP add-on holds the first request and wakes the workload, and the goal chooses the number of replicas. The
# add-on runs in KEDA's namespace, so it cannot be a gateway, and has a trigger of its own.
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata:
  name: chat
  namespace: ml
spec:
  target: {service: chat, port: 8000}
  rules:
    - hosts: [chat.example.com]
  scalingMetric:
    # So high that this trigger never asks for more than one replica.
    concurrency: {targetValue: 10000}
---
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
    - type: external-push
      metadata:
        scalerAddress: keda-add-ons-http-external-scaler.keda:9090
        interceptorRoute: chat
