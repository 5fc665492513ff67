"""Decoded pictures on disk, so that a data set is decoded once and need not fit in memory.

An entry holds the pixels, a JSON description, its length, and a CRC-32 of all that came before.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
import PIL

from convolt.data.decoding import decode
from convolt.data.memory import require_room, scratch_file, writable_cache
from convolt.data.resizing import ResizeRule, deepened
from convolt.graph import Array, Shape
from convolt.storage import cache_folder, replacing, trim

Errors: TypeAlias = dict[int, str]
"""Why each unreadable file was left out, by its place in the list."""

LIMIT_BYTES = 20 * 10**9
"""Beyond this, the entries that were used longest ago make room."""

_VERSION = 1  # Raise it when the same file and rule come to give other pixels.
_BUFFER = 2**20  # Python's own size means a system call for each small picture.
_NUMBER = struct.Struct("<I")


@dataclass(frozen=True)
class Decoding:
    """The job of turning a list of files into one array."""

    name: str
    """Stays the same when the files change, so that the new entry replaces the stale one."""
    files: Sequence[str]
    shape: Shape
    rule: ResizeRule
    workers: int | None
    progress: Callable[[int], None]

    def result(self) -> tuple[Array, Errors]:
        """The readable files' pixels, memory-mapped, from the cache if it has them."""
        key = repr((self.name, self.shape, self.rule)).encode()
        entry = cache_folder("pictures") / f"{hashlib.sha256(key).hexdigest()[:32]}.pixels"
        found = self._cached(entry)
        if not found and writable_cache("pictures"):
            # The file system may have no locks, or someone may clear the cache meanwhile.
            with suppress(OSError, NotImplementedError):
                found = self._stored(entry)
        if not found:
            with scratch_file(self._size) as file:
                self._write(file)
                found = self._read(file)
        self.progress(len(self.files))
        return found

    @property
    def _size(self) -> int:
        return len(self.files) * math.prod(self.shape)

    @cached_property
    def _state(self) -> str:
        """Changes whenever a file does, even if its modification time is put back."""
        digest = hashlib.sha256(f"{_VERSION} {PIL.__version__}".encode())
        for name in self.files:
            facts = None
            with suppress(OSError):
                stat = os.stat(name)  # noqa: PTH116  (making a Path takes longer than the call)
                facts = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
            digest.update(ascii((name.rpartition(os.sep)[2], facts)).encode())
        return digest.hexdigest()

    def _cached(self, entry: Path) -> tuple[Array, Errors] | None:
        with suppress(OSError, ValueError), entry.open("rb") as file:
            found = self._read(file)
            with suppress(OSError):
                os.utime(entry)
            return found
        return None

    def _stored(self, entry: Path) -> tuple[Array, Errors] | None:
        from filelock import FileLock

        with FileLock(entry.with_suffix(".lock")):  # Whoever comes second waits, then reads.
            if found := self._cached(entry):
                return found
            entry.unlink(missing_ok=True)
            trim(entry.parent, entry.suffix, LIMIT_BYTES - self._size)
            require_room(entry.parent, self._size)
            with replacing(entry, durable=False) as partial, partial.open("wb", _BUFFER) as file:
                self._write(file)
            return self._cached(entry)

    def _write(self, file: IO[bytes], dtype: str | None = None) -> None:
        state, checksum, failed = self._state, 0, []
        results = decode(self.files, self.shape, self.rule, draft=True, workers=self.workers)
        for index, pixels in enumerate(results):
            self.progress(index)
            if isinstance(pixels, OSError):
                failed.append(index)
                continue
            dtype = dtype or pixels.dtype.name
            if dtype == "uint16":
                pixels = deepened(pixels)
            elif pixels.dtype == np.uint16:  # A deep file after 8-bit ones: all must be deep.
                results.close()
                file.seek(0)
                file.truncate()
                return self._write(file, "uint16")
            data = pixels.tobytes()
            checksum = zlib.crc32(data, checksum)
            file.write(data)
        text = json.dumps({"state": state, "dtype": dtype or "uint8", "failed": failed}).encode()
        tail = text + _NUMBER.pack(len(text))
        file.write(tail + _NUMBER.pack(zlib.crc32(tail, checksum)))
        return file.flush()

    def _read(self, file: IO[bytes]) -> tuple[Array, Errors]:
        """Raises ValueError if the entry is damaged or stale."""
        whole = np.memmap(file, np.uint8, "r")
        length, checksum = np.frombuffer(whole[-2 * _NUMBER.size :], "<u4").tolist()
        end = len(whole) - 2 * _NUMBER.size - length
        if zlib.crc32(whole[: -_NUMBER.size].data) != checksum:
            raise ValueError("the decoded pictures are damaged")
        description = json.loads(whole[end : end + length].tobytes())
        if description["state"] != self._state:
            raise ValueError("the files have changed")
        errors = dict(self._still_failing(description["failed"]))
        return whole[:end].view(description["dtype"]).reshape(-1, *self.shape), errors

    def _still_failing(self, failed: list[int]) -> Iterator[tuple[int, str]]:
        """A failure may have been passing, or for want of a decoder that is installed now."""
        files = [self.files[index] for index in failed]
        results = decode(files, self.shape, self.rule, draft=True, workers=1)
        for index, result in zip(failed, results, strict=True):
            if not isinstance(result, OSError):
                raise ValueError(f"{self.files[index]} changed while it was being read")
            yield index, str(result)
