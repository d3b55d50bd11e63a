"""vLLM's metrics page. prometheus_client lays it out once, and later scrapes only fill in the numbers."""

from itertools import accumulate

import prometheus_client


class Page:
    def __init__(self, prefixes: tuple[str, ...]) -> None:
        """Takes the collectors of the newest logger, since the next one unregisters them."""
        registered = prometheus_client.REGISTRY._collector_to_names
        self.collectors = [one for one in registered if getattr(one, "_name", "").startswith(prefixes)]
        self.template, self.places = "", 0

    def render(self) -> bytes:
        numbers = self.numbers()
        if len(numbers) != self.places:
            self.lay_out(numbers)
        return (self.template % tuple(numbers)).encode()

    def numbers(self) -> list[float]:
        numbers: list[float] = []
        for collector in self.collectors:
            for series in collector._metrics.values() if collector._labelnames else [collector]:
                if collector._type == "histogram":
                    numbers += accumulate([bucket._value for bucket in series._buckets])
                    numbers += (numbers[-1], series._sum._value)
                else:
                    numbers.append(series._value._value)
        return numbers

    def lay_out(self, numbers: list[float]) -> None:
        lines, shown = [], []
        for line in b"".join(map(prometheus_client.generate_latest, self.collectors)).decode().splitlines():
            line = line.replace("%", "%%")
            series, _, number = line.rpartition(" ")
            if not line.startswith("#") and not series.partition("{")[0].endswith("_created"):
                line = f"{series} %r"
                shown.append(float(number))
            lines.append(f"{line}\n")
        if shown != numbers:
            raise RuntimeError("prometheus_client orders the page in another way than `Page.numbers`")
        self.template, self.places = "".join(lines), len(numbers)
