"""A row for each contender, and a column for each scenario."""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from .. import hpa
from ..api import Json
from ..cache import cached
from ..cli import marked, print_heading, print_row, scaler_options, warn
from .policy import play_scaler
from .scenarios import CODE, CONVERSATION, SCENARIOS
from .trial import LATE_PERCENT, PEERS, Trial

SLA = {"optimization_target": "sla"}
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "scaler": ("scaler", {}),
    "planner": ("planner", SLA),
    "planner-load": ("planner", SLA | {"enable_load_scaling": True}),
    "planner-load-itl": ("planner", SLA | {"enable_load_scaling": True, "itl_ms": 70}),
    "tokens": ("tokens", {"share": 0.8}),
    "fixed": ("fixed", {}),
}
PEER_FILES = ("peers.py", "replay.py", "requirements.txt", "scenarios.py", "trial.py")
PEER_CODE = [Path(hpa.__file__), *map(Path(__file__).with_name, PEER_FILES)]


def print_table(flags: argparse.Namespace) -> None:
    print("Late first tokens with each seed; mean replicas. Bold misses the goal.\n")
    print_heading("Contender", *(f"`{name}`" for name in flags.scenarios))
    for row in flags.contenders:
        columns = ([outcome(row, name, seed, flags) for seed in flags.seeds] for name in flags.scenarios)
        print_row(f"`{row}`", *map(cell, columns))


def cell(outcomes: list[Json]) -> str:
    late = (marked(f"{one['late_percent']:.1f}%", one["late_percent"] > LATE_PERCENT) for one in outcomes)
    return f"{', '.join(late)}; {fmean(one['mean_replicas'] for one in outcomes):.2f}"


def outcome(row: str, scenario: str, seed: int, flags: argparse.Namespace) -> Json:
    trial, (contender, settings) = Trial(SCENARIOS[scenario], flags.traces, seed, flags.minutes), ROWS[row]
    if contender != "scaler":
        traces = [flags.traces / name for name in (CONVERSATION, CODE, trial.scenario.rates_file)]
        key = (scenario, seed, flags.minutes, contender, settings)
        return cached(key, PEER_CODE + traces, lambda: PEERS[contender](trial, **settings))
    result = play_scaler(trial, scaler_options(flags), flags.settings)
    if result["failed_calls"]:
        warn(f"{scenario}, seed {seed}: {result['failed_calls']} calls of GetMetrics failed")
    if abs(result["pages"]["late_percent"] - result["late_percent"]) > 0.5:
        warn(f"{scenario}, seed {seed}: the pages showed {result['pages']['late_percent']}% late, unlike the replay")
    return result
