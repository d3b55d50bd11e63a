# Each row is the metric's name in the HPA, its target, and the trigger's metadata. The test fills in $URL.

# The defaults.
- [gpu_utilization, 70, {}]

# Metrics.
- [gpu_utilization, 50, {metric: gpu_utilization, targetValue: "50%"}]
- [gpu_sm_activity, 50, {metric: gpu_sm_activity, targetValue: "50%"}]
- [gpu_tensor_activity, 50, {metric: gpu_tensor_activity, targetValue: "50%"}]
- [gpu_memory_bandwidth, 50, {metric: gpu_memory_bandwidth, targetValue: "50%"}]
- [gpu_memory_used, 50, {metric: gpu_memory_used, targetValue: "50%"}]
- [gpu_memory_used_mib, 50, {metric: gpu_memory_used_mib, targetValue: "50"}]
- [gpu_encoder, 50, {metric: gpu_encoder, targetValue: "50%"}]
- [gpu_decoder, 50, {metric: gpu_decoder, targetValue: "50%"}]
- [gpu_power_watts, 50, {metric: gpu_power_watts, targetValue: "50"}]
- [gpu_temperature_celsius, 50, {metric: gpu_temperature_celsius, targetValue: "50"}]
- [gpu_pcie_mibps, 50, {metric: gpu_pcie_mibps, targetValue: "50"}]
- [gpu_nvlink_mibps, 50, {metric: gpu_nvlink_mibps, targetValue: "50"}]
- [requests, 50, {metric: requests, targetValue: "50"}]
- [requests_waiting, 50, {metric: requests_waiting, targetValue: "50"}]
- [request_rate, 50, {metric: request_rate, targetValue: "50"}]
- [queue_wait_ms, 50, {metric: queue_wait_ms, targetValue: "50"}]
- [kv_cache_used, 50, {metric: kv_cache_used, targetValue: "50%"}]
- [series, 5, {series: 'jobs{queue="a"}', targetValue: "5"}]
- [series, 5, {series: 'rate(jobs_total{queue=~"a|b"})', targetValue: "5"}]
- [query, 5, {query: sum(jobs), targetValue: "5"}]
- [my-load_1.a, 70, {metricName: My-Load_1.a}]

# Targets.
- [gpu_utilization, 0.001, {targetValue: "0.001"}]
- [gpu_utilization, 70.5, {targetValue: "70.5"}]
- [requests, 1000000000, {metric: requests, targetValue: "1e9"}]
- [gpu_utilization, 70, {activationTargetValue: "0"}]
- [gpu_utilization, 70, {activationTargetValue: "5%"}]

# Other spellings.
- [gpu_utilization, 60, {threshold: "60", activationThreshold: "5"}]
- [gpu_utilization, 60, {threshold: "60", targetValue: "60.0"}]
- [gpu_sm_activity, 60, {METRIC: GPU-SM-Activity, " targetvalue ": " 60 ", Aggregation: MAX}]
- [requests, 8, {metricFromEnv: requests, targetValueFromEnv: "8"}]

# Time and policy.
- [gpu_utilization, 70, {window: 1s}]
- [gpu_utilization, 70, {window: 5m}]
- [gpu_utilization, 70, {window: 1m30s}]
- [gpu_utilization, 70, {window: "30"}]
- [gpu_utilization, 70, {policy: plain}]
- [gpu_utilization, 5, {policy: forecast, metric: gpu_utilization, targetValue: "5"}]
- [gpu_sm_activity, 5, {policy: forecast, metric: gpu_sm_activity, targetValue: "5"}]
- [gpu_tensor_activity, 5, {policy: forecast, metric: gpu_tensor_activity, targetValue: "5"}]
- [gpu_memory_bandwidth, 5, {policy: forecast, metric: gpu_memory_bandwidth, targetValue: "5"}]
- [gpu_encoder, 5, {policy: forecast, metric: gpu_encoder, targetValue: "5"}]
- [gpu_decoder, 5, {policy: forecast, metric: gpu_decoder, targetValue: "5"}]
- [requests, 5, {policy: forecast, metric: requests, targetValue: "5"}]
- [request_rate, 5, {policy: forecast, metric: request_rate, targetValue: "5"}]
- [kv_cache_used, 5, {policy: forecast, metric: kv_cache_used, targetValue: "5"}]
- [series, 5, {policy: forecast, series: jobs, targetValue: "5"}]
- [gpu_utilization, 70, {scaleToZero: auto}]
- [gpu_utilization, 70, {scaleToZero: always}]

# Which pods and GPUs.
- [gpu_utilization, 70, {aggregation: avg}]
- [gpu_utilization, 70, {aggregation: max}]
- [gpu_utilization, 70, {aggregation: min}]
- [gpu_utilization, 70, {aggregation: sum}]
- [gpu_utilization, 70, {container: main}]
- [gpu_utilization, 70, {podSelector: "app=chat,tier!=test,zone in (a,b),role notin (c),gpu,!spot"}]

# Sources.
- [gpu_utilization, 70, {source: nvml}]
- [requests, 5, {source: pods, metric: requests, targetValue: "5"}]
- [requests, 5, {metric: requests, targetValue: "5", port: "8000", path: /stats}]
- [requests, 5, {metric: requests, targetValue: "5", port: http, path: stats}]
- [gpu_utilization, 70, {source: prometheus}]
- [gpu_utilization, 70, {source: prometheus, aggregation: max, container: main, podSelector: app=chat, window: 2m, policy: forecast}]
- [requests, 5, {source: prometheus, metric: requests, targetValue: "5"}]
- [series, 5, {source: prometheus, series: jobs, targetValue: "5"}]
- [gpu_utilization, 70, {source: prometheus, prometheus: local}]
- [gpu_utilization, 70, {source: prometheus, serverAddress: $URL}]
- [query, 5, {query: sum(jobs), threshold: "5", serverAddress: $URL, ignoreNullValues: "true"}]
- [query, 5, {query: sum(jobs), threshold: "5", serverAddress: $URL, ignoreNullValues: "false"}]

# Latency goals, and chained models.
- [latency_goal, 100, {ttft: 2s, source: prometheus}]
- [latency_goal, 100, {ttft: 1.5s, itl: 50ms, percentile: p99, source: prometheus}]
- [request_rate, 5, {metric: request_rate, targetValue: "5", tritonModel: "a,b", source: prometheus}]

# Waking from zero.
- [gpu_utilization, 70, {activationQuery: sum(pending)}]
- [gpu_utilization, 70, {activationQueryName: gateway, prometheus: local}]
- [requests, 5, {metric: requests, targetValue: "5", activationQuery: sum(pending), serverAddress: $URL}]

# KEDA's own keys.
- [gpu_utilization, 70, {scalerAddress: "gpu-scaler.keda:6000", enableTLS: "true", unsafeSsl: "false"}]
- [gpu_utilization, 70, {tlsCertFile: a, caCert: b, tlsClientCert: c, tlsClientKey: d}]
