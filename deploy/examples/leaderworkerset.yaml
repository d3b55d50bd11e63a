# Each replica is a leader with its workers. The target is for a whole group, and workers with no metrics page are fine.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
  namespace: ml
spec:
  scaleTargetRef: {apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, name: chat}
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        metric: requests
        targetValue: "64"
