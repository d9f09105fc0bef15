"""What the comparisons with peers share."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import torch

from shiftgauge.process import tune_process

T = TypeVar("T")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
JOBS = 1 if DEVICE == "cuda" else os.cpu_count() or 1  # as the workflow would run


def jobs(count: int) -> ProcessPoolExecutor:
    """Processes set up as the workflow's and the CLI's are. Time the peer before calling this."""
    tune_process()  # torch reads its part from the environment, which the new processes inherit
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), tune_process)


def as_job(function: Callable[..., T], *args: Any) -> T:
    with jobs(1) as pool:
        return pool.submit(function, *args).result()


def compare(name: str, theirs: float, ours: float) -> None:
    times = f"theirs {theirs:8.2f} s   ours {ours:7.2f} s"
    print(f"{name:44} {times}   {theirs / ours:6.1f}×", flush=True)
