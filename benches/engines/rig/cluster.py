"""The stand-in cluster: one ScaledObject, its Deployment, and pods that each have a loopback address."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .api import NAMESPACE, Api, Json
from .web import Web

NAME = "llm"
LABELS = {"app": NAME}
BOOKMARK_SECONDS = 30


class Pod(NamedTuple):
    """The times are seconds of the run."""

    number: int
    created: int
    ready: int | None = None
    deletion: int | None = None  # Its deletionTimestamp, once it drains.

    def is_serving(self) -> bool:
        return self.ready is not None and self.deletion is None


class Load(NamedTuple):
    running: int
    waiting: int
    kv_share: float


@dataclass(frozen=True)
class Workload:
    """What a bench gives the cluster. The functions take the number of a pod that has become ready."""

    trigger: dict[str, str]
    model: str
    batch_limit: int
    page: Callable[[int], bytes]
    load: Callable[[int], Load]
    shutdown: tuple[int, int] | None = None  # The seconds of the preStop hook and of --shutdown-timeout.


def address(number: int) -> str:
    return f"127.77.{number // 250}.{number % 250 + 1}"


class Cluster:
    def __init__(self, workload: Workload, max_replicas: int, epoch: int, pod_args: bool) -> None:
        self.workload, self.epoch, self.web, self.api = workload, epoch, Web(), Api()
        # The pods use the API server's port, which no other run on this machine can have.
        self.port = self.web.listen("127.0.0.1", 0, self.api.answer)
        self.pods: dict[int, Pod] = {}
        command = {"command": ["vllm", "serve"], "args": [workload.model, "--max-num-seqs", str(workload.batch_limit)]}
        container: Json = {"name": "vllm", **(command if pod_args else {})}
        self.pod_spec: Json = {"containers": [container]}
        if workload.shutdown:
            pause, drain = workload.shutdown
            container["command"] = ["vllm", "serve", f"--shutdown-timeout={drain}"]
            container["lifecycle"] = {"preStop": {"sleep": {"seconds": pause}}}
            self.pod_spec["terminationGracePeriodSeconds"] = max(30, pause + drain + 5)
        self.trigger = workload.trigger | {"scalerAddress": "rig:6000", "port": str(self.port), "path": "/metrics"}
        spec = {"scaleTargetRef": {"name": NAME}, "minReplicaCount": 1, "maxReplicaCount": max_replicas}
        triggers = [{"type": "external-push", "metadata": self.trigger}]
        self.api.put("scaledobjects", NAME, spec | {"triggers": triggers}, {})

    def kubeconfig(self) -> str:
        clusters = [{"name": "rig", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}]
        contexts = [{"name": "rig", "context": {"cluster": "rig", "namespace": NAMESPACE}}]
        return json.dumps({"current-context": "rig", "contexts": contexts, "clusters": clusters})

    def send_bookmarks(self, second: int) -> None:
        """They keep the watches alive. One also wakes the scaler, which then finds that its timers are due."""
        for resource in self.api.watches if second % BOOKMARK_SECONDS == 0 else ["pods"]:
            self.api.bookmark(resource)

    def show(self, pods: list[Pod]) -> None:
        before, self.pods = self.pods, {pod.number: pod for pod in pods}
        if self.pods == before:
            return
        replicas = {"replicas": sum(pod.deletion is None for pod in pods)}
        self.api.put("deployments", NAME, {**replicas, "selector": {"matchLabels": LABELS}}, replicas)
        for number in before.keys() - self.pods.keys():
            self.api.delete("pods", f"{NAME}-{number}")
            self.web.stop_listening(address(number))
        for pod in pods:
            old = before.get(pod.number)
            if pod.ready is not None and (not old or old.ready is None):
                self.serve_page(pod.number)
            if pod != old:
                self.put(pod)

    def serve_page(self, number: int) -> None:
        self.web.listen(address(number), self.port, lambda *_: self.workload.page(number))

    def put(self, pod: Pod) -> None:
        name, since = f"{NAME}-{pod.number}", pod.created if pod.ready is None else pod.ready
        ready = {"type": "Ready", "status": str(pod.ready is not None), "lastTransitionTime": self.timestamp(since)}
        status = {"phase": "Running", "podIP": address(pod.number), "conditions": [ready]}
        metadata = {"labels": LABELS | {"pod-template-hash": "1"}, "creationTimestamp": self.timestamp(pod.created)}
        if pod.deletion is not None:
            metadata["deletionTimestamp"] = self.timestamp(pod.deletion)
        self.api.put("pods", name, {"nodeName": name, **self.pod_spec}, status, **metadata)

    def timestamp(self, second: int) -> str:
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.epoch + second))
