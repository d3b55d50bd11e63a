"""Checks what gpu-scaler reads from the page that vLLM's own code renders, against the state of the scheduler."""

import argparse
import statistics
import sys
from collections.abc import Callable

from vllm.v1.metrics.stats import SchedulerStats
from vllm.v1.request import RequestStatus

from ..cli import marked, print_heading, print_row, scaler_options
from ..cluster import Pod, Workload
from ..hpa import Hpa
from ..scaler import Options, running_scaler
from .engine import Call, Engine
from .fleet import shared_gpu

MODEL, BATCH_LIMIT = "Qwen/Qwen3-8B", 8
RATE = 20  # Requests a second, which is several times what such a batch serves.
SECONDS, WINDOW = 45, 15
TOLERANCE = 0.05
DEFERRED, MAX_QUEUE = 40, 2


class Overload:
    """One engine under more requests than it can serve."""

    def __init__(self) -> None:
        self.engine = Engine(shared_gpu(MODEL, BATCH_LIMIT, 1), 0)
        self.calls: list[Call] = []

    def play_second(self, second: int) -> None:
        for number in range(RATE):
            now = second - 1 + number / RATE
            self.engine.run_until(now)
            self.arrive(Call(second * RATE + number, now, 500, 200))
        self.engine.run_until(second)

    def arrive(self, call: Call) -> None:
        self.calls.append(call)
        self.engine.inbox.append(call)

    def queue_wait_ms(self) -> float:
        ended = [call.stats for call in self.calls if SECONDS - WINDOW < call.end <= SECONDS]
        return 1000 * statistics.fmean(stats.scheduled_ts - stats.queued_ts for stats in ended)


class Refusing(Overload):
    """As with --max-num-queued-reqs."""

    def arrive(self, call: Call) -> None:
        if self.engine.load().waiting < MAX_QUEUE:
            super().arrive(call)
        else:
            self.engine.logger.record_admission_rejection("max_num_queued_reqs")


class Impatient(Overload):
    """Clients give up after 5 s in the queue."""

    def arrive(self, call: Call) -> None:
        super().arrive(call)
        requests = self.engine.scheduler.requests
        for name, waiting in list(self.engine.calls.items()):
            if waiting.arrival < call.arrival - 5 and requests[name].status == RequestStatus.WAITING:
                self.engine.scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)
                del self.engine.calls[name]


class Transferring(Overload):
    """More requests wait for their KV cache. The bench has no connector, so the logger is told of them."""

    def play_second(self, second: int) -> None:
        super().play_second(second)
        running, waiting, _ = self.engine.load()
        stats = SchedulerStats(num_running_reqs=running, num_waiting_reqs=waiting, num_skipped_waiting_reqs=DEFERRED)
        self.engine.logger.record(stats, None)


Truth = Callable[[Engine], float]
CHECKS: list[tuple[type[Overload], str, Truth | None]] = [
    (Overload, "requests", lambda engine: engine.load().running + engine.load().waiting),
    (Overload, "requests_waiting", lambda engine: engine.load().waiting),
    (Overload, "kv_cache_used", lambda engine: 100 * engine.load().kv_share),
    (Overload, "queue_wait_ms", None),
    (Overload, "request_rate", lambda _: RATE),
    (Refusing, "request_rate", lambda _: RATE),
    (Impatient, "request_rate", lambda _: RATE),
    (Transferring, "requests_waiting", lambda engine: engine.load().waiting),
]


def play(options: Options, case: Overload, metric: str, truth: Truth | None) -> tuple[float, float]:
    """The true mean of the last window, and the pod's value in /status."""
    engine, pods, truths = case.engine, [Pod(1, -60, -30)], []
    trigger = {"metric": metric, "targetValue": "90" if metric == "kv_cache_used" else "1000000"}
    workload = Workload(trigger, MODEL, BATCH_LIMIT, page=lambda _: engine.page(), load=lambda _: engine.load())
    with running_scaler(options, workload, Hpa(1, 1), pods) as scaler:
        for second in range(1, SECONDS + 1):
            case.play_second(second)
            scaler.advance(second, pods)
            truths.append(truth(engine) if truth else 0)
        read = scaler.status()["workloads"][0]["pods"][0]["value"]
    return statistics.fmean(truths[-WINDOW:]) if truth else case.queue_wait_ms(), read


def print_check(flags: argparse.Namespace) -> None:
    print_heading("Case", "Metric", "The scheduler has", "The scaler reads")
    misses = 0
    for case, metric, truth in CHECKS:
        true, read = play(scaler_options(flags), case(), metric, truth)
        is_off = abs(read - true) > TOLERANCE * true
        misses += is_off
        print_row(case.__name__, f"`{metric}`", f"{true:.1f}", marked(f"{read:.1f}", is_off))
    sys.exit(misses > 0)
