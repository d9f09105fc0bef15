"""Setting a process up for its device."""

import getpass
import itertools
import platform
import tempfile
from functools import cache
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout

from shiftgauge.errors import UserError

_held: list[BaseFileLock] = []


def claim_gpu(count: int, locks: Path) -> int:
    """Hold the first free slot until the process ends. Slots go round the `count` GPUs in turn."""
    for slot in itertools.count():
        try:
            lock = FileLock(locks / f"{slot}.lock")
            lock.acquire(blocking=False)
        except Timeout:
            continue
        _held.append(lock)
        break
    return slot % count


@cache
def set_up(kind: str, threads: int) -> torch.device:
    """Fix the thread count, which changes rounding, and return the device to work on."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError("The device is cuda, but torch finds no GPU here. Set device=cpu.")
    locks = Path(tempfile.gettempdir(), f"shiftgauge-gpus-{getpass.getuser()}")
    index = claim_gpu(torch.cuda.device_count(), locks)
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
