"""Resize, as a table of neighbours and their weights for each axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convolt import nn
from convolt.graph import Array
from convolt.interchange.onnx.operators.products import weights_of
from convolt.interchange.onnx.operators.shapes import places, resampled
from convolt.interchange.onnx.steps import Step
from convolt.interchange.onnx.tensors import Tensor

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    axes: Sequence[int] | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
) -> Tensor:
    weights_of(scale=scales, size=sizes)
    if antialias or keep_aspect_ratio_policy != "stretch":
        raise ValueError("antialias and keep_aspect_ratio_policy are not supported")
    by_size = sizes is not None and sizes.size
    tables: dict[int, tuple[Array, Array | None]] = {}
    for axis, given in zip(
        axes or range(x.ndim), (sizes if by_size else scales).tolist(), strict=True
    ):
        old = x.shape[axis]
        new, scale = (given, given / old) if by_size else (int(np.float32(old * given)), given)
        if scale != 1:
            centres = _centres(coordinate_transformation_mode, old, new, scale)
            if mode == "nearest":
                tables[x.axis(axis)] = (
                    _ROUNDINGS[nearest_mode](centres).astype(int).clip(0, old - 1),
                    None,
                )
            else:
                tables[x.axis(axis)] = _neighbours(
                    centres, old, mode, cubic_coeff_a, exclude_outside
                )
    layout = x.layout
    if len(layout) == 3 and tables.keys() == set(layout[:2]):
        factors = {_repeats(x.sizes[axis], *table) for axis, table in tables.items()}
        if len(factors) == 1 and (factor := factors.pop()):
            return x.given(Step(nn.Upsample(factor), x.stored(layout)), layout)
    for axis in sorted(tables, reverse=True):  # Rows last: they are the cheaper to mix.
        x = resampled(x, axis, *tables[axis])
    return x


def _centres(rule: str, old: int, new: int, scale: float) -> Array:
    """Where each new pixel lies among the old ones."""
    pixels = places(new)
    middles = (pixels + 0.5) / scale - 0.5
    rules: dict[str, Array] = {
        "half_pixel": middles,
        "half_pixel_symmetric": middles + (old - new / scale) / 2,
        "pytorch_half_pixel": middles * (new > 1),
        "tf_half_pixel_for_nn": middles + 0.5,
        "asymmetric": pixels / scale,
        "align_corners": pixels * (old - 1) / max(new - 1, 1),
    }
    if rule not in rules:
        raise ValueError(f"the coordinate transformation {rule} is not supported")
    return np.round(rules[rule], 9)  # A centre that is whole must not be rounded to its neighbour.


def _neighbours(
    centres: Array, old: int, mode: str, a: float, exclude_outside: int
) -> tuple[Array, Array]:
    reach = {"linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]
    indices = np.floor(centres).astype(int)[:, None] + reach
    distance, inside = abs(indices - centres[:, None]), indices.clip(0, old - 1)
    weights = 1 - distance
    if mode == "cubic":  # Keys's cubic convolution.
        near = np.polyval([a + 2, -a - 3, 0, 1], distance)
        weights = np.where(distance <= 1, near, a * np.polyval([1, -5, 8, -4], distance))
    if exclude_outside:
        weights = weights * (indices == inside)
    return inside, weights / weights.sum(axis=1, keepdims=True)


def _repeats(old: int, indices: Array, weights: Array | None) -> int:
    """How often the table repeats each pixel, or 0 if it does anything else."""
    factor = len(indices) // old
    plain = weights is None and np.array_equal(indices, np.arange(old * factor) // max(factor, 1))
    return factor * plain
