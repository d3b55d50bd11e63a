"""One replica: vLLM's own scheduler, KV cache manager and Prometheus logger, on a virtual clock."""

import bisect
import collections
import math
import types
from dataclasses import dataclass, field
from typing import Any

import numpy
import vllm.v1.core.sched.scheduler
import vllm.v1.engine
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.metrics.loggers import PrometheusStatLogger
from vllm.v1.metrics.stats import IterationStats, LoRARequestStates, RequestStateStats
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

from ..cluster import Load
from . import headless
from .gpu import BLOCK, Gpu, vllm_config
from .page import Page

TOKEN = 7
EPOCH = 1.0  # vLLM takes a timestamp of 0 for "never".

clock: Any = types.SimpleNamespace(now=0.0, monotonic=lambda: EPOCH + clock.now, time=lambda: EPOCH + clock.now)
vllm.v1.core.sched.scheduler.time = vllm.v1.engine.time = clock
init_none_hash(sha256)


@dataclass(slots=True)
class Call:
    """A request, as its client sees it."""

    number: int
    arrival: float
    prompt: int
    output: int
    first_token: float = math.inf
    end: float = math.inf
    is_cut: bool = False
    stats: RequestStateStats = field(default_factory=RequestStateStats)

    def mean_gap(self) -> float:
        decoding: float = self.stats.last_token_ts - self.stats.first_token_ts
        return decoding / max(int(self.stats.num_generation_tokens) - 1, 1)


@dataclass(slots=True)
class Step:
    plan: SchedulerOutput
    result: ModelRunnerOutput
    end: float
    only_decodes: bool


class Engine:
    """As in vLLM by default, the next step is scheduled while the present one runs."""

    SERIES: tuple[str, ...] = ("vllm:",)  # How the names on its page start.

    def __init__(self, gpu: Gpu, now: float, every_step: bool = False) -> None:
        self.gpu, self.now, self.every_step = gpu, now, every_step
        self.inbox: collections.deque[Call] = collections.deque()
        self.calls: dict[str, Call] = {}
        self.steps: collections.deque[Step] = collections.deque()
        self.preemptions = 0
        settings = vllm_config(gpu)
        layer = kv.AttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=headless.torch.float16)
        cache = kv.KVCacheConfig(
            gpu.blocks, [], [kv.KVCacheGroup({"layer": layer}, FullAttentionManager.config(), BLOCK)]
        )
        no_grammars: Any = types.SimpleNamespace(accept_tokens=lambda *_, **__: True)
        self.scheduler = AsyncScheduler(settings, cache, no_grammars, BLOCK, collect_stats=True)
        self.hasher, self.loras = get_request_block_hasher(BLOCK, sha256), LoRARequestStates()
        self.logger = PrometheusStatLogger(settings)
        self.logger.log_engine_initialized()
        self.gaps = self.logger.histogram_inter_token_latency[0]
        self.metrics = Page(self.SERIES)

    def page(self) -> bytes:
        return self.metrics.render()

    def load(self) -> Load:
        running, waiting = self.scheduler.get_request_counts()
        return Load(running, waiting, self.scheduler.kv_cache_manager.usage)

    def in_flight(self) -> list[Call]:
        return [*self.calls.values(), *self.inbox]

    def run_until(self, limit: float) -> None:
        while True:
            if len(self.steps) < 2 and self.now <= limit:
                self.skip_ahead(limit)
                if self.schedule() and len(self.steps) < 2:
                    continue
            if self.steps and self.steps[0].end <= limit:
                self.finish(self.steps.popleft())
            elif not self.steps and self.inbox and self.inbox[0].arrival <= limit:
                self.now = self.inbox[0].arrival
            else:
                return

    def schedule(self) -> bool:
        clock.now = self.now
        while self.inbox and self.inbox[0].arrival <= self.now:
            self.admit(self.inbox.popleft())
        if not self.scheduler.has_requests():
            return False
        plan, requests = self.scheduler.schedule(), self.scheduler.requests
        decodes = context = prefills = tokens = prefix = 0
        sampled = []
        for name, count in plan.num_scheduled_tokens.items():
            request = requests[name]
            sampled.append([] if request.is_prefill_chunk else [TOKEN])
            if count == 1 and request.num_computed_tokens > request.num_prompt_tokens:
                decodes, context = decodes + 1, context + request.num_computed_tokens
            else:
                prefills, tokens, prefix = prefills + 1, tokens + count, prefix + request.num_computed_tokens - count
        start = self.steps[-1].end if self.steps else self.now
        end = start + self.gpu.seconds(decodes, context, prefills, tokens, prefix)
        result = ModelRunnerOutput(list(plan.num_scheduled_tokens), sampled)
        self.steps.append(Step(plan, result, end, decodes > 0 and not prefills))
        return bool(sampled)

    def admit(self, call: Call) -> None:
        prompt = numpy.full(call.prompt, call.number, dtype=numpy.int32)  # No two prompts share a prefix.
        sampling = SamplingParams(max_tokens=call.output, ignore_eos=True)
        call.stats.arrival_time = EPOCH + call.arrival
        self.calls[str(call.number)] = call
        self.scheduler.add_request(Request(str(call.number), prompt, sampling, None, block_hasher=self.hasher))

    def finish(self, step: Step) -> None:
        self.now = clock.now = step.end
        for outputs in self.scheduler.update_from_output(step.plan, step.result).values():
            stats = IterationStats()
            stats.iteration_timestamp = clock.time()
            for output in outputs.outputs:
                call = self.calls[output.request_id]
                is_first = call.first_token == math.inf
                if is_first:
                    call.first_token = self.now
                stats.update_from_output(output, outputs.timestamp, is_first, call.stats, self.loras, None)
                if output.finish_reason is not None:
                    call.end = self.now
                    del self.calls[output.request_id]
                    stats.update_from_finished_request(
                        output.finish_reason, output.request_id, call.prompt, call.output, call.stats
                    )
            if not self.every_step:
                for gap, count in collections.Counter(stats.inter_token_latencies_iter).items():
                    self.count_gaps(gap, count)
                stats.inter_token_latencies_iter.clear()
            self.preemptions += outputs.scheduler_stats.num_preempted_reqs if outputs.scheduler_stats else 0
            self.logger.record(outputs.scheduler_stats, stats if outputs.outputs else None)

    def count_gaps(self, gap: float, count: int) -> None:
        self.gaps._sum._value += gap * count
        self.gaps._buckets[bisect.bisect_left(self.gaps._upper_bounds, gap)]._value += count

    def gaps_above(self, bound: float) -> float:
        """Exact for a bound of vLLM's histogram."""
        above = self.gaps._buckets[bisect.bisect_right(self.gaps._upper_bounds, bound) :]
        return float(sum(count._value for count in above))

    def skip_ahead(self, limit: float) -> None:
        """Takes at once the steps with nothing to decide, in which no request starts, ends or is preempted."""
        running = self.scheduler.running
        if self.every_step or len(self.steps) != 1 or not self.steps[0].only_decodes:
            return
        step, horizon = self.steps[0], min(limit, self.inbox[0].arrival if self.inbox else limit)
        has_freed_room = self.scheduler.finished_req_ids or step.plan.preempted_req_ids
        if step.end > horizon or has_freed_room or len(step.result.req_ids) != len(running):
            return
        free_blocks = self.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
        most = min(request.max_tokens - request.num_output_tokens for request in running) - 2
        most = min(most, free_blocks // len(running) * BLOCK - 2)
        context, skipped = sum(request.num_computed_tokens for request in running), 0
        while skipped < most and step.end < horizon:
            skipped += 1
            self.count_gaps(step.end - self.now, len(running))
            self.now = step.end
            step.end += self.gpu.seconds(len(running), context + skipped * len(running))
        if skipped:
            self.logger.counter_generation_tokens[0].inc(skipped * len(running))
            for request in running:
                request.append_output_token_ids([TOKEN] * skipped)
                request.num_computed_tokens += skipped
                stats = self.calls[request.request_id].stats
                stats.num_generation_tokens += skipped
                stats.last_token_ts = EPOCH + self.now
