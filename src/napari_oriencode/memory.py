"""Handing memory back to the system."""

import ctypes
import sys

import pyarrow

# Only glibc has it. `platform.libc_ver` would tell, but on other systems it reads all of Python's executable.
_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_memory() -> None:
    """glibc keeps what a thread has freed, though it may be in pieces of the wrong size, or wanted by another."""
    pyarrow.default_memory_pool().release_unused()
    if _MALLOC_TRIM:
        _MALLOC_TRIM(0)
