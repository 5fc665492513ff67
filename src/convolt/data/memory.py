"""Arrays of pictures that may be larger than memory."""

from __future__ import annotations

import io
import math
import mmap
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from convolt.graph import Array
from convolt.machine import available_memory
from convolt.storage import cache_folder, temporary_file

_LARGEST_IN_MEMORY = 2**28
_BLOCK_BYTES = 2**22

T = TypeVar("T")


def writable_cache(kind: str) -> Path | None:
    """A cache folder that only this user can read, or None if it cannot be written."""
    folder = cache_folder(kind)
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary_file(folder).close()
        return folder
    return None


def in_scratch_file(size: int, use: Callable[[IO[bytes]], T]) -> T:
    """Use a file of about `size` bytes that vanishes, in the first place that has room."""
    causes = []
    # The temporary folder comes second, since it may be memory.
    for folder in filter(None, (writable_cache("pictures"), Path(tempfile.gettempdir()))):
        try:
            require_room(folder, size)
            with temporary_file(folder) as file:
                return use(file)
        except OSError as error:
            causes.append(f"{folder}: {error.strerror or error}")
    if 2 * size <= available_memory():
        return use(io.BytesIO())
    raise OSError(
        f"the pictures need {size / 1e6:,.0f} MB, and there is no room in memory or on disk "
        f"({'; '.join(causes)}): choose a smaller size, or set CONVOLT_CACHE to a folder on a "
        "larger disk"
    )


def require_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(f"only {free / 1e6:,.0f} MB are free")


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An empty array. A large one lies in a scratch file, so the system can page it out."""
    size = math.prod(shape) * np.dtype(dtype).itemsize

    def mapped(file: IO[bytes]) -> Array:
        if isinstance(file, io.BytesIO):
            return np.empty(shape, dtype)
        if sys.platform == "linux":  # Else a disk that fills later kills the process.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, dtype, "w+", shape=shape)

    return np.empty(shape, dtype) if size <= _LARGEST_IN_MEMORY else in_scratch_file(size, mapped)


def blocks(array: Array, count: int | None = None) -> Iterator[slice]:
    """Runs of an array's rows, or of `count` rows like them, small enough to copy."""
    step = max(1, _BLOCK_BYTES // max(1, array[:1].nbytes))
    starts = range(0, len(array) if count is None else count, step)
    return (slice(start, start + step) for start in starts)


def take(array: Array, rows: Array) -> Array:
    """`array[rows]`, in bounded memory."""
    taken = allocate((len(rows), *array.shape[1:]), array.dtype)
    for block in blocks(array, len(rows)):
        taken[block] = array[rows[block]]
    return taken


def prefetch(array: Array, rows: Array) -> None:
    """Ask the system to start reading these rows, if the array is a large mapped file.

    A step that meets a row still on the disk would otherwise wait for it, one row at a time.
    """
    large = array.nbytes > _LARGEST_IN_MEMORY and array.flags.c_contiguous
    if large and (mapping := _mapping(array)) and hasattr(mmap, "MADV_WILLNEED"):
        first = array.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
        length = array.strides[0]
        starts = (first + rows.astype(np.int64) * length).tolist()
        # Starting a read takes long enough that the steps should not wait for it.
        threading.Thread(None, _advise, "convolt prefetch", (mapping, starts, length)).start()


def _advise(mapping: mmap.mmap, starts: list[int], length: int) -> None:
    for start in starts:
        early = start % mmap.PAGESIZE
        mapping.madvise(mmap.MADV_WILLNEED, start - early, length + early)


def converted(
    array: Array, dtype: DTypeLike, change: Callable[[Array], Array] | None = None
) -> Array:
    """The array as a C-contiguous one of this type, in bounded memory, with each block changed."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned and not change:
        return array
    # The copy of a mapped file may be larger than memory.
    copy = (allocate if _mapping(array) else np.empty)(array.shape, dtype)
    for block in blocks(array):
        copy[block] = change(array[block]) if change else array[block]
    return copy


def _mapping(array: Array) -> mmap.mmap | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, mmap.mmap) else None
