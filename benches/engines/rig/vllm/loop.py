"""gpu-scaler and its HPA, in a closed loop with a fleet."""

import itertools

from ..cli import warn
from ..cluster import Workload
from ..hpa import SYNC_SECONDS, Hpa
from ..scaler import Options, running_scaler
from .fleet import Fleet


def play_scaler(fleet: Fleet, options: Options) -> None:
    scenario, engines = fleet.scenario, fleet.engines
    phase_ends = list(itertools.accumulate(phase.seconds for phase in scenario.phases))
    workload = Workload(
        scenario.trigger,
        scenario.model,
        scenario.max_num_seqs,
        page=lambda number: engines[number].page(),
        load=lambda number: engines[number].load(),
        shutdown=scenario.shutdown(),
    )
    with running_scaler(options, workload, Hpa(scenario.replicas, scenario.max_replicas), fleet.pods) as scaler:
        for now in range(1, scenario.seconds() + 1):
            fleet.play_second()
            scaler.advance(now, fleet.pods)
            if now % SYNC_SECONDS == 0:
                fleet.resize(scaler.sync(fleet.outcome(now - SYNC_SECONDS, now).late))
                scaler.cluster.show(fleet.pods)
                scaler.settle()
            if now in phase_ends:
                scaler.explain()
    if scaler.failed_calls:
        warn(f"{scaler.failed_calls} calls of GetMetrics failed")
