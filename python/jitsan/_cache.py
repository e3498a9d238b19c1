"""Compiled objects, kept for later engines."""

import os
from ctypes import c_uint64

from . import _native


class Cache:
    """Keeps objects in memory, and in `folder` if there is one. It forgets those that were used longest ago.

    Threads can share a cache, and processes a folder. Whoever can write there can forge an entry, so keep it private.
    """

    _handle: int | None = None

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, *, memory_bytes: int = 64 << 20, disk_bytes: int = 1 << 30
    ) -> None:
        if not all(0 <= limit < 1 << 64 for limit in (memory_bytes, disk_bytes)):
            raise ValueError("a cache's limits must be from 0 to 2**64 - 1 bytes")
        path = None if folder is None else os.fsencode(folder)
        if path is not None and b"\0" in path:
            raise ValueError("embedded null byte")
        self._destroy = _native.destroy_cache
        self._handle = _native.create_cache(path, memory_bytes, disk_bytes)
        if not self._handle:
            raise OSError(_native.last_error())

    def __del__(self) -> None:
        if self._handle:
            self._destroy(self._handle)

    def __reduce__(self) -> str:
        raise TypeError("a Cache cannot be copied or pickled; make another on the same folder")

    @property
    def hits(self) -> int:
        """How many compilations it has saved."""
        return self._counts()[0]

    @property
    def misses(self) -> int:
        """How many it has not."""
        return self._counts()[1]

    def _counts(self) -> list[int]:
        _native.cache_counts(self._handle, counts := (c_uint64 * 2)())
        return list(counts)
