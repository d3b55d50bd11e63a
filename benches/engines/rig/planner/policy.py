"""gpu-scaler and its HPA, as a scaling policy of the replay."""

from collections.abc import Iterator
from typing import Any

from ..api import Json
from ..cluster import Pod, Workload
from ..hpa import SYNC_SECONDS
from ..scaler import Options, Scaler, running_scaler
from .pages import Fleet
from .replay import Tick, decision, play
from .scenarios import GOAL_SECONDS, START_UP_SECONDS
from .trial import Trial


def play_scaler(trial: Trial, options: Options, settings: dict[str, Any]) -> Json:
    """`settings` are keys of the trigger."""
    engine, hpa = trial.scenario.engine, trial.hpa()
    fleet = Fleet(engine, trial.requests, hpa.replicas)
    goal = {} if "metric" in settings else {"ttft": f"{GOAL_SECONDS:g}s"}
    trigger = goal | {key: str(value) for key, value in settings.items()}
    workload = Workload(trigger, engine.model, engine.batch, fleet.page, fleet.load)
    pods = [Pod(number, -START_UP_SECONDS, ready=-1) for number in fleet.active]
    with running_scaler(options, workload, hpa, pods) as scaler:
        policy = ScalerPolicy(scaler, fleet, engine.tick_ms)
        outcome = play(engine, trial.requests, hpa.replicas, policy, fleet.note_gauges)
        scaler.explain()
    return outcome | {"pages": fleet.totals(), "failed_calls": scaler.failed_calls}


class ScalerPolicy:
    def __init__(self, scaler: Scaler, fleet: Fleet, tick_ms: int) -> None:
        self.scaler, self.fleet, self.tick_ms = scaler, fleet, tick_ms
        self.first_tokens = self.late = 0

    def initial_tick_ms(self) -> float:
        return self.tick_ms

    def on_tick(self, tick: Tick) -> dict[str, Any]:
        self.fleet.note_tick(tick)
        second, rest = divmod(round(tick["now_ms"]), 1000)
        replicas = None
        if not rest:
            self.scaler.advance(second, self.pods(second, tick))
            if second % SYNC_SECONDS == 0:
                replicas = self.scaler.sync(self.late_share())
        return decision(replicas, tick["now_ms"] + self.tick_ms)

    def pods(self, second: int, tick: Tick) -> list[Pod]:
        known = self.scaler.cluster.pods

        def pod(number: int) -> Pod:
            return known.get(number) or Pod(number, created=second)

        def pods(state: str) -> Iterator[Pod]:
            return map(pod, tick[f"{state}_{self.fleet.role}_ids"])

        active = (one._replace(ready=one.ready or second - 1) for one in pods("active"))
        draining = (one._replace(deletion=one.deletion or second) for one in pods("draining"))
        return [*pods("starting"), *active, *draining]

    def late_share(self) -> float:
        """Of the first tokens since the last call."""
        workers, first_tokens, late = self.fleet.workers.values(), self.first_tokens, self.late
        self.first_tokens, self.late = self.fleet.first_tokens(), sum(one.late for one in workers)
        return (self.late - late) / max(self.first_tokens - first_tokens, 1)
