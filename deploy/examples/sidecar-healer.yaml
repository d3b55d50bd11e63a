# Lets the sidecars of sidecar.yaml restore their metric when KEDA has built the HPA without it.
#   kubectl apply -f sidecar-healer.yaml
#   kubectl -n ml patch deployment chat --patch-file sidecar-healer.patch.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: chat
  namespace: ml
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: chat-gpu-scaler
  namespace: ml
rules:
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], resourceNames: [keda-hpa-chat], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: chat-gpu-scaler
  namespace: ml
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: chat-gpu-scaler}
subjects:
  - {kind: ServiceAccount, name: chat, namespace: ml}
