# SGLang with a latency goal. At SIGTERM it finishes its requests and exits, so only the grace period limits them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: assistant
spec:
  selector:
    matchLabels: {app: assistant}
  # A new pod is Ready before an old one goes, which takes one spare GPU. With none, swap the two numbers.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  progressDeadlineSeconds: 1800
  template:
    metadata:
      labels: {app: assistant}
    spec:
      # The hook, 5 minutes for the longest request, and 5 s to exit.
      terminationGracePeriodSeconds: 315
      containers:
        - name: server
          image: lmsysorg/sglang:v1.0.1
          command: [python3, -m, sglang.launch_server]
          args: [--model-path=Qwen/Qwen3-8B, --host=0.0.0.0, --port=30000, --enable-metrics]
          ports:
            - {name: http, containerPort: 30000}
          # No request comes, and no load is counted, until the model has loaded.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Services and gateways stop sending before the server gets SIGTERM.
          lifecycle:
            preStop:
              sleep: {seconds: 10}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: assistant
spec:
  selector: {app: assistant}
  ports:
    - {name: http, port: 30000}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: assistant
spec:
  scaleTargetRef: {name: assistant}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        ttft: 2s
