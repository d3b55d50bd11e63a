"""A row for each scenario, start and seed: where gpu-scaler leaves the fleet, against the smallest fixed one."""

import argparse
import gc
import itertools
from dataclasses import replace
from pathlib import Path

from ..cache import cached
from ..cli import marked, print_heading, print_row, scaler_options
from ..scaler import Options
from .capacity import smallest_fleet
from .fleet import Fleet, Outcome, Scheduler
from .loop import play_scaler
from .scenarios import SCENARIOS, Scenario

USUAL_SCENARIOS = ["chat", "reasoning", "moe", "chat-120", "moe-60", "ramp"]
LAST_SECONDS = 600
FLEET_FILES = ("capacity.py", "engine.py", "fleet.py", "gpu.py", "quick.py", "requirements.txt", "scenarios.py")
SCALER_COLUMNS = ("At the end", "Mean", "Late", "Late in the last 10 minutes", "Cut")


def print_table(flags: argparse.Namespace) -> None:
    options = scaler_options(flags) if "scaler" in flags.contenders else None
    print("Bold misses the goal, or ends a steady load over 1 replica and over 15% above the smallest fixed fleet.\n")
    print_heading("Scenario", "Seed", "Smallest fixed fleet", *(("Start", *SCALER_COLUMNS) if options else ()))
    for name, seed in itertools.product(flags.scenarios, flags.seeds):
        scenario = SCENARIOS[name].changed(flags.settings)
        fewest = fewest_replicas(scenario, seed, flags.scheduler) if "fixed" in flags.contenders else None
        if not options:
            print_row(f"`{name}`", seed, fewest or "-")
            continue
        for start in flags.starts if scenario.is_steady() else [scenario.replicas]:
            cells = scaler_cells(Fleet(replace(scenario, replicas=start), seed, flags.scheduler), options, fewest)
            print_row(f"`{name}`", seed, fewest or "-", start, *cells)
            gc.collect()


def fewest_replicas(scenario: Scenario, seed: int, scheduler: Scheduler) -> int | None:
    code = map(Path(__file__).with_name, FLEET_FILES)
    found = cached((scenario, seed, scheduler), code, lambda: {"replicas": smallest_fleet(scenario, seed, scheduler)})
    replicas: int | None = found["replicas"]
    return replicas


def scaler_cells(fleet: Fleet, options: Options, fewest: int | None) -> list[object]:
    play_scaler(fleet, options)
    whole, last = fleet.outcome(0, fleet.now), fleet.outcome(max(fleet.now - LAST_SECONDS, 0), fleet.now)
    replicas = len(fleet.live())
    is_too_many = fleet.scenario.is_steady() and fewest is not None and replicas > max(fewest + 1, 1.15 * fewest)
    return [marked(replicas, is_too_many), f"{whole.replicas:.2f}", lateness(whole), lateness(last), whole.cut]


def lateness(outcome: Outcome) -> str:
    gaps = f", gaps {outcome.late_gaps:.1%}" if outcome.late_gaps else ""
    return marked(f"{outcome.late:.1%}{gaps}", not outcome.meets_goal())
