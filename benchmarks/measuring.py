"""Time and peak memory, on Linux."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The lower quartile of some runs, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return sorted(times[1:])[repeats // 4]


def measure(timing: Callable[[], float], process: int | str = "self") -> Cost:
    """The seconds that `timing` gives, and a process's peak memory meanwhile."""
    Path(f"/proc/{process}/clear_refs").write_text("5")  # Resets the peak.
    taken = timing()
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return Cost(taken, int(peak) / 2**20)


def run_python(*arguments: object) -> Cost:
    """The cost of a whole Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 2**20)
