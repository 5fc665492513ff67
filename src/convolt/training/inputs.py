"""From whatever users pass as `x` to a table that a program can read."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from PIL import Image

from convolt import graph
from convolt.backends.device import extremes
from convolt.data import ResizeRule, picture_files, read_pictures
from convolt.data.memory import allocate
from convolt.errors import invalid, number, positive, real_array
from convolt.graph import Array, DType, Shape, Value

_PATHS = (str, os.PathLike)
_PICTURES = (*_PATHS, Image.Image)
_PIXEL_TYPES = (np.uint8, np.uint16)
_READY = {np.dtype(kind) for kind in (*_PIXEL_TYPES, np.float32)}
_BRIGHTEST_FLOAT = 8
"""Floats above this are not pixels on the scale of 0–1, however they were filtered."""
_MOST_OUTLIERS = 0.1
"""The share of the non-zero values that may be brighter all the same."""
_BLOCK_IN_CACHE = 2**17
_DECODED_AT_ONCE = 2**27


@dataclass(frozen=True)
class Normalization:
    """`(x - mean) / std`, after pixels are scaled to 0–1. Each is one number, or one a channel."""

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        for name, check in (("mean", number), ("std", positive)):
            values = np.ravel(getattr(self, name)).tolist()
            checked = tuple(check(f"Normalization: {name}", value) for value in values)
            object.__setattr__(self, name, checked)

    def apply(self, x: Value) -> Value:
        mean, std = np.asarray(self.mean), np.asarray(self.std)
        if not {len(mean), len(std)} <= {1, x.shape[-1]}:
            raise invalid("normalization", self, f"for the input's {x.shape[-1]} channels")
        return (x - graph.constant(mean)) * graph.constant(1 / std)


def rows_of(name: str, table: Array) -> Value:
    """The value through which a program reads a table like this one."""
    return graph.rows(name, table.shape[1:], cast(DType, table.dtype.name))


def as_samples(x: Any, shape: Shape) -> Array:
    """A C-contiguous array of (N, *shape): pixels, or else float32. Copied only if need be."""
    if type(x) is np.ndarray and x.shape[1:] == shape and x.dtype in _READY and x.flags.carray:
        return x
    _require_one_scale(x)
    array = _shaped(real_array("x", x), shape)
    pixels = array.dtype.type in _PIXEL_TYPES
    integers = not pixels and array.dtype.kind in "iu" and len(shape) == 3 and array.size
    if integers and array.min() >= 0 and 64 <= array.max() <= 255:
        raise ValueError(
            f"x holds {array.dtype} values up to {array.max()}, which may or may not be pixels: "
            "pass uint8 to have them scaled to 0–1, or float32 to have them taken as they are"
        )
    dtype = array.dtype.type if pixels else np.float32
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    # A mapped file may be larger than memory, and so may its copy.
    copy = (
        allocate(array.shape, dtype) if isinstance(x, np.memmap) else np.empty(array.shape, dtype)
    )
    with np.errstate(over="ignore"):
        copy[...] = array
    return copy


def checked_scale(samples: Array, pixels: bool | None) -> bool | None:
    """Refuse values that are not finite, or are on another scale than the model has learned.

    `pixels` and the result say whether values are pixels (True), far larger (False), or unknown.
    """
    if samples.dtype != np.float32:
        if pixels is False:
            raise ValueError(
                f"x holds {samples.dtype} pixels, which are scaled to 0–1, but the model was "
                "trained on much larger floats: pass floats on the scale that it was trained on"
            )
        return True
    low, high, bright = _finite_range(samples)
    if pixels and bright:
        raise ValueError(
            f"x holds floats up to {high:g}, but the model was trained on pixels scaled to 0–1: "
            "pass uint8, or divide by 255"
        )
    if bright:
        return False
    return True if samples.ndim == 4 and low >= 0 and high <= 1 else None


def are_pictures(x: Any, shape: Shape, *, has_rule: bool) -> bool:
    """Whether `x` is for the resize rule: files, Pillow images, or pixels of another shape."""
    if isinstance(x, _PICTURES):
        return True
    if isinstance(x, np.ndarray) and x.dtype.kind not in "OU":
        if len(shape) != 3 or _fits(x.shape[1:], shape):
            return False
        if has_rule and x.ndim == 4 and len(x):
            return _needs_resizing(x[0], shape, has_rule)
        return _fits(x.shape, shape) or _needs_resizing(x, shape, has_rule)
    is_list = isinstance(x, list | tuple) or np.ndim(x) == 1
    return is_list and any(
        isinstance(item, _PICTURES) or _needs_resizing(item, shape, has_rule) for item in x
    )


def decoded(pictures: Any, shape: Shape, rule: ResizeRule) -> Array:
    is_batch = isinstance(pictures, np.ndarray) and pictures.ndim in (1, 4)
    return read_pictures(list(pictures) if is_batch else pictures, shape, rule)


def in_pieces(x: Any, shape: Shape) -> Iterator[Any]:
    """Files and folders as lists short enough to decode at once. Anything else stays whole."""
    paths = x if isinstance(x, list | tuple) and x else [x]
    if not all(isinstance(path, _PATHS) for path in paths):
        yield x
        return
    files, size = picture_files(paths), max(1, _DECODED_AT_ONCE // math.prod(shape))
    yield from (files[start : start + size] for start in range(0, len(files), size))


def joined(parts: Sequence[Array]) -> Array:
    """Their rows in one array. A single part is not copied."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _needs_resizing(x: Any, shape: Shape, has_rule: bool) -> bool:
    """Whether this is one picture that the model cannot take as it is.

    For a model with no rule of its own, an array that is not RGB is more likely a wrong shape.
    """
    if not isinstance(x, np.ndarray) or x.dtype.type not in _PIXEL_TYPES or _fits(x.shape, shape):
        return False
    if x.ndim == 2:
        return has_rule and x.shape[1] != math.prod(shape)
    return x.ndim == 3 and x.shape[2] in ((1, 3, 4) if has_rule else (3,))


def _require_one_scale(x: Any) -> None:
    """NumPy would join pixels and other numbers without scaling the pixels."""
    if isinstance(x, list | tuple) or (getattr(x, "dtype", None) == np.dtype(object) and x.ndim):
        types = {item.dtype.type for item in x if isinstance(item, np.ndarray)}
        if len(types) > 1 and not types.isdisjoint(_PIXEL_TYPES):
            names = " and ".join(sorted(kind.__name__ for kind in types))
            raise ValueError(f"x mixes {names} samples, which are on different scales")


def _fits(given: Shape, shape: Shape) -> bool:
    return given == shape or (*given, 1) == shape or given == (*shape, 1)


def _shaped(array: Array, shape: Shape) -> Array:
    given = array.shape[1:]
    if array.ndim and (_fits(given, shape) or array.shape == (0,)):
        return array if given == shape else array.reshape(len(array), *shape)
    hint = ""
    if len(shape) == 3 and given == (shape[2], *shape[:2]):
        hint = ". It looks like NCHW, but channels come last (NHWC): pass x.transpose(0, 2, 3, 1)"
    elif _fits(array.shape, shape):
        hint = ". For one sample, pass x[None]"
    elif given == (math.prod(shape),):
        hint = f". If each row is one sample, pass x.reshape{(-1, *shape)}"
    wanted = graph.format_shape((graph.BATCH, *shape))
    raise ValueError(f"x has shape {array.shape}, but the model takes {wanted}{hint}")


def _finite_range(samples: Array) -> tuple[float, float, bool]:
    """The least and the largest value, and whether too many are too bright for pixels of 0–1."""
    low, high, bright, lit = math.inf, -math.inf, 0, 0
    flat = samples.reshape(-1)
    for start in range(0, len(flat), _BLOCK_IN_CACHE):
        block = flat[start : start + _BLOCK_IN_CACHE]
        least, most = extremes(block)
        if not math.isfinite(most - least):
            sample = (start + int(np.isfinite(block).argmin())) // samples[0].size
            raise ValueError(f"sample {sample} of x holds NaN, or a value infinite in float32")
        low, high = min(low, least), max(high, most)
        if most > _BRIGHTEST_FLOAT:
            bright += int(np.count_nonzero(block > _BRIGHTEST_FLOAT))
            lit += int(np.count_nonzero(block != 0))
    return low, high, bright > _MOST_OUTLIERS * lit
