# Goes with sidecar-healer.yaml. Only the sidecar gets the credentials; the workload's container does not.
spec:
  template:
    spec:
      serviceAccountName: chat
      initContainers:
        - name: gpu-scaler
          env:
            - {name: GPU_SCALER_HEAL_HPA, value: "true"}
          volumeMounts:
            - {name: kubernetes, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: kubernetes
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
