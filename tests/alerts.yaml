# For `promtool test rules`. In the first hour there are only passing blips, and no alert may fire. Then all goes wrong.
rule_files: [../deploy/helm/gpu-scaler/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="gpu-scaler"}', values: 1x59 0x120}
      - {series: 'gpu_scaler_check{name="kubernetes"}', values: 1x59 0x120}
      - {series: 'gpu_scaler_triggers{state="failing"}', values: 0x29 1 0x29 1x120}
      - {series: 'gpu_scaler_calls_total{code="INVALID_ARGUMENT"}', values: 0x29 1x30 2+1x120}
      - {series: 'gpu_scaler_conditions{condition="NoReplicaServing"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_conditions{condition="CannotWake"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_conditions{condition="ShortOfGPUs"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_conditions{condition="AtMaximum"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_conditions{condition="PodsSilent"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_conditions{condition="GoalOutOfReach"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_conditions{condition="GoalMissed"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_conditions{condition="PodsFailing"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_conditions{condition="PodStuck"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_conditions{condition="MetricNotFalling"}', values: 0x29 2x3 0x26 2x120}
      - {series: 'gpu_scaler_nodes{state="faulty"}', values: 0x29 1x5 0x24 1x120}
      - {series: 'gpu_scaler_heals_total', values: 0x29 1x30 2+1x120}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="GpuScalerDown"}', value: 1}
          - {labels: '{alertname="GpuScalerCannotReadKubernetes"}', value: 1}
          - {labels: '{alertname="GpuScalerTriggersFailing"}', value: 1}
          - {labels: '{alertname="GpuScalerInvalidTrigger"}', value: 1}
          - {labels: '{alertname="GpuScalerPodsSilent"}', value: 1}
          - {labels: '{alertname="GpuScalerNodesFaulty"}', value: 1}
          - {labels: '{alertname="GpuScalerHealingRepeatedly"}', value: 1}
          - {labels: '{alertname="GpuScalerNoReplicaServing"}', value: 1}
          - {labels: '{alertname="GpuScalerCannotWake"}', value: 1}
          - {labels: '{alertname="GpuScalerShortOfGPUs"}', value: 1}
          - {labels: '{alertname="GpuScalerAtMaximum"}', value: 1}
          - {labels: '{alertname="GpuScalerGoalOutOfReach"}', value: 1}
          - {labels: '{alertname="GpuScalerGoalMissed"}', value: 1}
          - {labels: '{alertname="GpuScalerPodsFailing"}', value: 1}
          - {labels: '{alertname="GpuScalerPodStuck"}', value: 1}
          - {labels: '{alertname="GpuScalerMetricNotFalling"}', value: 1}
  # With series for each workload, two replicas give one alert, which names the workload.
  - interval: 1m
    input_series:
      - {series: 'gpu_scaler_conditions{namespace="keda", pod="a", condition="AtMaximum"}', values: 1x30}
      - series: gpu_scaler_workload_condition{namespace="keda", pod="a", workload_namespace="ml", workload="chat", condition="AtMaximum"}
        values: 1x30
      - series: gpu_scaler_workload_condition{namespace="keda", pod="b", workload_namespace="ml", workload="chat", condition="AtMaximum"}
        values: 1x30
    promql_expr_test:
      - expr: count by (alertname, workload_namespace, workload) (ALERTS{alertname!="GpuScalerDown", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GpuScalerAtMaximum", workload_namespace="ml", workload="chat"}', value: 1}
  # The dashboard's GPU-hours, for 4 GPUs over 4 hours. KEDA moves to replica b, and then to c, which has just started.
  - interval: 30s
    input_series:
      - {series: 'gpu_scaler_workload_gpu_allocated_seconds_total{pod="a"}', values: 0+120x180}
      - {series: 'gpu_scaler_workload_gpu_allocated_seconds_total{pod="b"}', values: _x176 21120+120x150}
      - {series: 'gpu_scaler_workload_gpu_allocated_seconds_total{pod="c"}', values: _x328 0+120x200}
    promql_expr_test:
      - expr: abs(sum_over_time(max (rate(gpu_scaler_workload_gpu_allocated_seconds_total[3m]))[4h:1m]) / 60 - 16) < bool 0.02 * 16
        eval_time: 4h10m30s
        exp_samples: [{labels: '{}', value: 1}]
