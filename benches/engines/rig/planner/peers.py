"""Dynamo's Planner, and llm-d's rule on weighted tokens."""

import json
from collections import deque
from contextlib import AbstractContextManager
from statistics import fmean
from typing import Any

from ..hpa import SYNC_SECONDS, Hpa
from .replay import Policy, Tick, decision
from .scenarios import GOAL_SECONDS, MAX_REPLICAS, Engine

OUTPUT_WEIGHT = 3.3
WINDOW_SECONDS = 60


def planner(engine: Engine, settings: dict[str, Any]) -> AbstractContextManager[Policy]:
    """`settings` are keys of the Planner's PlannerConfig. `ais_perf_model=true` stands for the engine's own model."""
    from dynamo.replay.planner import planner_replay_adapter  # It takes seconds to import.

    config: dict[str, Any] = {"mode": "agg", "max_gpu_budget": MAX_REPLICAS * engine.gpus}
    if settings.get("optimization_target") == "sla":
        config["ttft_ms"] = GOAL_SECONDS * 1000
    if settings.get("ais_perf_model"):
        settings = settings | {"ais_perf_model": {"roles": {"aggregated": engine.timing()}}}
    adapter: AbstractContextManager[Policy] = planner_replay_adapter(
        engine.arguments(), None, None, json.dumps(config | settings), capture_details=False
    )
    return adapter


class TokenRule:
    """Arrival rate x (prompt + 3.3 x output tokens) / threshold, through the HPA. Sizes are of finished requests."""

    def __init__(self, engine: Engine, tested_sizes: list[tuple[int, int]], hpa: Hpa, share: float) -> None:
        self.threshold = (
            share * engine.capacity * fmean(prompt + OUTPUT_WEIGHT * output for prompt, output in tested_sizes)
        )
        self.window: deque[dict[str, float]] = deque(maxlen=WINDOW_SECONDS // SYNC_SECONDS)
        self.hpa = hpa

    def initial_tick_ms(self) -> float:
        return SYNC_SECONDS * 1000

    def on_tick(self, tick: Tick) -> dict[str, Any]:
        self.window.append(tick["traffic"])
        rate = fmean(part["num_req"] for part in self.window) / SYNC_SECONDS
        finished = sum(part["shape_count"] for part in self.window)
        tokens = sum(part["shape_count"] * (part["avg_isl"] + OUTPUT_WEIGHT * part["avg_osl"]) for part in self.window)
        wanted = rate * tokens / finished / self.threshold if finished else None
        return decision(self.hpa.sync(tick["now_ms"] / 1000, wanted), tick["now_ms"] + SYNC_SECONDS * 1000)
