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
        # The GPUs of these nodes belong to virtual machines.
        - &not-for-vms {key: nvidia.com/gpu.workload.config, operator: NotIn, values: [vm-passthrough, vm-vgpu]}
        - &no-passthrough {key: nvidia.com/gpu.deploy.vfio-manager, operator: NotIn, values: ["true"]}
        - &no-vgpu {key: nvidia.com/gpu.deploy.vgpu-manager, operator: NotIn, values: ["true"]}

# From Operator 26.7 on, an upgrade also waits for pods that have this label as a nodeSelector.
gpu-operator-client:
  runtimeClassName: nvidia
  nodeSelector: {nvidia.com/gpu.deploy.client: "true"}
  nodes:
    - matchExpressions: [*not-for-vms, *no-passthrough, *no-vgpu]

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
    - matchExpressions: [{key: eks.amazonaws.com/instance-gpu-manufacturer, operator: In, values: [nvidia]}]
    # Before Kubernetes 1.35, a managed node group has no label for its GPUs but the instance type.
    - matchExpressions:
        - key: node.kubernetes.io/instance-type
          operator: In
          values: [
            g4dn.xlarge, g4dn.2xlarge, g4dn.4xlarge, g4dn.8xlarge, g4dn.12xlarge, g4dn.16xlarge, g4dn.metal,
            g5.xlarge, g5.2xlarge, g5.4xlarge, g5.8xlarge, g5.12xlarge, g5.16xlarge, g5.24xlarge, g5.48xlarge,
            g5g.xlarge, g5g.2xlarge, g5g.4xlarge, g5g.8xlarge, g5g.16xlarge, g5g.metal,
            g6.xlarge, g6.2xlarge, g6.4xlarge, g6.8xlarge, g6.12xlarge, g6.16xlarge, g6.24xlarge, g6.48xlarge,
            g6e.xlarge, g6e.2xlarge, g6e.4xlarge, g6e.8xlarge, g6e.12xlarge, g6e.16xlarge, g6e.24xlarge, g6e.48xlarge,
            gr6.4xlarge, gr6.8xlarge, p3.2xlarge, p3.8xlarge, p3.16xlarge, p3dn.24xlarge, p4d.24xlarge, p4de.24xlarge,
            p5.4xlarge, p5.48xlarge, p5e.48xlarge, p5en.48xlarge, p6-b200.48xlarge]

aks:
  nodeSelector: {kubernetes.azure.com/accelerator: nvidia}

none: {}
