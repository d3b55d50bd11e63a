"""What every contender is given: the engine, the traffic, the start-up time and the goal."""

import csv
import json
import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

GOAL_SECONDS = 2.0
START_UP_SECONDS = 150
MAX_REPLICAS = 30
CONVERSATION = "azure-llm-2023-conversation.csv"
CODE = "azure-llm-2023-code.csv"
# Longer than any prompt, so that each request is one block of the trace and shares no prefix.
TRACE_BLOCK = 16384


class Request(NamedTuple):
    seconds: float
    prompt: int
    output: int


@dataclass(frozen=True)
class Engine:
    """A mock vLLM, timed by AISimulate's measurements of real kernels."""

    model: str
    system: str
    gpus: int
    batch: int
    tick_ms: int  # Shorter than its fastest forward pass, and a divisor of 1000.
    capacity: float  # Conversation requests a second with just under 5% late; see the contender `loadtest`.

    def timing(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "system": self.system,
            "backend": "vllm",
            "tp": self.gpus,
            "worker_type": "aggregated",
        }

    def arguments(self) -> dict[str, Any]:
        timing = {"type": "external", "provider": "ais", "config": self.timing()}
        engine = {"max_num_seqs": self.batch, "enable_prefix_caching": False, "timing_model": timing}
        return {"tensor_parallel_size": self.gpus, "startup_time": START_UP_SECONDS, "engine": engine}


L40S = Engine("meta-llama/Meta-Llama-3.1-8B", "l40s", gpus=1, batch=32, tick_ms=20, capacity=2.8)
H100 = Engine("meta-llama/Meta-Llama-3.1-70B", "h100_sxm", gpus=4, batch=256, tick_ms=10, capacity=9.2)


@dataclass(frozen=True)
class Scenario:
    engine: Engine
    rates_file: str
    rows: range
    step_seconds: int  # How long each of those rows is played.
    peak: float  # How many replicas the busiest row would fill with conversation requests.
    code_steps: range = range(0)  # These steps have the code trace's long prompts and short answers.

    def needs(self, traces: Path) -> list[float]:
        """Full replicas in each step."""
        counts = [int(row["requests"]) for row in read(traces / self.rates_file)]
        chosen = [counts[row] for row in self.rows]
        return [count / max(chosen) * self.peak for count in chosen]

    def first_replicas(self, traces: Path) -> int:
        return math.ceil(self.needs(traces)[0] / 0.8)

    def requests(self, traces: Path, seed: int) -> list[Request]:
        chance = random.Random(seed)
        conversation, code = sizes(traces / CONVERSATION), sizes(traces / CODE)
        requests: list[Request] = []
        for step, need in enumerate(self.needs(traces)):
            pool = code if step in self.code_steps else conversation
            requests += poisson(chance, need * self.engine.capacity, step * self.step_seconds, self.step_seconds, pool)
        return requests


AZURE, SERVEGEN = "azure-llm-2024-conversation-minutes.csv", "servegen-mid-days.csv"
SCENARIOS = {
    "conversation": Scenario(L40S, AZURE, range(240, 2760, 14), step_seconds=60, peak=15),
    "swings": Scenario(L40S, SERVEGEN, range(28, 46), step_seconds=600, peak=12),
    "h100": Scenario(H100, AZURE, range(240, 2760, 21), step_seconds=60, peak=12),
    "sizes": Scenario(L40S, AZURE, range(1920, 2040), step_seconds=60, peak=8, code_steps=range(40, 80)),
}


def read(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def sizes(path: Path) -> list[tuple[int, int]]:
    return [(int(row["ContextTokens"]), int(row["GeneratedTokens"])) for row in read(path)]


def poisson(
    chance: random.Random, rate: float, start: float, seconds: float, pool: list[tuple[int, int]]
) -> list[Request]:
    requests, at = [], start + chance.expovariate(rate)
    while at < start + seconds:
        requests.append(Request(at, *chance.choice(pool)))
        at += chance.expovariate(rate)
    return requests


def write_trace(requests: list[Request], path: Path) -> None:
    """In the Mooncake format. The replay's clock starts at the first request."""
    with path.open("w") as file:
        for index, (seconds, prompt, output) in enumerate(requests):
            row = {"timestamp": seconds * 1000, "input_length": prompt, "output_length": output, "hash_ids": [index]}
            print(json.dumps(row), file=file)
