"""One run of Dynamo's replay, scored by the replay's own report."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from dynamo._core import run_mocker_trace_replay

from .scenarios import GOAL_SECONDS, TRACE_BLOCK, Engine, Request, write_trace

Tick = dict[str, Any]


class Policy(Protocol):
    """What the replay takes as `scaling_policy`."""

    def initial_tick_ms(self) -> float: ...

    def on_tick(self, tick: Tick) -> dict[str, Any]: ...


def decision(replicas: int | None, next_ms: float) -> dict[str, Any]:
    return {"target_prefill": None, "target_decode": replicas, "next_tick_ms": next_ms}


@dataclass
class Recorder:
    """Notes each change of the replica count, as (second, replicas)."""

    policy: Policy
    changes: list[tuple[int, int]]

    def initial_tick_ms(self) -> float:
        return self.policy.initial_tick_ms()

    def on_tick(self, tick: Tick) -> dict[str, Any]:
        answer = self.policy.on_tick(tick)
        if answer["target_decode"] not in (None, tick["non_draining_decode_count"]):
            self.changes.append((round(tick["now_ms"] / 1000), answer["target_decode"]))
        return answer


def play(
    engine: Engine,
    requests: list[Request],
    replicas: int,
    policy: Policy | None,
    each_second: Callable[[Tick], None] | None = None,
) -> dict[str, Any]:
    changes: list[tuple[int, int]] = []
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.jsonl")
        write_trace(requests, trace)
        summary = run_mocker_trace_replay(
            [trace],
            extra_engine_args=engine.arguments(),
            num_workers=replicas,
            router_mode="round_robin",
            trace_block_size=TRACE_BLOCK,
            sla_ttft_ms=GOAL_SECONDS * 1000,
            capture_planner_details=False,
            telemetry_callback=each_second,
            scaling_policy=policy and Recorder(policy, changes),
        ).summary
    return {
        "late_percent": round(100 - 100 * summary["goodput_completed_requests"] / len(requests), 2),
        "mean_replicas": round(summary["decode_worker_seconds"] * 1000 / summary["duration_ms"], 2),
        "gpu_hours": round(summary["gpu_hours"], 1),
        "scale_events": len(changes),
        **{key: round(summary[key], 1) for key in ("mean_ttft_ms", "p95_ttft_ms", "p99_ttft_ms", "mean_itl_ms")},
        "requests": len(requests),
        "changes": changes,
    }
