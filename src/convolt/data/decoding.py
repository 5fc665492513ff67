"""Many pictures to arrays, in order, on all cores and in bounded memory."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeAlias

import numpy as np
from PIL import Image

from convolt.data.files import picture_files
from convolt.data.memory import allocate
from convolt.data.pictures import PathLike
from convolt.data.resizing import Picture, ResizeRule, stacked
from convolt.graph import Array, Shape
from convolt.machine import available_cores

Decoded: TypeAlias = Array | OSError

_CHUNK_PICTURES = 256
_CHUNK_BYTES = 2**21
_BATCH_VALUES = 2**18  # Both passes of resizing a batch stay in a core's cache.
# Tiny pictures spend their time in Python, where threads take turns. From about this many
# files on, starting processes costs less than that.
_FILES_WORTH_PROCESSES = 5000


def read_pictures(
    pictures: Picture | Iterable[Picture],
    shape: Shape,
    rule: ResizeRule | None = None,
    *,
    workers: int | None = None,
) -> Array:
    """A file, folder, Pillow image or array of one picture, or a list of those, as one array.

    It has the shape (count, *shape). The first file that cannot be read raises its error.
    """
    single = isinstance(pictures, str | os.PathLike | Image.Image | np.ndarray)
    items: list[Picture] = []
    for item in [pictures] if single else pictures:  # type: ignore[union-attr]
        if isinstance(item, str | os.PathLike):
            items += picture_files(item)
        else:
            items.append(item if isinstance(item, Image.Image) else np.asarray(item))
    rule = rule or ResizeRule()
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    if len(arrays) == len(items) and len({(array.shape, array.dtype) for array in arrays}) == 1:
        return resize_arrays(arrays, shape, rule, workers=workers)
    images = [getattr(item, "fp", None) or item for item in items if isinstance(item, Image.Image)]
    if len(set(map(id, images))) < len(images):
        workers = 1  # A Pillow image reads its file on first use, which two threads must not share.
    arrays = []
    for result in decode(items, shape, rule, workers=workers):
        if isinstance(result, OSError):
            raise result
        arrays.append(result)
    return stacked(arrays) if arrays else np.empty((0, *shape), np.uint8)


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


def stream_pictures(
    paths: PathLike | Iterable[PathLike],
    shape: Shape,
    rule: ResizeRule | None = None,
    *,
    workers: int | None = None,
) -> Iterator[tuple[str, Decoded]]:
    """Each picture file in or below the paths, with its pixels or the error that it gave."""
    files = picture_files(paths)
    return zip(files, decode(files, shape, rule or ResizeRule(), workers=workers), strict=True)


def decode(
    pictures: Sequence[Picture],
    shape: Shape,
    rule: ResizeRule,
    *,
    draft: bool = False,
    workers: int | None = None,
) -> Generator[Decoded, None, None]:
    """`rule.apply` of each picture, or the error that names an unreadable file."""
    if workers == 1 or len(pictures) < 2:
        for start in range(len(pictures)):
            yield from _decode_chunk(pictures[start : start + 1], shape, rule, draft)
        return
    workers = workers or available_cores()
    size = min(_CHUNK_PICTURES, _CHUNK_BYTES // math.prod(shape), len(pictures) // (4 * workers))
    size = max(size, 1)
    pending: deque[Future[list[Decoded]]] = deque()
    with _pool(pictures, workers) as pool:
        try:
            for start in range(0, len(pictures), size):
                chunk = pictures[start : start + size]
                pending.append(pool.submit(_decode_chunk, chunk, shape, rule, draft))
                if len(pending) > 2 * workers:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _decode_chunk(
    pictures: Sequence[Picture], shape: Shape, rule: ResizeRule, draft: bool
) -> list[Decoded]:
    results: list[Decoded] = []
    for picture in pictures:
        try:
            results.append(rule.apply(picture, shape, draft=draft))
        except OSError as error:
            results.append(type(error)(str(error)))  # The original's traceback holds the pixels.
    return results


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
