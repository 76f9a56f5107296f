"""Memory settings for a process that lives long and handles large messages."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_for_serving() -> None:
    # What was loaded at the start stays, so the collector need not look at it again and again.
    gc.freeze()
    # Plain calls leave no cycles, so it seldom runs. When it does, old garbage must not wait for hundreds of runs.
    gc.set_threshold(20_000, 2, 2)
    if platform.libc_ver()[0] == "glibc":
        # By default each large buffer goes back to the kernel, and the next message pays to fault it in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
