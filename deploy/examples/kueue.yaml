# The queue "serving" in the namespace ml, with a quota of 8 GPUs. A workload joins it by a label.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: gpu-nodes}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: serving}
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: ml}
  resourceGroups:
    # Kueue admits no pod that asks for a resource which is not listed here.
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: gpu-nodes
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 8}
            - {name: cpu, nominalQuota: 128}
            - {name: memory, nominalQuota: 1Ti}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: serving, namespace: ml}
spec: {clusterQueue: serving}
