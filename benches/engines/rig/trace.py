"""What a single run prints at each sync of the HPA, and records at each second."""

import json
from collections.abc import Iterator
from typing import Any

from .api import Json
from .cluster import Cluster


def sync_line(second: int, cluster: Cluster, wanted: float | None, replicas: int, late: float, status: Json) -> str:
    """Left of the bar is the truth, and right of it what the scaler has learned."""
    loads = [cluster.workload.load(pod.number) for pod in cluster.pods.values() if pod.is_serving()]
    running, waiting = sum(load.running for load in loads), sum(load.waiting for load in loads)
    kv_share = sum(load.kv_share for load in loads) / max(len(loads), 1)
    asked = "-" if wanted is None else f"{wanted:.2f}"
    return (
        f"{second:5} s  ready {len(loads):2}  wanted {asked:>5}  replicas {replicas:2}  late {late:4.0%}  "
        f"running {running:4}  waiting {waiting:4}  kv {kv_share:4.0%} | {learned(status)}"
    )


def learned(status: Json) -> str:
    """Every value in the trigger's `goal` and `batching` that is set. This is all that the benches read of /status."""

    def leaves(name: str, value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            for key, part in value.items():
                yield from leaves(key, part)
        elif isinstance(value, list) and any(isinstance(part, dict) for part in value):
            for part in value:
                yield from leaves(name, part)
        elif value is not None and value is not False:
            short = json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.4g}"))
            yield f"{name}={json.dumps(short, separators=(',', ':'))}"

    trigger = (status.get("workloads") or [{}])[0]
    return " ".join(leaves("", {key: trigger.get(key) for key in ("goal", "batching")}))


def second_record(second: int, cluster: Cluster) -> str:
    load = cluster.workload.load
    pods = [pod._asdict() | ({} if pod.ready is None else load(pod.number)._asdict()) for pod in cluster.pods.values()]
    return json.dumps({"second": second, "pods": pods})
