"""The traffic. Sizes are means, in tokens."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Phase:
    seconds: int
    rate: float
    prompt: int
    output: int
    final_rate: float | None = None  # For a ramp.

    def rate_at(self, second: float) -> float:
        return (
            self.rate if self.final_rate is None else self.rate + (self.final_rate - self.rate) * second / self.seconds
        )


@dataclass(frozen=True)
class Scenario:
    phases: list[Phase]
    replicas: int  # At the start.
    trigger: dict[str, str] = field(default_factory=lambda: {"ttft": "2s"})
    model: str = "Qwen/Qwen3-8B"
    max_num_seqs: int = 1024
    slowness: float = 1  # Multiplies every step's time.
    spread: float = 0.6  # The sigma of the lognormal sizes. With 0, all requests of a phase are alike.
    start_up: int = 120
    drain: int = 0  # vLLM's --shutdown-timeout.
    pause: int = 0  # The sleep of a preStop hook.
    template: bool = False  # Whether the pods' specs show those two. If not, the scaler removes any replica.
    router: str = "least"  # Or "random", as a Service does.
    max_replicas: int = 20

    def seconds(self) -> int:
        return sum(phase.seconds for phase in self.phases)

    def shutdown(self) -> tuple[int, int] | None:
        return (self.pause, self.drain) if self.template else None

    def is_steady(self) -> bool:
        return len(self.phases) == 1 and self.phases[0].final_rate is None

    def goal(self, key: str) -> float:
        """The trigger's `ttft` or `itl`, in seconds."""
        text = self.trigger.get(key, "infs")
        return float(text[:-2]) / 1000 if text.endswith("ms") else float(text[:-1])

    def changed(self, changes: dict[str, Any]) -> "Scenario":
        if "phases" in changes:
            changes = changes | {"phases": [Phase(*phase) for phase in changes["phases"]]}
        return replace(self, **changes)

    def requests(self, seed: int) -> Iterator[tuple[float, int, int]]:
        """Poisson arrivals, each with its time, prompt and output."""
        chance, start = random.Random(seed), 0

        def size(mean: int) -> int:
            return max(2, min(round(mean * math.exp(chance.gauss(-(self.spread**2) / 2, self.spread))), 20_000))

        for phase in self.phases:
            second, peak = 0.0, max(phase.rate, phase.final_rate or 0)
            while (second := second + chance.expovariate(peak)) < phase.seconds:
                if chance.random() * peak <= phase.rate_at(second):
                    yield start + second, size(phase.prompt), size(phase.output)
            start += phase.seconds


BOTH = {"ttft": "2s", "itl": "50ms"}
MIXSHIFT = [Phase(1280, 3.78, 8192, 256), Phase(1280, 3.78, 2048, 2048), Phase(1280, 3.78, 256, 4096)]
MOE = "Qwen/Qwen3-30B-A3B"
SCENARIOS = {
    "chat": Scenario([Phase(1800, 45, 1000, 200)], replicas=4),
    "reasoning": Scenario([Phase(1800, 10, 250, 1500)], replicas=4),
    "moe": Scenario([Phase(1800, 20, 1000, 200)], replicas=4, model=MOE),
    "chat-120": Scenario([Phase(1800, 120, 1000, 200)], replicas=12),
    "moe-60": Scenario([Phase(1800, 60, 1000, 200)], replicas=12, model=MOE),
    "ramp": Scenario([Phase(900, 5, 1000, 200, final_rate=60)], replicas=1),
    "long": Scenario([Phase(1800, 7, 8192, 256)], replicas=5, spread=0),
    "itl": Scenario([Phase(1800, 20, 1000, 200)], replicas=2, trigger={"ttft": "2s", "itl": "25ms"}),
    "step": Scenario([Phase(300, 12, 1000, 200), Phase(480, 48, 1000, 200), Phase(480, 12, 1000, 200)], replicas=1),
    "mixshift": Scenario(MIXSHIFT, replicas=3, trigger=BOTH, max_num_seqs=128, spread=0, start_up=128),
}
