# Shares 16 GPUs between the namespaces ml and batch. ml takes up to 14 when it needs them, and batch has the rest.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: gpu-important}
value: 100000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: gpu-spare}
value: 100
preemptionPolicy: Never
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: gpus, namespace: ml}
spec:
  hard: {requests.nvidia.com/gpu: "14"}
---
# Any pod may name any class, unless a quota forbids it.
apiVersion: v1
kind: ResourceQuota
metadata: {name: no-important-pods, namespace: batch}
spec:
  hard: {pods: "0"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [gpu-important]}
