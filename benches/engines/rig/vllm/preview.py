"""`preview` on a fixed fleet, against a closed loop on the same requests, and what it costs."""

import argparse
import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..cli import marked, print_heading, print_row, scaler_options
from ..scaler import free_ports
from .fleet import Fleet
from .loop import play_scaler
from .scenarios import SCENARIOS, Phase, Scenario

SCRAPE_SECONDS = 30
SAMPLE = re.compile(r"^(vllm:\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
COUNTERS = ("_total", "_sum", "_count", "_bucket")
LETTERS = "bcdfghjklmnpqrstvwxz"
COST_PODS, COST_RATE = 20, 300


def wave(name: str, low: float, high: float) -> Scenario:
    """An hour that rises, stays, falls and stays."""
    usual = SCENARIOS[name].phases[0]
    rates = [(low, high), (high, None), (high, low), (low, None)]
    return replace(SCENARIOS[name], phases=[Phase(900, rate, usual.prompt, usual.output, end) for rate, end in rates])


# With the fixed fleets to try, from just enough to three times too large.
CASES = {
    "chat": (wave("chat", 40, 120), [5, 8, 15]),
    "reasoning": (wave("reasoning", 10, 30), [5]),
    "moe": (wave("moe", 25, 60), [8]),
    "long": (wave("long", 5, 14), [9]),
}

Scrape = tuple[int, int, list[tuple[str, str, str]]]  # Its second, its pod, and each name, labels and value.


def record(fleet: Fleet) -> list[Scrape]:
    scrapes = []
    for second in range(fleet.scenario.seconds() + 1):
        fleet.play_until(second)
        for pod in fleet.pods:
            if (second + 7 * pod.number) % SCRAPE_SECONDS == 0:
                scrapes.append((second, pod.number, SAMPLE.findall(fleet.engines[pod.number].page().decode())))
    return scrapes


def repeated(scrapes: list[Scrape], period: int, times: int) -> Iterator[Scrape]:
    """The counters go on from where the last time left them."""
    last = {pod: page for _, pod, page in scrapes}
    for turn in range(times):
        for second, pod, page in scrapes:
            values = (
                (name, labels, str(float(value) + turn * float(end[2])) if name.endswith(COUNTERS) else value)
                for (name, labels, value), end in zip(page, last[pod], strict=True)
            )
            yield turn * period + second, pod, list(values)


def lines(workload: str, scrapes: Iterable[Scrape], start: int) -> Iterator[str]:
    for second, pod, page in scrapes:
        name = f"{workload}-84c45f8d4f-bbb{LETTERS[pod // 20]}{LETTERS[pod % 20]}"
        target = f'job="vllm",instance="{pod}:8000",namespace="bench",pod="{name}"'
        for series, labels, value in page:
            yield f"{series}{{{labels}{',' if labels else ''}{target}}} {value} {start + second}\n"


@contextlib.contextmanager
def prometheus(samples: Iterable[str]) -> Iterator[str]:
    """A real server with this history. It gives its URL."""
    with tempfile.TemporaryDirectory(prefix="rig-") as name:
        history, config, data = (Path(name, part) for part in ("history", "config.yml", "data"))
        with history.open("w") as file:
            file.writelines(samples)
            file.write("# EOF\n")
        fill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=54h"]
        subprocess.run([*fill, history, data], check=True, stdout=subprocess.DEVNULL)
        config.write_text("{}")
        address = f"127.0.0.1:{free_ports(1)[0]}"
        flags = [f"--config.file={config}", f"--storage.tsdb.path={data}", f"--web.listen-address={address}"]
        with subprocess.Popen(["prometheus", *flags, "--log.level=error"]) as server:
            try:
                while server.poll() is None and not is_ready(address):
                    time.sleep(0.2)
                yield f"http://{address}"
            finally:
                server.terminate()


def is_ready(address: str) -> bool:
    try:
        with urllib.request.urlopen(f"http://{address}/-/ready"):
            return True
    except OSError:
        return False


def preview(binary: Path, url: str, workload: str, scenario: Scenario, since: int) -> tuple[dict[str, Any], int]:
    """Its answer, and the most memory that it took in KiB. The flags say what a cluster would."""
    flags = {
        "prometheus-url": url,
        "namespace": "bench",
        "since": since,
        "start-up": scenario.start_up,
        "max-replicas": scenario.max_replicas,
        "batch-limit": scenario.max_num_seqs,
        "output": "json",
    } | scenario.trigger
    command = [str(binary), "preview", f"deployment/{workload}", *(f"--{key}={own}" for key, own in flags.items())]
    with subprocess.Popen(command, env={"HOME": os.devnull}, stdout=subprocess.PIPE) as process:
        peak = 0
        while process.poll() is None:
            status = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(status[1]) if status else peak
            time.sleep(0.05)
        return json.loads(process.communicate()[0]), peak


def print_ranges(flags: argparse.Namespace) -> None:
    options = scaler_options(flags)
    print("GPU-hours. Bold is outside the range, or a range over a third of its middle on a fleet over half full.\n")
    print_heading("Scenario", "Fixed fleet", "Fullest", "Range", "Width", "Closed loop", "Late: expected, real")
    for name, (scenario, fleets) in CASES.items():
        for replicas in fleets:
            fixed, seconds = replace(scenario, replicas=replicas), scenario.seconds()
            scrapes = record(Fleet(fixed, flags.seed, flags.scheduler))
            with prometheus(lines(name, scrapes, int(time.time()) - seconds - 120)) as url:
                answer, _ = preview(options.binary, url, name, scenario, 2 * seconds)
            play_scaler(loop := Fleet(fixed, flags.seed, flags.scheduler), options)
            real, low, high = loop.outcome(0, seconds), answer["gpuHours"]["low"], answer["gpuHours"]["high"]
            hours, width = real.replicas * seconds / 3600, 2 * (high - low) / (high + low)
            print_row(
                f"`{name}`",
                replicas,
                f"{answer['fullestPercent']:.0f}%",
                f"{low:.2f} to {high:.2f}",
                marked(f"{width:.0%}", width > 1 / 3 and answer["fullestPercent"] > 50),
                marked(f"{hours:.2f}", not low <= hours <= high),
                f"{answer['latePercent']:.1f}%, {real.late:.1%}",
            )


def print_cost(flags: argparse.Namespace) -> None:
    binary, period, week = scaler_options(flags).binary, 600, 7 * 86_400
    scenario = replace(SCENARIOS["chat"], phases=[Phase(period - 1, COST_RATE, 1000, 200)], replicas=COST_PODS)
    scrapes = repeated(record(Fleet(scenario, flags.seed, "quick")), period, week // period)
    with prometheus(lines("chat", scrapes, int(time.time()) - week)) as url:
        print_heading(f"History of {COST_PODS} pods", "Read", "Seconds", "MiB")
        for since in (week // 10, week):
            began = time.monotonic()
            answer, peak = preview(binary, url, "chat", scenario, since)
            print_row(
                f"{since / 3600:.1f} h", f"{answer['readPercent']}%", f"{time.monotonic() - began:.1f}", peak >> 10
            )
