"""The HPA's algorithm for an external metric of type AverageValue, with no `behavior`, as KEDA makes it."""

import math

SYNC_SECONDS = 15
STABILIZATION_SECONDS = 300
TOLERANCE = 0.1


class Hpa:
    def __init__(self, replicas: int, max_replicas: int, tolerance: float = TOLERANCE) -> None:
        self.replicas, self.max_replicas, self.tolerance = replicas, max_replicas, tolerance
        self.proposals = [(0.0, replicas)]

    def sync(self, now: float, wanted: float | None) -> int:
        """`wanted` is the metric over its target. None is a failed or empty read, which keeps the replicas."""
        if wanted is not None:
            is_near = abs(wanted / self.replicas - 1) <= self.tolerance
            self.proposals = [(at, count) for at, count in self.proposals if now - at < STABILIZATION_SECONDS]
            self.proposals.append((now, self.replicas if is_near else math.ceil(wanted)))
            highest = max(count for _, count in self.proposals)
            self.replicas = max(1, min(highest, max(2 * self.replicas, 4), self.max_replicas))
        return self.replicas
