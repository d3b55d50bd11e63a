"""A child process, and whether it has anything left to do."""

import os
import subprocess
import time


class Process:
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.child = subprocess.Popen(command, env=environment)
        self.tasks = f"/proc/{self.child.pid}/task"
        self.cpu_clock = ~self.child.pid << 3 | 2  # What clock_getcpuclockid gives on Linux.
        self.stat_files: dict[str, int] = {}

    def close(self) -> None:
        self.child.kill()
        self.child.wait()
        self.close_files()

    def close_files(self) -> None:
        while self.stat_files:
            os.close(self.stat_files.popitem()[1])

    def is_idle(self) -> bool:
        """Whether all its threads were asleep at one moment. No delay, of the child or of us, can make this true.

        A thread that waits for a core or for the disk is not asleep. Threads are read one by one, and one could wake
        another that was already read and then fall asleep, so the CPU time must also have stood still.
        """
        if self.child.poll() is not None:
            raise RuntimeError(f"gpu-scaler has exited with status {self.child.returncode}")
        before = time.clock_gettime_ns(self.cpu_clock)
        try:
            threads = os.listdir(self.tasks)
            # The second pass covers a thread that is marked asleep, but whose CPU time is not yet booked.
            return all(map(self.is_asleep, threads * 2)) and time.clock_gettime_ns(self.cpu_clock) == before
        except (FileNotFoundError, ProcessLookupError):
            self.close_files()
            return False

    def is_asleep(self, thread: str) -> bool:
        if thread not in self.stat_files:
            self.stat_files[thread] = os.open(f"{self.tasks}/{thread}/stat", os.O_RDONLY)
        return os.pread(self.stat_files[thread], 64, 0).rpartition(b") ")[2].startswith(b"S")
