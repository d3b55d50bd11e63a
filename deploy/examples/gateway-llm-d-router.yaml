# Values for llm-d's router chart, with which the endpoint picker holds requests while no replica has room.
router:
  modelServers:
    matchLabels: {app: chat}
  epp:
    pluginsConfigFile: holding.yaml
    pluginsCustomConfig:
      holding.yaml: |
        apiVersion: llm-d.ai/v1alpha1
        kind: EndpointPickerConfig
        featureGates: [flowControl]
        flowControl:
          defaultRequestTTL: 10m    # longer than a pod takes to start
        plugins:
          - {type: prefix-cache-scorer}
          - {type: queue-scorer}
        schedulingProfiles:
          - name: default
            plugins:
              - {pluginRef: prefix-cache-scorer, weight: 2}
              - {pluginRef: queue-scorer, weight: 1}
