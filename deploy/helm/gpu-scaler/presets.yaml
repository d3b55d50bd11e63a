# What each preset sets for the agents. `nodes` are the terms of a required node affinity.

# The Operator's drain skips DaemonSets. Before it touches a driver or a MIG layout, it sets these labels to
# paused-…, and the agent leaves the node like the Operator's own pods.
gpu-operator:
  runtimeClassName: nvidia
  nodes:
    - matchExpressions:
        - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
        - {key: nvidia.com/gpu.deploy.client, operator: NotIn, values: ["false", paused-for-driver-upgrade, paused-for-mig-change]}
        - {key: nvidia.com/gpu.deploy.device-plugin, operator: NotIn, values: [paused-for-driver-upgrade, paused-for-mig-change]}
        - {key: nvidia.com/gpu.deploy.operator-validator, operator: NotIn, values: [paused-for-driver-upgrade]}
        - {key: nvidia.com/gpu.deploy.operands, operator: NotIn, values: ["false"]}
        - {key: nvidia.com/gpu.workload.config, operator: NotIn, values: [vm-passthrough, vm-vgpu]}

# From Operator 26.7 on, an upgrade also waits for pods that have this label as a nodeSelector.
gpu-operator-client:
  runtimeClassName: nvidia
  nodeSelector: {nvidia.com/gpu.deploy.client: "true"}

# GKE has no NVIDIA runtime: the devices come with privilege, and the library from the host.
gke:
  privileged: true
  driverPath: /home/kubernetes/bin/nvidia
  nodes:
    - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]

eks:
  nodes:
    - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
    - matchExpressions: [{key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: In, values: [nvidia]}]
    - matchExpressions: [{key: k8s.amazonaws.com/accelerator, operator: Exists}]

aks:
  nodeSelector: {kubernetes.azure.com/accelerator: nvidia}

none: {}
