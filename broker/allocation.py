"""Memory settings for a process that allocates and frees large batches."""

import ctypes
import gc
import platform

# Parameters of glibc's `mallopt`.
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3
_RETAINED_BYTES = 32 << 20


def tune_for_batches(gc_threshold: int = 20_000) -> None:
    """Call once after start-up. A batch has no cycles, so frequent collections find nothing.

    glibc would return each batch's buffers to the kernel, and fault them in again for the next.
    """
    gc.freeze()
    gc.set_threshold(gc_threshold)
    if platform.libc_ver()[0] == "glibc":
        for parameter in _M_TOP_PAD, _M_MMAP_THRESHOLD:
            ctypes.CDLL(None).mallopt(parameter, _RETAINED_BYTES)
