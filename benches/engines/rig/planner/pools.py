"""Disaggregated serving: a prefill pool with a goal for the first token, and a decode pool with one for the gaps."""

import argparse
import contextlib
import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from dynamo._core import run_mocker_trace_replay

from ..api import Json
from ..cache import cached
from ..cli import marked, print_heading, print_row, scaler_options, warn
from ..cluster import Pod, Workload
from ..hpa import Hpa
from ..scaler import Options, running_scaler
from .pages import Fleet
from .policy import ScalerPolicy
from .replay import Policy, Tick
from .scenarios import (
    AZURE,
    CODE,
    CONVERSATION,
    GOAL_SECONDS,
    L40S,
    MAX_REPLICAS,
    START_UP_SECONDS,
    TRACE_BLOCK,
    Request,
    Scenario,
    write_trace,
)
from .table import PEER_CODE, SLA
from .trial import LATE_PERCENT, Trial

ITL_MS = 50
TRIGGERS = {"prefill": {"ttft": f"{GOAL_SECONDS:g}s"}, "decode": {"itl": f"{ITL_MS}ms"}}
# Conversation requests a second that one replica can take within its goal.
CAPACITY = {"prefill": 11.0, "decode": 7.0}
# The batch limit is out of the way, so that the goal for the gaps is what limits a decode replica.
ENGINE = replace(L40S, batch=256, capacity=CAPACITY["decode"])
SCENARIOS = {
    "conversation": Scenario(ENGINE, AZURE, range(240, 1080, 14), step_seconds=60, peak=6),
    "sizes": Scenario(ENGINE, AZURE, range(1920, 1980), step_seconds=60, peak=4, code_steps=range(20, 40)),
}
# Load scaling removes prefill replicas in the first seconds, while the engines are still empty. This prevents that.
FLOOR = SLA | {"enable_load_scaling": True, "prefill_min_endpoint": 3}
ROWS: dict[str, dict[str, Any]] = {
    "scaler": {},
    "planner": SLA,
    "planner-load": SLA | {"enable_load_scaling": True},
    "planner-floor": FLOOR,
    "planner-tight": FLOOR | {"ttft_ms": 500, "itl_ms": 40},
}


def arguments(role: str) -> dict[str, Any]:
    own = ENGINE.arguments()
    own["engine"]["worker_type"] = own["engine"]["timing_model"]["config"]["worker_type"] = role
    return own


def first_replicas(trial: Trial, role: str) -> int:
    return math.ceil(trial.scenario.needs(trial.traces)[0] * ENGINE.capacity / CAPACITY[role] / 0.8)


class BothPools:
    """Each pool has a scaler and an HPA of its own, and sees only its own pages."""

    def __init__(self, prefill: ScalerPolicy, decode: ScalerPolicy) -> None:
        self.prefill, self.decode = prefill, decode

    def initial_tick_ms(self) -> float:
        return ENGINE.tick_ms

    def on_tick(self, tick: Tick) -> dict[str, Any]:
        replicas, handed_over = self.prefill.on_tick(tick)["target_decode"], self.decode.fleet.requests
        if tick["prefill_fpm_snapshots"]:
            handed_over += [Request(tick["now_ms"] / 1000, 0, 0)] * (
                self.prefill.fleet.first_tokens() - len(handed_over)
            )
        return self.decode.on_tick(tick) | {"target_prefill": replicas}

    def note_gauges(self, telemetry: Tick) -> None:
        self.prefill.fleet.note_gauges(telemetry)
        self.decode.fleet.note_gauges(telemetry)


def play(trial: Trial, policy: Policy) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.jsonl")
        write_trace(trial.requests, trace)
        summary = run_mocker_trace_replay(
            [trace],
            prefill_engine_args=arguments("prefill"),
            decode_engine_args=arguments("decode"),
            num_prefill_workers=first_replicas(trial, "prefill"),
            num_decode_workers=first_replicas(trial, "decode"),
            router_mode="round_robin",
            trace_block_size=TRACE_BLOCK,
            sla_ttft_ms=GOAL_SECONDS * 1000,
            capture_planner_details=False,
            telemetry_callback=policy.note_gauges if isinstance(policy, BothPools) else None,
            scaling_policy=policy,
        ).summary
    return {
        "late_percent": round(100 - 100 * summary["goodput_completed_requests"] / len(trial.requests), 2),
        **{role: round(summary[f"{role}_worker_seconds"] * 1000 / summary["duration_ms"], 2) for role in TRIGGERS},
        **{key: round(summary[key], 1) for key in ("mean_ttft_ms", "mean_itl_ms", "p95_itl_ms")},
        "requests": len(trial.requests),
    }


def play_planner(trial: Trial, settings: dict[str, Any]) -> Json:
    from dynamo.replay.planner import planner_replay_adapter  # It takes seconds to import.

    config = {"mode": "disagg", "max_gpu_budget": 2 * MAX_REPLICAS, "ttft_ms": GOAL_SECONDS * 1000, "itl_ms": ITL_MS}
    roles = map(arguments, TRIGGERS)
    with planner_replay_adapter(None, *roles, json.dumps(config | settings), capture_details=False) as policy:
        return play(trial, policy)


def play_scaler(trial: Trial, options: Options) -> Json:
    with contextlib.ExitStack() as cleanup:

        def pool(role: str, requests: list[Request]) -> ScalerPolicy:
            fleet = Fleet(ENGINE, requests, first_replicas(trial, role), role)
            workload = Workload(TRIGGERS[role], ENGINE.model, ENGINE.batch, fleet.page, fleet.load)
            pods = [Pod(number, -START_UP_SECONDS, ready=-1) for number in fleet.active]
            scaler = cleanup.enter_context(running_scaler(options, workload, Hpa(len(pods), MAX_REPLICAS), pods))
            return ScalerPolicy(scaler, fleet, ENGINE.tick_ms)

        policy = BothPools(pool("prefill", trial.requests), pool("decode", []))
        result = play(trial, policy)
        for own in (policy.prefill, policy.decode):
            own.scaler.explain()
            result[f"{own.fleet.role}_pages"] = own.fleet.totals()
            if own.scaler.failed_calls:
                warn(f"{own.scaler.failed_calls} calls of GetMetrics failed for the {own.fleet.role} pool")
    if abs(result["prefill_pages"]["late_percent"] - result["late_percent"]) > 0.5:
        warn(f"the prefill pods showed {result['prefill_pages']['late_percent']}% late, and clients saw otherwise")
    return result


def outcome(row: str, scenario: str, seed: int, flags: argparse.Namespace) -> Json:
    trial = Trial(SCENARIOS[scenario], flags.traces, seed, flags.minutes)
    if row == "scaler":
        result = play_scaler(trial, scaler_options(flags))
    else:
        inputs = [Path(__file__), *PEER_CODE, *(flags.traces / name for name in (CONVERSATION, CODE, AZURE))]
        result = cached((scenario, seed, flags.minutes, ROWS[row]), inputs, lambda: play_planner(trial, ROWS[row]))
    if flags.trace:
        print(json.dumps(result))
    return result


def cell(outcomes: list[Json]) -> str:
    late = (marked(f"{one['late_percent']:.1f}%", one["late_percent"] > LATE_PERCENT) for one in outcomes)
    gaps = (marked(f"{one['p95_itl_ms']:.0f} ms", one["p95_itl_ms"] > ITL_MS) for one in outcomes)
    prefill, decode = (fmean(one[role] for one in outcomes) for role in TRIGGERS)
    return f"{', '.join(late)}; {', '.join(gaps)}; {prefill:.2f} + {decode:.2f} = {prefill + decode:.2f}"


def print_table(flags: argparse.Namespace) -> None:
    print("Late first tokens and p95 of the gaps with each seed; mean prefill + decode GPUs. Bold misses a goal.\n")
    print_heading("Contender", *(f"`{name}`" for name in flags.scenarios))
    for row in flags.contenders:
        columns = ([outcome(row, name, seed, flags) for seed in flags.seeds] for name in flags.scenarios)
        print_row(f"`{row}`", *map(cell, columns))
