"""The real `gpu-scaler serve`, held in step with a bench's clock, and the HPA on its answers."""

import contextlib
import functools
import http.client
import json
import mmap
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .api import Json
from .cluster import NAME, Cluster, Pod, Workload
from .hpa import Hpa
from .keda import CallError, Keda
from .process import Process
from .trace import second_record, sync_line

EPOCH = 2_000_000_000  # The virtual clock at the start of a run, in seconds.
WATCHED = {"deployments", "pods", "scaledobjects", "statefulsets"}
PATIENCE_SECONDS = 120  # Of the machine's clock, for a scaler that hangs.
FIRST_PAUSE, LAST_PAUSE = 0.0001, 0.002


@dataclass(frozen=True)
class Options:
    binary: Path
    pod_args: bool = False
    trace: bool = False
    record: Path | None = None
    real_time: bool = False


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Scaler:
    """Its clock moves only in `advance`, so a busy machine changes no result."""

    def __init__(self, options: Options, workload: Workload, hpa: Hpa, cleanup: contextlib.ExitStack) -> None:
        self.options, self.hpa, self.second, self.failed_calls = options, hpa, 0, 0
        self.epoch = round(time.time()) if options.real_time else EPOCH
        self.cluster = Cluster(workload, hpa.max_replicas, self.epoch, options.pod_args)
        cleanup.callback(self.cluster.web.close)
        self.record = cleanup.enter_context(options.record.open("w")) if options.record else None

        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rig-")))
        self.kubeconfig, clock = folder / "kubeconfig", folder / "clock"
        self.kubeconfig.write_text(self.cluster.kubeconfig())
        clock.write_bytes((self.epoch * 10**9).to_bytes(8, sys.byteorder))
        with clock.open("r+b") as file:
            self.clock = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        shim = Path(sys.prefix, "clock.so").resolve(strict=True)
        self.environment = {} if options.real_time else {"LD_PRELOAD": str(shim), "RIG_CLOCK": str(clock)}

        grpc, readings, self.http = free_ports(3)
        ports = {"listen": grpc, "agent-listen": readings, "http-listen": self.http}
        flags = [f"--{flag}=127.0.0.1:{port}" for flag, port in ports.items()]
        self.process = Process(self.command("serve", "--log-level=warn", *flags), self.environment)
        cleanup.callback(self.process.close)
        self.keda = Keda(grpc, self.cluster.trigger, self.settle)

    @functools.cached_property
    def target(self) -> float:
        return self.keda.target()

    def command(self, *words: str) -> list[str]:
        return [str(self.options.binary), *words, f"--kubeconfig={self.kubeconfig}"]

    def wait_for_watches(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.cluster.api.watches.keys() >= WATCHED:
            if time.monotonic() > deadline:
                raise RuntimeError("gpu-scaler did not open its watches")
            self.cluster.web.wait(0.01)
            self.settle()

    def advance(self, second: int, pods: list[Pod]) -> None:
        """Returns once the scaler has done all that is due by then."""
        self.second, self.clock[0] = second, (self.epoch + second) * 10**9
        self.cluster.show(pods)
        self.cluster.send_bookmarks(second)
        while self.options.real_time and (left := self.epoch + second - time.time()) > 0:
            self.cluster.web.wait(left)
            self.cluster.web.serve()
        self.settle()
        if self.record:
            print(second_record(second, self.cluster), file=self.record)

    def settle(self) -> None:
        """An idle scaler has sent all that it will, so it has finished if nothing is left to answer after that."""
        web, pause, deadline = self.cluster.web, FIRST_PAUSE, time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if not web.serve():
                if self.process.is_idle() and not web.serve():
                    return
                web.wait(pause)
                pause = min(1.5 * pause, LAST_PAUSE)
        raise RuntimeError(f"gpu-scaler has been busy for {PATIENCE_SECONDS} s; does it spin on its clock?")

    def sync(self, late_share: float) -> int:
        """One sync of the HPA. `late_share`, since the one before, is for the trace."""
        try:
            value = self.keda.value()
        except CallError:
            value = None
            self.failed_calls += 1
        wanted = None if value is None else value / self.target
        replicas = self.hpa.sync(self.second, wanted)
        if self.options.trace:
            print(sync_line(self.second, self.cluster, wanted, replicas, late_share, self.status()), flush=True)
        return replicas

    def status(self) -> Json:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.http, PATIENCE_SECONDS)) as connection:
            connection.request("GET", "/status")
            return dict(json.load(connection.getresponse()))

    def explain(self) -> None:
        """Prints `gpu-scaler explain`, if the run is traced."""
        if not self.options.trace:
            return
        self.clock[0] += 2_000_000  # The scaler rests between two calls of /status, which takes a clock that moves.
        command = self.command("explain", NAME, f"--address=127.0.0.1:{self.http}")
        deadline = time.monotonic() + PATIENCE_SECONDS
        with subprocess.Popen(command, env=self.environment) as process:
            while process.poll() is None and time.monotonic() < deadline:
                self.cluster.web.wait(0.005)
                self.cluster.web.serve()
            process.kill()


@contextlib.contextmanager
def running_scaler(options: Options, workload: Workload, hpa: Hpa, pods: list[Pod]) -> Iterator[Scaler]:
    with contextlib.ExitStack() as cleanup:
        scaler = Scaler(options, workload, hpa, cleanup)
        scaler.cluster.show(pods)
        scaler.wait_for_watches()
        yield scaler
