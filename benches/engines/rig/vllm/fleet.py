"""A Deployment of engines behind a balancer, and how its clients fared."""

import bisect
import collections
import functools
import itertools
import random
from dataclasses import dataclass
from typing import Literal

from ..cluster import Pod
from .engine import Call, Engine
from .gpu import Gpu
from .quick import QuickEngine
from .scenarios import Scenario

Scheduler = Literal["real", "every-step", "quick"]
LATE_SHARE = 0.05

shared_gpu = functools.cache(Gpu)


@dataclass(frozen=True)
class Outcome:
    """README.md says what the figures mean."""

    requests: int
    late: float
    late_gaps: float
    on_time: float
    cut: int
    replicas: float

    def meets_goal(self) -> bool:
        return max(self.late, self.late_gaps) <= LATE_SHARE


class Fleet:
    def __init__(self, scenario: Scenario, seed: int, scheduler: Scheduler) -> None:
        self.scenario, self.scheduler, self.chance = scenario, scheduler, random.Random(seed)
        self.gpu = shared_gpu(scenario.model, scenario.max_num_seqs, scenario.slowness)
        self.calls = [Call(number, *request) for number, request in enumerate(scenario.requests(seed))]
        self.coming = collections.deque(self.calls)
        self.numbers = itertools.count(1)
        self.pods = [Pod(next(self.numbers), -scenario.start_up) for _ in range(scenario.replicas)]
        self.engines: dict[int, Engine] = {}  # Of every pod that has become ready.
        self.sizes: list[int] = []  # In each second, with the pods that start or drain.
        self.gaps = [(0.0, 0.0)]  # Before each second: all, and the late ones.
        self.start_and_end_pods()

    @property
    def now(self) -> int:
        return len(self.sizes)

    def live(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.deletion is None]

    def resize(self, replicas: int) -> None:
        surplus = self.live()[replicas:]  # The newest pods go first.
        deletion = self.now + self.scenario.pause + self.scenario.drain
        self.pods = [pod._replace(deletion=deletion) if pod in surplus else pod for pod in self.pods]
        self.pods += [Pod(next(self.numbers), self.now) for _ in range(replicas - len(self.live()))]

    def start_and_end_pods(self) -> None:
        pods = []
        for pod in self.pods:
            if pod.deletion is not None:
                left = [] if pod.ready is None else self.engines[pod.number].in_flight()
                if self.now >= pod.deletion - (0 if left else self.scenario.drain):
                    for call in left:
                        call.is_cut = True
                    continue
            elif pod.ready is None and self.now >= pod.created + self.scenario.start_up:
                pod = pod._replace(ready=self.now)
                self.engines[pod.number] = self.new_engine()
            pods.append(pod)
        self.pods = pods

    def new_engine(self) -> Engine:
        if self.scheduler == "quick":
            return QuickEngine(self.gpu, self.now)
        return Engine(self.gpu, self.now, self.scheduler == "every-step")

    def play_second(self) -> None:
        self.start_and_end_pods()
        serving, end = [self.engines[pod.number] for pod in self.pods if pod.is_serving()], self.now + 1
        while self.coming and self.coming[0].arrival < end:
            call = self.coming.popleft()
            self.chance.shuffle(serving)
            if self.scenario.router == "least":
                for engine in serving:
                    engine.run_until(call.arrival)
                serving.sort(key=lambda engine: len(engine.calls) + len(engine.inbox))
            serving[0].inbox.append(call)
        for pod in self.pods:
            if pod.ready is not None:
                self.engines[pod.number].run_until(end)
        self.sizes.append(len(self.pods))
        engines, itl = self.engines.values(), self.scenario.goal("itl")
        self.gaps.append((sum(one.gaps_above(0) for one in engines), sum(one.gaps_above(itl) for one in engines)))

    def play_until(self, end: int) -> None:
        while self.now < end:
            self.play_second()

    def outcome(self, start: int, end: int) -> Outcome:
        """Of the requests that arrived in that time."""
        ttft, itl = self.scenario.goal("ttft"), self.scenario.goal("itl")
        judged_until = min(end, self.now - min(ttft, 60))
        first, last = (bisect.bisect(self.calls, at, key=lambda call: call.arrival) for at in (start, judged_until))
        calls = self.calls[first:last]
        late = [call.first_token - call.arrival > ttft for call in calls]
        failed = [was_late or call.is_cut or call.mean_gap() > itl for call, was_late in zip(calls, late, strict=True)]
        gaps, late_gaps = (self.gaps[end][index] - self.gaps[start][index] for index in (0, 1))
        return Outcome(
            requests=len(calls),
            late=round(sum(late) / max(len(calls), 1), 4),
            late_gaps=round(late_gaps / max(gaps, 1), 4),
            on_time=round(1 - sum(failed) / max(len(calls), 1), 4),
            cut=sum(call.is_cut for call in calls),
            replicas=round(sum(self.sizes[start:end]) / (end - start), 2),
        )
