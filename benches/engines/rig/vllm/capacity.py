"""Load tests: the smallest fixed fleet for a scenario, and what one replica can take."""

import math
from dataclasses import replace

from ..api import Json
from .fleet import LATE_SHARE, Fleet, Scheduler, shared_gpu
from .gpu import BLOCK
from .scenarios import Phase, Scenario


def smallest_fleet(scenario: Scenario, seed: int, scheduler: Scheduler) -> int | None:
    """The fewest replicas that meet the goal over the whole scenario."""
    end = scenario.seconds()
    for replicas in range(1, scenario.max_replicas + 1):
        fleet, late = Fleet(replace(scenario, replicas=replicas), seed, scheduler), 0.0
        while fleet.now < end and late <= LATE_SHARE * len(fleet.calls):
            fleet.play_until(min(fleet.now + 60, end))
            so_far = fleet.outcome(0, fleet.now)
            late = so_far.late * so_far.requests
        if fleet.now == end and fleet.outcome(0, end).meets_goal():
            return replicas
    return None


def capacity(scenario: Scenario, phase: Phase, seed: int, scheduler: Scheduler) -> Json:
    """The requests a second that one replica finishes when flooded, and the most with which it meets the goal."""

    def trial(rate: float, seconds: int) -> Fleet:
        phases = [Phase(seconds, rate, phase.prompt, phase.output)]
        fleet = Fleet(replace(scenario, phases=phases, replicas=1), seed, scheduler)
        fleet.play_until(seconds)
        return fleet

    gpu = shared_gpu(scenario.model, scenario.max_num_seqs, scenario.slowness)
    warm_up, context = 20 + phase.output // 20, phase.prompt + phase.output // 2
    batch = min(gpu.max_num_seqs, gpu.blocks * BLOCK // context)
    guess = 1 / (gpu.seconds(batch, batch * context) * phase.output / batch + gpu.seconds(0, 0, 1, phase.prompt))
    most = sum(warm_up <= call.end < math.inf for call in trial(1.5 * guess, 4 * warm_up).calls) / (3 * warm_up)
    low, high = (0.3 if "itl" in scenario.trigger else 0.6) * most, 1.15 * most
    while high - low > 0.04 * most:
        rate = (low + high) / 2
        end = warm_up + max(3 * warm_up, round(1000 / rate)) * (8 if scheduler == "quick" else 1)
        low, high = (rate, high) if trial(rate, end).outcome(warm_up, end).meets_goal() else (low, rate)
    return {"flooded": round(most, 2), "at_goal": round(low, 2), "idle_ms": round(gpu.seconds(1, context) * 1000, 1)}
