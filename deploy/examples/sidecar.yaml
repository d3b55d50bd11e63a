# A GPU workload that scales itself, with no DaemonSet and no Kubernetes permissions.
# It passes Pod Security "restricted". docs/guides/sidecar.md explains each part.
# The pods need whole GPUs or MIG slices: on a time-sliced GPU a sidecar would count its neighbours' load too.
#
# Set the two images, then:
#   kubectl apply -f sidecar.yaml
#   kubectl -n ml create secret generic chat-gpu-scaler --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Namespace
metadata:
  name: ml
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
  namespace: ml
spec:
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      # Needed unless NVIDIA's runtime is the nodes' default.
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: chat}
      initContainers:
        # A native sidecar listens before the workload's image is pulled, and stops after the workload.
        # It has no probes, so that it can never take the pod out of service.
        - name: gpu-scaler
          restartPolicy: Always
          image: gpu-scaler:0.3.0
          args:
            - sidecar
            - --listen=:6000
            - --agent-listen=:6001
            - --peers=chat-gpu-scaler-peers:6001
            - --scaled-object=ml/chat
            - --gpus-file=/run/gpu-scaler/gpus
            - --ready-url=http://127.0.0.1:8000/health
            - --token-file=/etc/gpu-scaler/token
          env:
            # It sees all of the node's GPUs, and counts those named in --gpus-file.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: gpu-ids, mountPath: /run/gpu-scaler, readOnly: true}
            - {name: token, mountPath: /etc/gpu-scaler, readOnly: true}
      containers:
        - name: server
          image: my-model-server:1
          resources:
            limits: {nvidia.com/gpu: 1}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 2
          lifecycle:
            postStart:
              exec:
                # Tells the sidecar which GPUs or MIG slices are this pod's. Under CDI the variable is `void`.
                # A hook that fails kills its container, hence `true`.
                command:
                  - sh
                  - -c
                  - |
                    case "$NVIDIA_VISIBLE_DEVICES" in
                      GPU-*|MIG-*) echo "$NVIDIA_VISIBLE_DEVICES" ;;
                      *) nvidia-smi -L ;;
                    esac >/run/gpu-scaler/gpus
                    true
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: gpu-ids, mountPath: /run/gpu-scaler}
      volumes:
        - name: gpu-ids
          emptyDir: {}
        - name: token
          # Without the token the siblings are silent and the replicas hold, but the pod still starts.
          secret: {secretName: chat-gpu-scaler, optional: true}
---
# KEDA calls any one of the sidecars, even while its model is still loading.
apiVersion: v1
kind: Service
metadata:
  name: chat-gpu-scaler
  namespace: ml
spec:
  selector: {app: chat}
  publishNotReadyAddresses: true
  ports:
    - {name: grpc, port: 6000}
---
# The sidecars find each other here.
apiVersion: v1
kind: Service
metadata:
  name: chat-gpu-scaler-peers
  namespace: ml
spec:
  clusterIP: None
  selector: {app: chat}
  publishNotReadyAddresses: true
  ports:
    - {name: grpc-readings, port: 6001}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
  namespace: ml
spec:
  scaleTargetRef: {name: chat}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    # Keep the default metricType: a sidecar always sends the total.
    - type: external-push
      metadata:
        scalerAddress: chat-gpu-scaler.ml.svc.cluster.local:6000
        targetValue: "70"
