"""Time and memory measurements that all benchmarks share. The memory functions require Linux."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

type Job = Callable[[], object]

# A child process inherits its parent's peak memory, so a small intermediate process starts and measures it.
_MEASURE_CHILD = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print([time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000])
"""


class Cost(NamedTuple):
    """The time and peak memory of one call, with an optional remark on its result."""

    seconds: float
    megabytes: float = 0.0
    note: str = ""


def measure_wall_seconds(job: Job) -> float:
    """Return the wall-clock duration of one call of `job`."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def measure_python_process(*arguments: object, wall_clock: bool = False, **environment: str) -> Cost:
    """Run `python *arguments` with extra `environment` variables, and return the cost of the process.

    The time is CPU time unless `wall_clock` is true. Raises `RuntimeError` if the process fails.
    """
    command = [sys.executable, "-S", "-c", _MEASURE_CHILD, sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if process.returncode:
        raise RuntimeError(process.stderr)
    wall_seconds, cpu_seconds, megabytes = json.loads(process.stdout)
    return Cost(wall_seconds if wall_clock else cpu_seconds, megabytes)


def track_peak_memory(pid: int | str = "self") -> Callable[[], float]:
    """Reset the peak resident memory of process `pid`. Return a function that reads its increase in MB."""

    def read_peak_megabytes() -> float:
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000

    Path(f"/proc/{pid}/clear_refs").write_text("5")
    initial_megabytes = read_peak_megabytes()
    return lambda: read_peak_megabytes() - initial_megabytes
