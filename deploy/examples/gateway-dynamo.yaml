# The component Worker of the DynamoGraphDeployment chat, which has scalingAdapter set.
# The frontend's gauges include the workers' requests, and each request is counted once. It
# counts nothing while it has no worker, so it cannot wake one: keep minReplicaCount at 1.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
  namespace: ml
spec:
  scaleTargetRef: {apiVersion: nvidia.com/v1alpha1, kind: DynamoGraphDeploymentScalingAdapter, name: chat-worker}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        metric: requests
        targetValue: "24"
        gateway: chat-frontend
        gatewayModel: chat
