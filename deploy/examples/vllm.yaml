# vLLM with a latency goal. A pod that is removed has 5 minutes to finish its requests, and exits as soon as it has.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen
spec:
  selector:
    matchLabels: {app: qwen}
  # A new pod is Ready before an old one goes, which takes one spare GPU. With none, swap the two numbers.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  progressDeadlineSeconds: 1800
  template:
    metadata:
      labels: {app: qwen}
    spec:
      # The hook, the shutdown timeout, and 5 s to exit.
      terminationGracePeriodSeconds: 315
      containers:
        - name: server
          image: vllm/vllm-openai:v0.36.0
          command: [vllm, serve, Qwen/Qwen3-8B]
          # Without this, vLLM aborts every request at SIGTERM.
          args: [--shutdown-timeout=300]
          ports:
            - {name: http, containerPort: 8000}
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
  name: qwen
spec:
  selector: {app: qwen}
  ports:
    - {name: http, port: 8000}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: qwen
spec:
  scaleTargetRef: {name: qwen}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: external-push
      metadata:
        scalerAddress: gpu-scaler.keda:6000
        ttft: 2s
