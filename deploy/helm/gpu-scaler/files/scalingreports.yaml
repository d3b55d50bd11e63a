group: gpu-scaler.dev
scope: Namespaced
names:
  kind: ScalingReport
  plural: scalingreports
  singular: scalingreport
versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
      - {name: Replicas, type: integer, jsonPath: .status.summary.replicas}
      - {name: Serving, type: integer, jsonPath: .status.summary.serving}
      - {name: Wanted, type: integer, jsonPath: .status.summary.wanted}
      - {name: Load, type: number, jsonPath: .status.summary.load}
      - {name: Value, type: string, jsonPath: .status.summary.state}
      - {name: Goal met, type: string, jsonPath: .status.summary.goalMet}
      - {name: Saving, type: string, jsonPath: .status.summary.saving}
      - {name: Problems, type: string, jsonPath: .status.summary.problems}
      - {name: Updated, type: date, jsonPath: .status.updated}
      # kubectl prints a date in the future as <invalid>.
      - {name: Valid until, type: string, jsonPath: .status.validUntil}
      - {name: Metric, type: string, jsonPath: .status.summary.metric, priority: 1}
      - {name: Target, type: number, jsonPath: .status.summary.target, priority: 1}
      - {name: GPU-hours, type: number, jsonPath: .status.summary.gpuHours, priority: 1}
    # Unknown fields are kept at every level, because installs of several versions may share this definition.
    schema:
      openAPIV3Schema:
        type: object
        description: What gpu-scaler knows of the ScaledObject of the same name, or of a workload that it previews. Only the scaler writes it.
        x-kubernetes-preserve-unknown-fields: true
        properties:
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              updated:
                type: string
                description: When it was written. That happens on a change that matters, and otherwise every 5 minutes.
              validUntil:
                type: string
                description: A running scaler writes it again before this time. After it, the scaler is down or KEDA no longer asks it.
              summary:
                type: object
                description: The columns of kubectl get.
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                type: array
                description: What is wrong, since when, and what to do. A condition that does not hold is not listed.
                items: {type: object, x-kubernetes-preserve-unknown-fields: true}
              triggers:
                type: object
                description: By the trigger's position, its state, conditions, latest changes and what it has learned.
                x-kubernetes-preserve-unknown-fields: true
              preview:
                type: object
                description: For a workload with the annotation gpu-scaler.dev/preview, what that goal would have taken.
                x-kubernetes-preserve-unknown-fields: true
              gpuUsage:
                type: object
                description: The GPU-seconds that the workload has had, and how many of them were idle.
                x-kubernetes-preserve-unknown-fields: true
