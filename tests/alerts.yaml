# For `promtool test rules`. In the first hour there are only passing blips, and no alert may fire. Then all goes wrong.
rule_files: [../deploy/helm/gpu-scaler/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="gpu-scaler"}', values: 1x59 0x120}
      - {series: 'gpu_scaler_check{name="kubernetes"}', values: 1x59 0x120}
      - {series: 'gpu_scaler_triggers{state="failing"}', values: 0x29 1 0x29 1x120}
      - {series: 'gpu_scaler_calls_total{code="INVALID_ARGUMENT"}', values: 0x29 1x30 2+1x120}
      - {series: 'gpu_scaler_pods{state="silent"}', values: 0x29 2x5 0x24 2x120}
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
