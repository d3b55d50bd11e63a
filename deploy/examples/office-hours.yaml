# Cron wakes the StatefulSet in the morning. In the evening it goes to zero, but only once its GPUs are idle.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: render
spec:
  scaleTargetRef: {kind: StatefulSet, name: render}
  minReplicaCount: 0
  maxReplicaCount: 6
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        targetValue: "70"
        activationTargetValue: "5"
    - type: cron
      metadata: {timezone: Etc/UTC, start: "0 7 * * 1-5", end: "0 19 * * 1-5", desiredReplicas: "1"}
