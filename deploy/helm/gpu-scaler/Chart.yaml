apiVersion: v2
name: gpu-scaler
description: A KEDA external scaler for GPU workloads, with an NVML agent on each GPU node
type: application
version: 0.3.0
appVersion: "0.3.0"
# Tokens name their node from 1.30 on.
kubeVersion: ">=1.30.0-0"
keywords: [keda, gpu, autoscaling, nvml]
