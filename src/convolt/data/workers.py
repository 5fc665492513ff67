"""Many pictures to arrays, in order, on all cores and in bounded memory."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial, reduce
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from convolt.data.levels import Levels
from convolt.data.memory import allocate
from convolt.data.resizing import NeedsMemory, Picture, Resized, ResizeRule
from convolt.graph import Array, Shape
from convolt.machine import available_cores

# A small file can hold a very large picture. These bound the memory of pictures at full size.
_WORKER_BYTES = 2**27  # A photo of 32 megapixels.
_SHARED_BYTES = 600 * 10**6
_CHUNK_PICTURES = 256
_CHUNK_BYTES = 2**21
_BATCH_VALUES = 2**18  # Both passes of resizing a batch stay in a core's cache.
# Tiny pictures spend their time in Python, where threads take turns. From about this many
# files on, starting processes costs less than that.
_FILES_WORTH_PROCESSES = 5000


class Batch(NamedTuple):
    """Consecutive pictures of one type, resized but still with their own values."""

    pictures: Array
    levels: Levels
    """Of the values before resizing. Those of 8-bit pictures are not looked at."""
    notes: Sequence[tuple[str, str]] = ()
    """Each note on a file, with the file."""


Decoded: TypeAlias = Batch | OSError


def decode(
    pictures: Sequence[Picture],
    shape: Shape,
    rule: ResizeRule,
    *,
    draft: bool = False,
    workers: int | None = None,
) -> Generator[Decoded, None, None]:
    """The pictures in batches, and in each unreadable file's place the error that names it."""
    workers = 1 if len(pictures) < 2 else workers or available_cores()
    size = min(_CHUNK_PICTURES, _CHUNK_BYTES // math.prod(shape), len(pictures) // (4 * workers))
    size = max(size, 1)
    chunks = (pictures[start : start + size] for start in range(0, len(pictures), size))
    work = partial(_decode_chunk, shape=shape, rule=rule, draft=draft)
    if workers == 1:
        for chunk in chunks:
            yield from work(chunk, math.inf)
        return
    pending: deque[tuple[Sequence[Picture], Future[list[Decoded]]]] = deque()

    def finish(chunk: Sequence[Picture], future: Future[list[Decoded]]) -> list[Decoded]:
        """Workers hand back what is too large for them, to as few threads as have room for it.

        Taking turns would not do: the allocator keeps for each thread what it has once needed.
        """
        try:
            return future.result()
        except NeedsMemory as need:
            threads = min(workers, len(chunk), _SHARED_BYTES // need.args[0])
        if threads < 2:
            return work(chunk, math.inf)
        with ThreadPoolExecutor(threads) as few:
            futures = [few.submit(work, [one], _SHARED_BYTES // threads) for one in chunk]
        return [finish([one], future)[0] for one, future in zip(chunk, futures, strict=True)]

    with _pool(pictures, workers) as pool:
        try:
            for chunk in chunks:
                pending.append((chunk, pool.submit(work, chunk, _WORKER_BYTES)))
                if len(pending) > 2 * workers:
                    yield from finish(*pending.popleft())
            while pending:
                yield from finish(*pending.popleft())
        finally:
            for _, future in pending:
                future.cancel()


def resize_arrays(
    pictures: Sequence[Array] | Array,
    shape: Shape,
    rule: ResizeRule,
    *,
    workers: int | None = None,
    progress: Callable[[int], None] = lambda done: None,
) -> Array:
    """`rule.apply` of each of these arrays, which have one shape and type, as one array."""
    size = max(1, _BATCH_VALUES // max(pictures[0].size, math.prod(shape)))

    def batch(start: int) -> Array:
        return rule.apply_to_batch(np.asarray(pictures[start : start + size]), shape)

    def fill(start: int) -> int:
        resized[start : start + size] = batch(start)
        return start

    first = batch(0)
    resized = allocate((len(pictures), *shape), first.dtype)
    resized[:size] = first
    if starts := range(size, len(pictures), size):
        with ThreadPoolExecutor(workers or available_cores()) as pool:
            for start in pool.map(fill, starts):
                progress(start)
    return resized


def _decode_chunk(
    pictures: Sequence[Picture], memory: float, shape: Shape, rule: ResizeRule, draft: bool
) -> list[Decoded]:
    def read(picture: Picture) -> Resized | OSError:
        try:
            return rule.read(picture, shape, draft=draft, memory=memory)
        except OSError as error:
            return type(error)(str(error))  # The original's traceback holds the pixels.

    results: list[Decoded] = []
    pairs = ((picture, read(picture)) for picture in pictures)
    for _, run in groupby(pairs, lambda pair: _type(pair[1])):
        readable = []
        for picture, result in run:
            if isinstance(result, OSError):
                results.append(result)
            else:
                readable.append((picture, result))
        if readable:
            levels = reduce(Levels.joined, (r.levels for _, r in readable if r.levels), Levels())
            notes = [(note, str(file)) for file, one in readable for note in one.notes]
            results.append(Batch(np.array([one.pixels for _, one in readable]), levels, notes))
    return results


def _type(result: Resized | OSError) -> type:
    return OSError if isinstance(result, OSError) else result.pixels.dtype.type


def _pool(pictures: Sequence[Picture], workers: int) -> Executor:
    import multiprocessing

    from joblib.externals import loky

    many_files = len(pictures) >= _FILES_WORTH_PROCESSES and isinstance(pictures[0], str)
    if workers == 1 or not many_files or multiprocessing.current_process().daemon:
        return ThreadPoolExecutor(workers)
    # Unlike multiprocessing's, these workers do not import the user's script.
    pool: Executor = loky.ProcessPoolExecutor(
        min(workers, 2 * len(pictures) // _FILES_WORTH_PROCESSES),
        initializer=_follow_parent,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    return pool


def _follow_parent(pid: int) -> None:
    """Leave Ctrl-C to the parent, and end if it is killed: a worker would wait for it for ever."""
    import psutil

    def watch() -> None:
        while (parent := psutil.Process().parent()) and parent.pid == pid:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
