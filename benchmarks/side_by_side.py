"""What the comparisons with peers share."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from shiftgauge.device import default_device

DEVICE = default_device().type
JOBS = 1 if DEVICE == "cuda" else os.cpu_count() or 1  # as the workflow would run
# glibc then keeps freed memory. Otherwise page faults can be half of a peer's time.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17000000000"}


def share_allocator() -> None:
    """Start this script again with the settings that both sides then inherit."""
    if not ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR)


def jobs(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def as_job[T](function: Callable[..., T], *args: Any) -> T:
    with jobs(1) as pool:
        return pool.submit(function, *args).result()


def compare(name: str, theirs: float, ours: float) -> None:
    times = f"theirs {theirs:8.2f} s   ours {ours:7.2f} s"
    print(f"{name:44} {times}   {theirs / ours:6.1f}×", flush=True)
