"""Decoded pictures on disk, so that a data set is decoded once and need not fit in memory.

An entry holds the pixels, a JSON description, its length, and a CRC-32 of all that came before.
"""

from __future__ import annotations

import hashlib
import io
import json
import math
import os
import struct
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import PIL

from convolt.data.levels import Levels
from convolt.data.memory import in_scratch_file, require_room, writable_cache
from convolt.data.resizing import ResizeRule
from convolt.data.workers import Batch, decode
from convolt.graph import Array, Shape
from convolt.storage import cache_folder, replacing, trim

Errors: TypeAlias = dict[int, str]
"""Why each unreadable file was left out, by its place in the list."""
Contents: TypeAlias = tuple[list[Batch], Errors]

LIMIT_BYTES = 20 * 10**9
"""Beyond this, the entries that were used longest ago make room."""

_VERSION = 2  # Raise it when the same file and rule come to give other pixels.
_NUMBER = struct.Struct("<I")


@dataclass(frozen=True)
class Decoding:
    """The job of decoding a list of files."""

    name: str
    """Stays the same when the files change, so that the new entry replaces the stale one."""
    files: Sequence[str]
    shape: Shape
    rule: ResizeRule
    workers: int | None
    progress: Callable[[int], None]

    def contents(self) -> Contents:
        """The readable files' pixels, memory-mapped, in one batch for each run of one type."""
        key = hashlib.sha256(ascii((self.name, self.shape, self.rule)).encode()).hexdigest()[:32]
        # Windows cannot replace a file that someone has mapped, so each state has its own name.
        entry = cache_folder("pictures") / f"{key}.{self._state[:16]}.pixels"
        found = self._cached(entry)
        if not found and writable_cache("pictures"):
            # There may be no room or no locks, or someone may clear the cache meanwhile.
            with suppress(OSError, NotImplementedError):
                found = self._stored(entry, key)
        found = found or in_scratch_file(self._size, lambda file: self._read(self._write(file)))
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
            facts = "missing"
            try:
                stat = os.stat(name)  # noqa: PTH116  (making a Path takes longer than the call)
                changed = _change_time(name) if sys.platform == "win32" else stat.st_ctime_ns
                facts = f"{stat.st_size} {stat.st_mtime_ns} {changed} {stat.st_ino}"
            except (OSError, ValueError):
                pass
            digest.update(f"{name.rpartition(os.sep)[2]!a} {facts}".encode())
        return digest.hexdigest()

    def _cached(self, entry: Path) -> Contents | None:
        with suppress(OSError, ValueError), entry.open("rb") as file:
            found = self._read(file)
            with suppress(OSError):
                os.utime(entry)
            return found
        return None

    def _stored(self, entry: Path, key: str) -> Contents | None:
        from filelock import FileLock

        with FileLock(entry.with_name(f"{key}.lock")):  # Whoever comes second waits, then reads.
            if found := self._cached(entry):
                return found
            for stale in entry.parent.glob(f"{key}.*.pixels"):
                with suppress(OSError):
                    stale.unlink()
            if entry.exists():  # It is of no use, but Windows keeps it while someone has it mapped.
                return None
            trim(entry.parent, entry.suffix, LIMIT_BYTES - self._size)
            require_room(entry.parent, self._size)
            with replacing(entry, durable=False) as partial, partial.open("wb") as file:
                self._write(file)
            return self._cached(entry)

    def _write(self, file: IO[bytes]) -> IO[bytes]:
        runs: list[list[Any]] = []
        checksum, done, failed, notes = 0, 0, [], []
        for result in decode(self.files, self.shape, self.rule, draft=True, workers=self.workers):
            self.progress(done)
            if isinstance(result, OSError):
                failed.append(done)
                done += 1
                continue
            pictures = result.pictures
            if not runs or runs[-1][0] != pictures.dtype.str:
                runs.append([pictures.dtype.str, 0, Levels()])
            runs[-1][1:] = runs[-1][1] + len(pictures), runs[-1][2].joined(result.levels)
            # By number, since the same files may next be named from another folder.
            numbers = range(done, done + len(pictures)) if result.notes else ()
            places = {self.files[number]: number for number in numbers}
            notes += [(note, places[name]) for note, name in result.notes]
            checksum = zlib.crc32(pictures.data, checksum)
            file.write(pictures.data)
            done += len(pictures)
        description = {"state": self._state, "runs": runs, "failed": failed, "notes": notes}
        text = json.dumps(description).encode()
        tail = text + _NUMBER.pack(len(text))
        file.write(tail + _NUMBER.pack(zlib.crc32(tail, checksum)))
        file.flush()
        return file

    def _read(self, file: IO[bytes]) -> Contents:
        """Raises ValueError if the entry is damaged or stale."""
        whole: Array
        if isinstance(file, io.BytesIO):
            whole = np.frombuffer(file.getvalue(), np.uint8)
        else:
            whole = np.memmap(file, np.uint8, "r")
        length, checksum = np.frombuffer(whole[-2 * _NUMBER.size :], "<u4").tolist()
        end = len(whole) - 2 * _NUMBER.size - length
        if zlib.crc32(whole[: -_NUMBER.size].data) != checksum:
            raise ValueError("the decoded pictures are damaged")
        description = json.loads(whole[end : end + length].tobytes())
        if description["state"] != self._state:
            raise ValueError("the files have changed")
        batches: list[Batch] = []
        notes = [(note, self.files[number]) for note, number in description["notes"]]
        for dtype, count, levels in description["runs"]:
            size = count * math.prod(self.shape) * np.dtype(dtype).itemsize
            pictures, whole = whole[:size].view(dtype).reshape(count, *self.shape), whole[size:]
            batches.append(Batch(pictures, Levels(*levels), () if batches else notes))
        return batches, dict(self._still_failing(description["failed"]))

    def _still_failing(self, failed: list[int]) -> Iterator[tuple[int, str]]:
        """A failure may have been passing, or for want of a decoder that is installed now."""
        files = [self.files[index] for index in failed]
        results = decode(files, self.shape, self.rule, draft=True, workers=1)
        for index, result in zip(failed, results, strict=True):
            if not isinstance(result, OSError):
                raise ValueError(f"{self.files[index]} changed while it was being read")
            yield index, str(result)


def _change_time(name: str) -> int:
    """When a file last changed in any way. Windows' `st_ctime` is when it was made."""
    if sys.platform != "win32":
        raise NotImplementedError
    import ctypes
    import msvcrt

    # FILE_BASIC_INFO: the times of creation, access, writing and change, then the attributes.
    facts, descriptor = (ctypes.c_int64 * 5)(), os.open(name, os.O_RDONLY)
    handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
    ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, 0, facts, ctypes.sizeof(facts))
    os.close(descriptor)
    return int(facts[3])
