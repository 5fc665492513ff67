"""One scale for all the pictures of a call, though their files may differ in depth and type."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeAlias

import numpy as np

from convolt.data.levels import Levels
from convolt.data.memory import allocate, blocks
from convolt.data.pixels import ASK_FOR_WHITE, DEEP_WHITE, PixelFormat
from convolt.data.workers import Batch
from convolt.findings import Finding
from convolt.graph import Array

Evidence: TypeAlias = dict[type, Levels]
"""What the pictures of each type were like."""

_DIVISORS: dict[type, int] = {np.uint8: 255, np.uint16: DEEP_WHITE, np.float32: 1}


def gather(batches: Iterable[Batch], evidence: Evidence | None = None) -> Evidence:
    evidence = {} if evidence is None else evidence
    for batch in batches:
        dtype = batch.pictures.dtype.type
        evidence[dtype] = evidence.get(dtype, Levels()).joined(batch.levels)
    return evidence


def learned(batches: Sequence[Batch], white: int | None) -> tuple[Array, PixelFormat]:
    """Training pictures as one array, and the format that they decide."""
    evidence = gather(batches)
    pixels = _format(batches, evidence, white)
    # The format's own deep files need no second look, but floats may be fractions of its white.
    own = pixels.white if pixels.kind == "deep" else None
    factors = {
        dtype: _factor(pixels, dtype, levels, own if _are_levels(dtype, levels) else white)
        for dtype, levels in evidence.items()
        if pixels.has_white
    }
    dtype = np.float32 if np.float32 in evidence else np.uint16 if own else np.uint8
    pictures = _joined(batches, dtype, factors)
    if not pixels.has_white:
        return pictures, pixels
    top = pixels.unit_white * _DIVISORS[dtype]
    return pictures, pixels.describing(Levels.of(pictures), top)


def conformed(batches: Sequence[Batch], pixels: PixelFormat, factors: dict[type, float]) -> Array:
    """Any other pictures as one array, on the scale of a format."""
    if len(factors) > 1:
        return _joined(batches, np.float32, factors)
    ((dtype, factor),) = factors.items()
    return pixels.scaled(_joined(batches, dtype, {}), factor)


def factors_for(pixels: PixelFormat, evidence: Evidence, white: int | None) -> dict[type, float]:
    """What takes the values of each type to the graph's scale."""
    return {dtype: _factor(pixels, dtype, levels, white) for dtype, levels in evidence.items()}


def decisions(pixels: PixelFormat, factors: dict[type, float], white: int | None) -> list[Finding]:
    """Tells of a scale that was neither given nor the model's own."""
    if white or not pixels.has_white or np.uint16 not in factors:
        return []
    found = round(pixels.unit_white / factors[np.uint16])
    if found == (pixels.white if pixels.kind == "deep" else DEEP_WHITE):
        return []
    summary = f"White is taken to be {found:,} in the deep pictures. If it is not, give --white"
    return [Finding("ignored", summary)]


def _format(batches: Sequence[Batch], evidence: Evidence, white: int | None) -> PixelFormat:
    floats = evidence.get(np.float32)
    fractions = floats is None or (floats.low >= 0 and floats.high <= 1)
    if floats and not white and (len(evidence) == 1 or not (fractions or np.uint8 in evidence)):
        return PixelFormat.of_floats(floats)
    deep = [levels for dtype, levels in evidence.items() if _are_levels(dtype, levels)]
    if floats and not (white or fractions or (floats.whole and floats.low >= 0)):
        raise ValueError(
            f"some files hold measurements from {floats.low:g} to {floats.high:g}, and others "
            f"8-bit pixels. {ASK_FOR_WHITE}, or keep only one kind"
        )
    if not deep:
        return PixelFormat("8-bit" if np.uint8 in evidence else "fractions")
    levels = deep[0].joined(deep[-1])
    if np.uint8 in evidence and not white:  # The 8-bit pictures show how bright these should be.
        shallow = [Levels.of(one.pictures) for one in batches if one.pictures.dtype == np.uint8]
        ordinary = PixelFormat().describing(reduce(Levels.joined, shallow))
        white = round(1 / ordinary.factor(np.uint16, levels))
    return replace(PixelFormat.of_pixels(levels, white, deep=True), any_type=not fractions)


def _are_levels(dtype: type, levels: Levels) -> bool:
    """Whether these are deep values, and not 8-bit ones or fractions of white."""
    return dtype is np.uint16 or (dtype is np.float32 and not 0 <= levels.low <= levels.high <= 1)


def _factor(pixels: PixelFormat, dtype: type, levels: Levels, white: int | None) -> float:
    """A file's type is the choice of the program that saved it, so its values say more."""
    if dtype is np.uint8:
        return replace(pixels, any_type=False).factor(dtype, levels)
    if pixels.kind == "measurements" and white is None:
        return 1.0
    if dtype is np.float32 and pixels.has_white:
        counts = levels.whole and levels.low >= 0 and levels.high > 1
        if not _are_levels(dtype, levels) or not (white or counts or levels.large):
            return pixels.unit_white
        if not (white or counts or pixels.any_type):
            raise ValueError(
                f"the pictures hold measurements from {levels.low:g} to {levels.high:g}, but the "
                f"model was trained on {pixels}. {ASK_FOR_WHITE}"
            )
        dtype = np.uint16
    return pixels.factor(dtype, levels, white)


def _joined(batches: Sequence[Batch], dtype: type, factors: dict[type, float]) -> Array:
    """In a type that the graph takes to the same floats as the factors do. One is not copied."""
    top = _DIVISORS[dtype]
    scales = {own: round(factor * top, 12) for own, factor in factors.items()}
    first = batches[0].pictures
    if len(batches) == 1 and first.dtype == dtype and scales.get(dtype, 1) == 1:
        return first
    joined = allocate((sum(len(batch.pictures) for batch in batches), *first.shape[1:]), dtype)
    rest = joined
    for pictures, _, _ in batches:
        place, rest = np.split(rest, [len(pictures)])
        scale = np.float32(scales.get(pictures.dtype.type, 1))
        for rows in blocks(place):
            values = pictures[rows] if scale == 1 else pictures[rows] * scale
            place[rows] = values if scale == 1 or top == 1 else np.rint(values)
    return joined
