"""The ways in: from a data set's part, or from the pictures of a call, to a model's inputs."""

from __future__ import annotations

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from PIL import Image

from convolt.data import scales
from convolt.data.cache import Decoding, Errors
from convolt.data.files import picture_files
from convolt.data.levels import Levels
from convolt.data.pictures import PathLike
from convolt.data.pixels import PIXEL_TYPES, UNDECIDED, PixelFormat
from convolt.data.resizing import Picture, ResizeRule, stacked
from convolt.data.workers import Batch, Decoded, decode, resize_arrays
from convolt.findings import Finding, some
from convolt.graph import Array, Shape

_HELD_BYTES = 2**28
_VALUES_AT_ONCE = 2**26


class Loaded(NamedTuple):
    pictures: Array
    """Those that are readable, on the scale of `pixels`, and perhaps memory-mapped."""
    errors: Errors
    pixels: PixelFormat
    findings: list[Finding]


def load_pictures(
    pictures: list[str] | Array,
    shape: Shape,
    rule: ResizeRule,
    pixels: PixelFormat | None = None,
    *,
    name: str,
    white: int | None = None,
    workers: int | None = None,
    progress: Callable[[int], None] = lambda done: None,
) -> Loaded:
    """One part of a data set. With no format given, these pictures decide it.

    Files are cached under `name`. An array is (count, height, width, channels), of any real type.
    """
    if not isinstance(pictures, list):
        array, pixels = _load_array(pictures, shape, rule, pixels, white, workers, progress)
        progress(len(array))
        return Loaded(array, {}, pixels, [])
    batches, errors = Decoding(name, pictures, shape, rule, workers, progress).contents()
    array, pixels, findings = _unified(batches, shape, pixels, white)
    return Loaded(array, errors, pixels, findings)


def read_pictures(
    pictures: Picture | Iterable[Picture],
    shape: Shape,
    rule: ResizeRule | None = None,
    *,
    pixels: PixelFormat | None = None,
    white: int | None = None,
    workers: int | None = None,
) -> Array:
    """A file, folder, Pillow image or array of one picture, or a list of those, as one array.

    It has the shape (count, *shape), and is on the scale of a model's `pixels` if they are given.
    The first file that cannot be read raises its error.
    """
    batches = _read_all(pictures, shape, rule or ResizeRule(), workers)
    if pixels or white or not batches:
        array, _, findings = _unified(batches, shape, pixels or UNDECIDED, white)
    else:
        array, findings = _stacked(batches), _findings(batches)
    _warn(findings)
    return array


def read_training_pictures(
    pictures: Picture | Iterable[Picture],
    shape: Shape,
    rule: ResizeRule,
    white: int | None = None,
) -> tuple[Array, PixelFormat]:
    """`read_pictures`, and the format that these pictures decide."""
    array, pixels, findings = _unified(_read_all(pictures, shape, rule, None), shape, None, white)
    _warn(findings)
    return array, pixels


def stream_pictures(
    paths: PathLike | Iterable[PathLike],
    shape: Shape,
    rule: ResizeRule | None = None,
    *,
    pixels: PixelFormat | None = None,
    white: int | None = None,
    workers: int | None = None,
    findings: list[Finding] | None = None,
) -> Iterator[tuple[str, Array | OSError]]:
    """Each picture file in or below the paths, with its pixels or the error that it gave.

    One scale holds for all. What is worth telling is added to `findings` at the end, or warned of.
    """
    files = picture_files(paths)
    results = _stream(files, shape, rule or ResizeRule(), pixels, white, workers, findings)
    each = chain.from_iterable([one] if isinstance(one, OSError) else one for one in results)
    return zip(files, each, strict=True)


def read_batches(
    paths: PathLike | Iterable[PathLike],
    shape: Shape,
    rule: ResizeRule,
    *,
    pixels: PixelFormat,
    white: int | None = None,
) -> Iterator[Array]:
    """The rows of `read_pictures`, a bounded number at a time."""
    size = max(1, _VALUES_AT_ONCE // math.prod(shape))
    pictures: list[Array] = []
    for _, picture in stream_pictures(paths, shape, rule, pixels=pixels, white=white):
        if isinstance(picture, OSError):
            raise picture
        if len(pictures) == size:
            yield stacked(pictures)
            pictures = []
        pictures.append(picture)
    yield stacked(pictures) if pictures else np.empty((0, *shape), np.uint8)


def _load_array(
    array: Array,
    shape: Shape,
    rule: ResizeRule,
    given: PixelFormat | None,
    white: int | None,
    workers: int | None,
    progress: Callable[[int], None],
) -> tuple[Array, PixelFormat]:
    pixels = given or PixelFormat.of(array, white, dataset=True)
    reader = pixels
    if given and given.has_white and array.dtype.type not in PIXEL_TYPES:
        # In a data set, whole numbers are pixels, whatever type the model's own came in.
        own = PixelFormat.of(array, dataset=True)
        reader = replace(given, any_type=True) if own.any_type else given
    if array.shape[1:] == tuple(shape):
        return reader.conform(array, white), pixels
    if array.dtype.type in PIXEL_TYPES:  # As for files: judged as they are, and scaled when small.
        levels = Levels() if array.dtype == np.uint8 else Levels.of(array)
        factor = reader.factor(array.dtype.type, levels, white)
    else:
        array = reader.conform(array, white)
        factor = 1 / np.iinfo(array.dtype).max if array.dtype.kind == "u" else 1
    resized = resize_arrays(array, shape, rule, workers=workers, progress=progress)
    if not given and pixels.kind == "deep" and resized.dtype == np.uint16:
        # Shrinking dims small highlights, and `fit` is given the shrunk pictures.
        pixels = replace(pixels, dimmest=pixels.describing(Levels.of(resized)).dimmest)
    return pixels.scaled(resized, factor), pixels


def _read_all(
    pictures: Picture | Iterable[Picture], shape: Shape, rule: ResizeRule, workers: int | None
) -> list[Batch]:
    single = isinstance(pictures, str | os.PathLike | Image.Image | np.ndarray)
    items: list[Picture] = []
    for item in [pictures] if single else pictures:  # type: ignore[union-attr]
        if isinstance(item, str | os.PathLike):
            items += picture_files(item)
        else:
            items.append(item if isinstance(item, Image.Image) else np.asarray(item))
    arrays = [item for item in items if isinstance(item, np.ndarray) and item.dtype == np.uint8]
    if len(arrays) == len(items) and len({array.shape for array in arrays}) == 1:
        return [Batch(resize_arrays(arrays, shape, rule, workers=workers), Levels())]
    images = [getattr(item, "fp", None) or item for item in items if isinstance(item, Image.Image)]
    if len(set(map(id, images))) < len(images):
        workers = 1  # A Pillow image reads its file on first use, which two threads must not share.
    batches = []
    for result in decode(items, shape, rule, workers=workers):
        if isinstance(result, OSError):
            raise result
        batches.append(result)
    return batches


def _unified(
    batches: list[Batch], shape: Shape, pixels: PixelFormat | None, white: int | None
) -> tuple[Array, PixelFormat, list[Finding]]:
    if not batches:
        return np.empty((0, *shape), np.uint8), pixels or UNDECIDED, []
    if pixels is None:
        return *scales.learned(batches, white), _findings(batches)
    factors = scales.factors_for(pixels, scales.gather(batches), white)
    findings = _findings(batches) + scales.decisions(pixels, factors, white)
    return scales.conformed(batches, pixels, factors), pixels, findings


def _stream(
    files: list[str],
    shape: Shape,
    rule: ResizeRule,
    pixels: PixelFormat | None,
    white: int | None,
    workers: int | None,
    findings: list[Finding] | None,
) -> Iterator[Array | OSError]:
    """Batches and errors, in order. At the first deep file, all the rest are looked at first."""
    pixels = pixels or (UNDECIDED if white else None)
    results: Iterator[Decoded] = decode(files, shape, rule, workers=workers)
    whole_call: dict[type, float] = {}
    noted, done = [], 0
    while (result := next(results, None)) is not None:
        done += _count(result)
        if isinstance(result, OSError):
            yield result
            continue
        noted += [result._replace(pictures=np.empty(0))] if result.notes else []
        if pixels is None:
            yield result.pictures
            continue
        dtype, evidence = result.pictures.dtype.type, scales.gather([result])
        if dtype is not np.uint8 and pixels.has_white and not (white or whole_call):
            held = _look_ahead(results, evidence)
            rest = files[done + sum(map(_count, held)) :]
            results = chain(held, decode(rest, shape, rule, workers=workers))
            whole_call = scales.factors_for(pixels, evidence, white)
        factor = whole_call.get(dtype) or scales.factors_for(pixels, evidence, white)[dtype]
        # As floats, deep pictures leave no scale to be decided again for a few of them.
        shallow = dtype is np.uint8
        yield (
            pixels.scaled(result.pictures, factor)
            if shallow
            else result.pictures * np.float32(factor)
        )
    found = _findings(noted) + (scales.decisions(pixels, whole_call, white) if pixels else [])
    (_warn if findings is None else findings.extend)(found)


def _look_ahead(results: Iterator[Decoded], evidence: scales.Evidence) -> list[Decoded]:
    """Add all results to the evidence, and keep the first ones, as far as memory allows."""
    held, size = [], 0
    for result in results:
        if isinstance(result, Batch):
            scales.gather([result], evidence)
            size += result.pictures.nbytes
        if size <= _HELD_BYTES:
            held.append(result)
    return held


def _count(result: Decoded) -> int:
    return 1 if isinstance(result, OSError) else len(result.pictures)


def _stacked(batches: Sequence[Batch]) -> Array:
    arrays = [batch.pictures for batch in batches]
    if len({array.dtype for array in arrays}) > 1:
        return stacked(list(chain.from_iterable(arrays)))
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _findings(batches: Iterable[Batch]) -> list[Finding]:
    files = defaultdict(list)
    for batch in batches:
        for note, file in batch.notes:
            files[note].append(file)
    return [Finding("ignored", note, names) for note, names in files.items()]


def _warn(findings: Iterable[Finding]) -> None:
    for finding in findings:
        warnings.warn(f"{finding.summary}: {some(finding.items)}".removesuffix(": "), stacklevel=3)
