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
  # With monitoring.workloadMetrics, each of these names its workload. Without, one alert stands for all workloads.
  - name: gpu-scaler-conditions
    rules:
      - alert: GpuScalerInvalidTrigger
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="InvalidTrigger"})
          or on (namespace) (max by (namespace) (gpu_scaler_conditions{condition="InvalidTrigger"}) > 0
            or sum by (namespace) (increase(gpu_scaler_calls_total{code="INVALID_ARGUMENT"}[10m])) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A trigger is refused, so it does not scale its workload. Run gpu-scaler doctor -A.
      - alert: GpuScalerNoReplicaServing
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="NoReplicaServing"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="NoReplicaServing"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A workload has replicas, and none of them is serving. Run gpu-scaler doctor -A.
      - alert: GpuScalerCannotWake
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="CannotWake"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="CannotWake"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A workload may go to zero, and nothing is sure to wake it. Run gpu-scaler doctor -A.
      - alert: GpuScalerShortOfGPUs
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="ShortOfGPUs"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="ShortOfGPUs"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A workload has pods for which there are no GPUs. Run gpu-scaler doctor -A.
      - alert: GpuScalerAtMaximum
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="AtMaximum"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="AtMaximum"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A workload needs more replicas than its maxReplicaCount. Run gpu-scaler doctor -A.
      - alert: GpuScalerPodsSilent
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="PodsSilent"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="PodsSilent"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some Ready pods have no readings, and each keeps a replica. Run gpu-scaler doctor -A.
      - alert: GpuScalerGoalOutOfReach
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="GoalOutOfReach"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="GoalOutOfReach"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No number of replicas would meet a latency goal. Run gpu-scaler doctor -A.
      - alert: GpuScalerGoalMissed
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="GoalMissed"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="GoalMissed"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A latency goal is being missed. Run gpu-scaler doctor -A.
      - alert: GpuScalerCannotDrain
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="CannotDrain"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="CannotDrain"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A workload's pods would cut requests, so its busy replicas are kept. Run gpu-scaler doctor -A.
      - alert: GpuScalerPodsFailing
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="PodsFailing"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="PodsFailing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some of a workload's pods crash or cannot start. Run gpu-scaler doctor -A.
      - alert: GpuScalerPodStuck
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="PodStuck"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="PodStuck"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pod takes requests, and is hung or far slower than its peers. Run gpu-scaler doctor -A.
      - alert: GpuScalerMetricNotFalling
        expr: |
          max by (namespace, workload_namespace, workload) (gpu_scaler_workload_condition{condition="MetricNotFalling"})
          or on (namespace) max by (namespace) (gpu_scaler_conditions{condition="MetricNotFalling"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A trigger's metric does not follow the load. Run gpu-scaler doctor -A.
