"""Memory settings for processes that shiftgauge owns. A caller's own process is left as it is."""

import ctypes
import gc
import os
import platform


def tune_process() -> None:
    """Call before torch is imported."""
    gc.set_threshold(100_000)  # collections took a quarter of the time to import torch
    if platform.libc_ver()[0] == "glibc":
        # Keep freed activations, rather than hand them to the kernel and fault them in again.
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**25)
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # larger ones fault in as huge pages
