"""One scenario with one seed, and the ways to play it that do not involve gpu-scaler."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..api import Json
from ..hpa import TOLERANCE, Hpa
from .peers import TokenRule, planner
from .replay import play
from .scenarios import CONVERSATION, MAX_REPLICAS, Request, Scenario, poisson, sizes

LATE_PERCENT = 5


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    traces: Path
    seed: int
    minutes: float = math.inf
    start: int | None = None
    tolerance: float = TOLERANCE

    @cached_property
    def requests(self) -> list[Request]:
        """The replay's clock starts at the first request."""
        chosen = [one for one in self.scenario.requests(self.traces, self.seed) if one.seconds < 60 * self.minutes]
        return [Request(seconds - chosen[0].seconds, prompt, output) for seconds, prompt, output in chosen]

    def hpa(self) -> Hpa:
        return Hpa(self.start or self.scenario.first_replicas(self.traces), MAX_REPLICAS, self.tolerance)

    def fixed(self, replicas: int | None = None) -> Json:
        """With no count, the smallest fleet that meets the goal."""
        if replicas:
            return play(self.scenario.engine, self.requests, replicas, None)
        count = math.ceil(0.85 * self.scenario.peak)
        outcomes = {count: self.fixed(count)}
        while outcomes[count]["late_percent"] > LATE_PERCENT and count < MAX_REPLICAS:
            count += 1
            outcomes[count] = self.fixed(count)
        while count > 1 and count - 1 not in outcomes:
            outcomes[count - 1] = self.fixed(count - 1)
            count -= outcomes[count - 1]["late_percent"] <= LATE_PERCENT
        return outcomes[count]

    def tokens(self, share: float = 0.8) -> Json:
        engine, hpa = self.scenario.engine, self.hpa()
        return play(
            engine, self.requests, hpa.replicas, TokenRule(engine, sizes(self.traces / CONVERSATION), hpa, share)
        )

    def planner(self, **settings: Any) -> Json:
        with planner(self.scenario.engine, settings) as policy:
            return play(self.scenario.engine, self.requests, self.hpa().replicas, policy)

    def loadtest(self, rate: float) -> Json:
        """15 minutes of conversation requests, at that rate for each of 4 replicas."""
        requests = poisson(random.Random(self.seed), 4 * rate, 0, 900, sizes(self.traces / CONVERSATION))
        return play(self.scenario.engine, requests, 4, None)


PEERS: dict[str, Callable[..., Json]] = {
    "planner": Trial.planner,
    "tokens": Trial.tokens,
    "fixed": Trial.fixed,
    "loadtest": Trial.loadtest,
}
