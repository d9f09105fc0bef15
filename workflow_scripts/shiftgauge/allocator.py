"""Tuning of the C allocator, for processes that shiftgauge owns."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Stop glibc from handing each activation back to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**25)
