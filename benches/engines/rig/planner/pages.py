"""vLLM's metrics pages, rebuilt from the replay's report of each forward pass."""

from bisect import bisect_left
from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ..cluster import Load
from .replay import Tick
from .scenarios import GOAL_SECONDS, Engine, Request

# vLLM's own bounds. There is none at 2 s, so the scaler has to interpolate, as it would in production.
TTFT_BOUNDS = [0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75]
TTFT_BOUNDS += [1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560]
ITL_BOUNDS = [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80]


class Histogram:
    def __init__(self, name: str, bounds: list[float]) -> None:
        self.bounds, self.counts, self.seconds = bounds, [0] * (len(bounds) + 1), 0.0
        buckets = "".join(f'vllm:{name}_bucket{{le="{bound}"}} %d\n' for bound in [*bounds, "+Inf"])
        self.template = buckets + f"vllm:{name}_count %d\nvllm:{name}_sum %f\n"

    def add(self, seconds: float, count: int = 1) -> None:
        self.counts[bisect_left(self.bounds, seconds)] += count
        self.seconds += seconds * count

    def __str__(self) -> str:
        return self.template % (*accumulate(self.counts), sum(self.counts), self.seconds)


@dataclass
class Prompt:
    arrived: float
    tokens: int
    tokens_read: int = 0


class Worker:
    def __init__(self) -> None:
        self.ttft = Histogram("time_to_first_token_seconds", TTFT_BOUNDS)
        self.itl = Histogram("inter_token_latency_seconds", ITL_BOUNDS)
        self.prompts: deque[Prompt] = deque()
        self.late = self.running = self.waiting = self.prompt_tokens = 0
        self.kv_share = 0.0

    def note_pass(self, forward: dict[str, Any], ended: float) -> None:
        """Prompts are worked off in the order of their arrival, and each one's last pass gives its first token."""
        self.itl.add(forward["wall_time"], forward["num_decode_requests"])
        tokens = forward["sum_prefill_tokens"]
        while tokens and self.prompts:
            prompt = self.prompts[0]
            done = min(tokens, prompt.tokens - prompt.tokens_read)
            tokens, prompt.tokens_read = tokens - done, prompt.tokens_read + done
            if prompt.tokens_read == prompt.tokens:
                self.note_first_token(ended - prompt.arrived)
        # On a decode pod, a request has its first token once it has left the queue.
        queued = forward["num_queued_decode"] + forward["num_queued_prefill"]
        while len(self.prompts) > queued and not self.prompts[0].tokens:
            self.note_first_token(max(ended - self.prompts[0].arrived, forward["wall_time"]))

    def note_first_token(self, seconds: float) -> None:
        self.ttft.add(seconds)
        self.late += seconds > GOAL_SECONDS
        self.prompt_tokens += self.prompts.popleft().tokens

    def page(self) -> str:
        finished = max(0, sum(self.ttft.counts) - self.running)
        return (
            f"vllm:num_requests_running {self.running}\nvllm:num_requests_waiting {self.waiting}\n"
            f'vllm:prompt_tokens_by_source_total{{source="local_compute"}} {self.prompt_tokens}\n'
            f"vllm:kv_cache_usage_perc {self.kv_share}\nvllm:request_success_total {finished}\n{self.ttft}{self.itl}"
        )


class Fleet:
    """Needs a tick within every forward pass. It mirrors the replay's round robin, whose choices are not reported."""

    def __init__(self, engine: Engine, requests: list[Request], replicas: int, role: str = "decode") -> None:
        """The replay calls a worker that does both `decode`."""
        self.half_tick, self.requests, self.role = engine.tick_ms / 2000, requests, role
        self.routed = self.turn = 0
        self.workers: defaultdict[int, Worker] = defaultdict(Worker)
        self.active = list(range(replicas))

    def page(self, number: int) -> bytes:
        return self.workers[number].page().encode()

    def load(self, number: int) -> Load:
        worker = self.workers[number]
        return Load(worker.running, worker.waiting, worker.kv_share)

    def note_tick(self, tick: Tick) -> None:
        now, active = tick["now_ms"] / 1000, tick[f"active_{self.role}_ids"]
        while self.routed < len(self.requests) and self.requests[self.routed].seconds <= now:
            request = self.requests[self.routed]
            open_since_last_tick = active if active == self.active else [one for one in active if one in self.active]
            place = self.turn % len(open_since_last_tick)
            self.workers[open_since_last_tick[place]].prompts.append(Prompt(request.seconds, request.prompt))
            self.routed, self.turn = self.routed + 1, place + 1
        self.active = active
        for forward in tick[f"{self.role}_fpm_snapshots"]:
            if forward["wall_time"]:
                self.workers[forward["worker_id"]].note_pass(forward, now - self.half_tick)

    def first_tokens(self) -> int:
        return sum(sum(one.ttft.counts) for one in self.workers.values())

    def note_gauges(self, telemetry: dict[str, Any]) -> None:
        for gauges in telemetry[f"{self.role}_scheduler_metrics"]:
            worker = self.workers[gauges["worker_id"]]
            worker.running, worker.waiting = gauges["running_requests"], gauges["waiting_requests"]
            worker.kv_share = gauges["active_cache_usage"]

    def totals(self) -> dict[str, float]:
        """What the pages have shown, to be held against the replay's own report."""
        workers = self.workers.values()
        first_tokens = max(1, self.first_tokens())
        gaps = max(1, sum(sum(one.itl.counts) for one in workers))
        return {
            "requests": first_tokens,
            "late_percent": round(100 * sum(one.late for one in workers) / first_tokens, 2),
            "mean_ttft_ms": round(1000 * sum(one.ttft.seconds for one in workers) / first_tokens, 1),
            "mean_itl_ms": round(1000 * sum(one.itl.seconds for one in workers) / gaps, 1),
        }
