"""Handing memory back to the system."""

import ctypes
import platform

import pyarrow


def release_memory() -> None:
    """glibc keeps what a thread has freed, though it may be in pieces of the wrong size, or wanted by another."""
    pyarrow.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
