groups:
  - name: gpu-scaler
    rules:
      - alert: GpuScalerDown
        expr: absent(up{job="gpu-scaler"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scaler replica is up, so GPU workloads keep the replicas that they have. Run gpu-scaler doctor -A.
      - alert: GpuScalerCannotReadKubernetes
        expr: min by (namespace) (gpu_scaler_check{name="kubernetes"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A scaler replica cannot read the cluster, so its values fail. Run gpu-scaler doctor -A.
      - alert: GpuScalerTriggersFailing
        expr: sum by (namespace) (gpu_scaler_triggers{state="failing"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some triggers have no value, so their workloads do not scale. Run gpu-scaler doctor -A.
      - alert: GpuScalerInvalidTrigger
        expr: sum by (namespace) (increase(gpu_scaler_calls_total{code="INVALID_ARGUMENT"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: KEDA keeps asking about a trigger that is not valid. Run gpu-scaler doctor -A.
      - alert: GpuScalerPodsSilent
        expr: sum by (namespace) (gpu_scaler_pods{state="silent"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some Ready pods have no readings, and each keeps a replica. Run gpu-scaler doctor -A.
      - alert: GpuScalerNodesFaulty
        expr: max by (namespace) (gpu_scaler_nodes{state="faulty"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: NVML does not work on some nodes. Run gpu-scaler doctor -A.
      - alert: GpuScalerHealingRepeatedly
        expr: sum by (namespace) (increase(gpu_scaler_heals_total[30m])) > 3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: An HPA keeps losing its metric, or does not get it back. Run gpu-scaler doctor -A.
