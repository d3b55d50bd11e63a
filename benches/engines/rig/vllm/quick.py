"""A model of vLLM's scheduler that is many times as fast. The page is still vLLM's logger's.

Check a surprising result against the real one, which is the default.
"""

import collections
import heapq
import math
from dataclasses import dataclass

from ..cluster import Load
from .engine import EPOCH, Call, Engine
from .gpu import BLOCK, MAX_BATCHED_TOKENS, Gpu


@dataclass(slots=True)
class Prompt:
    """What is to be computed before a call decodes. After a preemption, that includes its output so far."""

    call: Call
    tokens: int
    computed: int = 0
    cached_until: int = 0  # Each block that is taken from here on evicts one of those that a preemption left.


def blocks(tokens: int) -> int:
    return -(-tokens // BLOCK)


class QuickEngine(Engine):
    SERIES = (
        "vllm:num_requests_",
        "vllm:kv_cache_usage",
        "vllm:prompt_tokens_by_source",
        "vllm:time_to_first_token",
        "vllm:inter_token",
    )

    def __init__(self, gpu: Gpu, now: float) -> None:
        super().__init__(gpu, now)
        self.queue: collections.deque[Prompt] = collections.deque()
        self.prefilling: Prompt | None = None
        self.decoding: dict[str, int] = {}  # A call's context is this offset plus the step's number.
        self.offsets, self.block_takers = 0, [0] * BLOCK
        self.last_steps: list[tuple[int, str, int]] = []
        self.free, self.freed, self.taken = gpu.blocks - 1, 0, 0
        self.number, self.planned_at = 0, now
        self.step: tuple[float, int, list[Prompt]] | None = None

    def load(self) -> Load:
        running = len(self.calls) - len(self.queue)
        return Load(running, len(self.queue), 1 - (self.free + self.freed) / (self.gpu.blocks - 1))

    def page(self) -> bytes:
        gauges = (
            self.logger.gauge_scheduler_running,
            self.logger.gauge_scheduler_waiting,
            self.logger.gauge_kv_cache_usage,
        )
        for gauge, value in zip(gauges, self.load(), strict=True):
            gauge[0].set(value)
        return super().page()

    def run_until(self, limit: float) -> None:
        while True:
            if not self.step and not self.calls:
                if not self.inbox or self.inbox[0].arrival > limit:
                    return
                self.now = self.planned_at = max(self.now, self.inbox[0].arrival)
            self.step = self.step or self.plan()
            if self.now + self.step[0] > limit:
                return
            self.complete(*self.step)

    def plan(self) -> tuple[float, int, list[Prompt]]:
        while self.inbox and self.inbox[0].arrival <= self.planned_at:
            call = self.inbox.popleft()
            self.calls[str(call.number)] = call
            self.queue.append(Prompt(call, call.prompt))
        self.number += 1
        preemptions = self.preemptions
        while self.block_takers[self.number % BLOCK] > self.free:
            self.preempt()
        self.take(self.block_takers[self.number % BLOCK])
        decodes, prefills, tokens, prefix = len(self.decoding), 0, 0, 0
        done: list[Prompt] = []
        while decodes + tokens < MAX_BATCHED_TOKENS:
            if not (prompt := self.prefilling):
                has_place = self.preemptions == preemptions and decodes + len(done) < self.gpu.max_num_seqs
                if not (has_place and self.queue and blocks(self.queue[0].tokens) <= self.free):
                    break
                prompt = self.prefilling = self.queue.popleft()
                hits = max(0, prompt.cached_until - self.taken)
                self.take(blocks(prompt.tokens))
                prompt.computed, self.taken = hits * BLOCK, self.taken - hits
            chunk = min(MAX_BATCHED_TOKENS - decodes - tokens, prompt.tokens - prompt.computed)
            prefills, tokens, prefix = prefills + 1, tokens + chunk, prefix + prompt.computed
            prompt.computed += chunk
            if prompt.computed == prompt.tokens:
                done.append(prompt)
                self.prefilling = None
        self.free, self.freed = self.free + self.freed, 0  # A step is planned before the one before it has ended.
        return self.gpu.seconds(decodes, self.offsets + decodes * self.number, prefills, tokens, prefix), decodes, done

    def take(self, count: int) -> None:
        self.free, self.taken = self.free - count, self.taken + count

    def preempt(self) -> None:
        self.preemptions += 1
        if prompt := self.prefilling:
            self.prefilling, self.free = None, self.free + blocks(prompt.tokens)
        else:
            name = next(reversed(self.decoding))
            context = self.stop_decoding(name) + self.number - 1
            prompt, self.free = Prompt(self.calls[name], context + 1, context - 1), self.free + blocks(context)
            prompt.call.stats.last_token_ts = EPOCH + self.now
        prompt.cached_until = self.taken + prompt.computed // BLOCK
        self.queue.appendleft(prompt)

    def stop_decoding(self, name: str) -> int:
        offset = self.decoding.pop(name)
        self.offsets -= offset
        self.block_takers[(1 - offset) % BLOCK] -= 1
        return offset

    def complete(self, seconds: float, decodes: int, done: list[Prompt]) -> None:
        self.step, self.planned_at, self.now = None, self.now, self.now + seconds
        self.count_gaps(seconds, decodes)
        for prompt in done:
            call, name, offset = prompt.call, str(prompt.call.number), prompt.tokens - self.number
            if call.first_token == math.inf:
                call.first_token, call.stats.first_token_ts = self.now, EPOCH + self.now
                self.logger.histogram_time_to_first_token[0].observe(self.now - call.arrival)
                self.logger.counter_prompt_tokens_by_source["local_compute"][0].inc(call.prompt)
            else:
                self.count_gaps(EPOCH + self.now - call.stats.last_token_ts, 1)
            self.decoding[name], self.offsets = offset, self.offsets + offset
            self.block_takers[(1 - offset) % BLOCK] += 1
            heapq.heappush(self.last_steps, (call.prompt + call.output - 1 - offset, name, offset))
        while self.last_steps and self.last_steps[0][0] <= self.number:
            _, name, offset = heapq.heappop(self.last_steps)
            if self.decoding.get(name) == offset:
                self.freed += blocks(self.stop_decoding(name) + self.number)
                call = self.calls.pop(name)
                call.end, call.stats.last_token_ts = self.now, EPOCH + self.now
                call.stats.num_generation_tokens = call.output
