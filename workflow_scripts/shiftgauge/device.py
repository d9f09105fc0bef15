"""Setting a process up for its device, and what differs from one device to another."""

import getpass
import itertools
import platform
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout

from shiftgauge import gpu_check
from shiftgauge.errors import UserError

HAVE_FLOAT64 = ("cpu", "cuda")  # Apple's MPS does not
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
    locks = Path(tempfile.gettempdir(), f"shiftgauge-gpus-{getpass.getuser()}")
    index = claim_gpu(max(1, torch.cuda.device_count()), locks)
    if problem := gpu_check.check(index).problem:
        raise UserError(f"{problem}\nOr set device=cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@cache
def default_device() -> torch.device:
    """The GPU if torch can work on it. If there is one that it cannot work on, say why."""
    if torch.cuda.device_count():  # this counts a card even if its driver is too old
        if not (problem := gpu_check.check().problem):
            return torch.device("cuda")
        print(f"Using the CPU. {problem}", file=sys.stderr)
    return torch.device("cpu")


def float64_device(device: torch.device) -> torch.device:
    """Where to do the float64 arithmetic for work on `device`."""
    return device if device.type in HAVE_FLOAT64 else torch.device("cpu")


def in_float64(values: torch.Tensor) -> torch.Tensor:
    return values.to(float64_device(values.device)).double()


def seed_random(device: torch.device, seed: int) -> None:
    """Seed this device's random numbers, and no other's."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.get_device_module(device).manual_seed(seed)


def free_memory(device: torch.device) -> int:
    """The bytes left on a GPU that has memory of its own, and otherwise 0."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and "out of memory" in str(error)  # MPS has no class


def within_memory[T](work: Callable[[], T], shrink: Callable[[], bool], advice: str) -> T:
    """`work()`, again after `shrink()` whenever the GPU's memory runs out, until that is false."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if not shrink():
                raise UserError(
                    f"The GPU is out of memory. {advice}, or use a larger GPU or the CPU."
                ) from error


def on_gpu_if_it_fits[T](work: Callable[[torch.device], T], device: torch.device) -> T:
    """`work(device)`, or again on the CPU if memory runs out. For work that cannot be cut up."""
    try:
        return work(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    print("The GPU is out of memory. Using the CPU.", file=sys.stderr)
    return work(torch.device("cpu"))


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    return f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
