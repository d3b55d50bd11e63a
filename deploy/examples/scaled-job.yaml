# A ScaledJob counts waiting work, so it takes a query. It needs prometheus.allowRawQueries.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: batch
spec:
  maxReplicaCount: 8
  jobTargetRef:
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: worker
            image: my-worker:1
            resources:
              limits: {nvidia.com/gpu: 1}
  triggers:
    - type: external
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        query: sum(batch_tasks_waiting)
        targetValue: "1"
