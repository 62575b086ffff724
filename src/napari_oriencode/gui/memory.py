"""Handing memory back after a job."""

import ctypes
import platform

import pyarrow


def release_memory() -> None:
    """glibc keeps what each thread has freed for that thread, and the next job has others."""
    pyarrow.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
