# A ScalingReport of version v1alpha1, with every field. Every later version must read all of it, so never edit it.
apiVersion: gpu-scaler.dev/v1alpha1
kind: ScalingReport
metadata:
  name: chat
  namespace: ml
  ownerReferences:
    - {apiVersion: keda.sh/v1alpha1, kind: ScaledObject, name: chat, uid: 5d0c1a52-6f0e-4a41-9c55-0b1f6f1d7a10}
status:
  updated: "2026-12-29T03:17:20Z"
  summary:
    replicas: 8
    serving: 8
    wanted: 11
    metric: latency_goal
    load: 1037.5
    target: 100
    state: Failing
    goalMet: 91.0%
    problems: AtMaximum
    gpuHours: 61.5
  conditions:
    - &capped
      type: AtMaximum
      status: "True"
      reason: LoadAboveMaximum
      message: the load needs 11 replicas, and maxReplicaCount is 8; raise maxReplicaCount to 11, or send the workload less work
      fix: raise maxReplicaCount to 11, or send the workload less work
      lastTransitionTime: "2026-12-29T03:12:20Z"
  gpuUsage:
    since: "2026-12-28T15:00:00Z"
    until: "2026-12-29T03:17:19.25Z"
    gpus: 8
    allocatedSeconds: 221400
    measuredSeconds: 220000.5
    idleSeconds: 13200
    uncountedSeconds: 0
  triggers:
    "0":
      updated: "2026-12-29T03:17:19Z"
      conditions: [*capped]
      current:
        metric: latency_goal
        source: pods
        target: 100
        windowSeconds: 15
        state: Measured
        replicas: 8
        serving: 8
        decision:
          value: 1037.5
          held: false
          load: 1037.5
          wanted: 11
          active: true
          activity: "active: the load is above activationTargetValue"
          rule: "above the target: never fewer"
          arithmetic: [the work of the last 1m would fill 8.30 replicas, 8.30 / 80% full x 100 = 1037.5]
          proposal: 11
          withinTolerance: false
        batching:
          confidence: sure
          requestsPerSecondPerReplica: 1.9
          idleGapSeconds: 0.024
          batchLimit: 32
          kvCacheRequests: 210
          fullPercent: 99.5
          hardlyDecodes: false
        goal:
          percentile: 95
          aimFullPercent: 80
          starved: true
          lacksBuckets: false
          mixesUnstreamed: false
          latencies:
            - {key: ttft, goalSeconds: 2, metPercent: 91, metPercentRange: [88, 92], boundBelowSeconds: 1, boundAboveSeconds: 2.5}
            - {key: itl, goalSeconds: 0.02, outOfReach: even an idle replica takes 24ms between tokens}
        activation: {query: "sum(gateway_queue_size)", result: 12, hasMatched: true}
        gateway: {kind: "llm-d's endpoint picker", canWake: true, heldRequests: 12, lacksModel: false}
      changes:
        - {time: "2026-12-29T03:12:05Z", subject: Replicas, from: "5", to: "8", reasons: [the HPA proposes ceil(790 / 100) = 8]}
        - {time: "2026-12-29T03:12:10Z", subject: State, from: Measured, to: Held, reasons: ["a queue is standing"]}
        - {time: "2026-12-29T03:12:20Z", subject: AtMaximum, from: "False", to: "True", reasons: [the load needs 11 replicas]}
      learned:
        podTemplates: [7bb69544bc]
        replica: {idleGapSeconds: 0.024, evidence: 1.5, fullBatch: 32, largestBatch: 32}
        goal:
          ttftSeconds: 2
          itlSeconds: 0.02
          percentile: 95
          fullness: 0.8
          slowdown: 0.5
          value: 1037.5
          firstTokens: &counts
            blocks: 239
            total: 30000
            late: 2700
            surelyLate: 2400
            possiblyLate: 3600
            unqueued: 25000
            unqueuedLate: 20
            unqueuedSeconds: 6000
            light: 400
            lightLate: 0
          gaps: *counts
    "1":
      updated: "2026-12-29T03:17:19Z"
      current:
        metric: gpu_utilization
        state: Failing
        error: no Ready pod has a fresh reading (0 of 8)
        activation: {error: Prometheus does not answer}
        gateway: {problem: the gateway has no Ready pod}
