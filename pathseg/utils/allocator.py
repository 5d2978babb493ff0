"""Settings of glibc's allocator, for long runs that repeatedly allocate the same large arrays."""

import ctypes
import platform

# Parameter numbers of mallopt(3)
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_MEBIBYTE = 1 << 20


def enable_memory_reuse() -> None:
    """Stop glibc from returning each freed array to the kernel, which must then zero it again.

    This affects the whole process and cannot be undone, so library calls do not use it.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 32 * _MEBIBYTE)
        set_option(_M_TRIM_THRESHOLD, 512 * _MEBIBYTE)
        set_option(_M_TOP_PAD, 64 * _MEBIBYTE)


def release_freed_memory() -> None:
    """Return freed memory to the kernel, before a stage whose arrays are too large to reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
