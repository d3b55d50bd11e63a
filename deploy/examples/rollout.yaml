# Any kind with /scale works. With workloadRef, target the Rollout and not its Deployment, which has 0 replicas.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: transcode
spec:
  scaleTargetRef: {apiVersion: argoproj.io/v1alpha1, kind: Rollout, name: transcode}
  minReplicaCount: 2
  maxReplicaCount: 20
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        metric: gpu_encoder
        targetValue: "60"
        aggregation: max
        container: ffmpeg
        window: 1m
