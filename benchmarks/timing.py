"""What the benchmarks share."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

SHIFTGAUGE = (sys.executable, "-m", "shiftgauge")
# A child's peak memory starts at its parent's size, so a small process does the starting.
MEASURING = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command(*words: object, folder: Path | None = None) -> tuple[float, float]:
    """Seconds, and the peak memory in MB of the largest process."""
    measured = [sys.executable, "-c", MEASURING, *map(str, words)]
    seconds, kilobytes = subprocess.check_output(measured, cwd=folder).split()
    return float(seconds), int(kilobytes) / 1024


@contextmanager
def row(name: str) -> Iterator[None]:
    """Print the block's seconds, and this process's peak memory during it (Linux)."""
    Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    yield
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    show(name, time.perf_counter() - start, int(peak) / 1024)


def show(name: str, seconds: float, megabytes: float) -> None:
    print(f"{name:58}{seconds:9.2f} s{megabytes:8.0f} MB", flush=True)


def best(action: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def digit_arrays(count: int, angle: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    from shiftgauge.data import digits

    images, labels = digits.read_embedded()
    rows = np.resize(np.random.default_rng(seed).permutation(len(labels)), count)
    return digits.Rotated(images, angle)[rows], labels[rows]
