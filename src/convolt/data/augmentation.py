"""Random changes to training pictures, built as graph so that they run inside the step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from convolt import errors, graph
from convolt.graph import BATCH, Array, Shape, Value
from convolt.nn import unit_pixels

_HEIGHT, _WIDTH = 1, 2
_FLIPPED_AXES = {
    False: (),
    True: (_WIDTH,),
    "horizontal": (_WIDTH,),
    "vertical": (_HEIGHT,),
    "both": (_WIDTH, _HEIGHT),
}
# Each kind of draw has its own key, so that turning one change on leaves the others as they were.
_SHIFT, _FLIP, _SCALE, _BRIGHTNESS, _CUTOUT = range(0, 50, 10)


@dataclass(frozen=True)
class Augmentation:
    """Changes drawn anew for each picture in each epoch. Each is off unless it is given.

    Lengths are in pixels or, below 1, a share of the picture's side.
    """

    shift: float = 0
    """Move by up to this length along each axis. Edge pixels fill the gap."""
    flip: bool | Literal["horizontal", "vertical", "both"] = False
    """Mirror each picture in every other epoch. True means left to right."""
    scale: float = 0
    """Enlarge or shrink about the centre, by a factor of 1 ± this."""
    brightness: float = 0
    """Multiply the values by a factor of 1 ± this."""
    cutout: float = 0
    """Black out a square with sides of this length."""

    def __post_init__(self) -> None:
        checked = {
            "shift": errors.number("Augmentation: shift", self.shift, at_least=0, below=2**16),
            "scale": errors.fraction("Augmentation: scale", self.scale),
            "brightness": errors.fraction("Augmentation: brightness", self.brightness),
            "cutout": errors.number("Augmentation: cutout", self.cutout, at_least=0, below=2**16),
        }
        if self.flip not in tuple(_FLIPPED_AXES):
            raise errors.invalid("Augmentation: flip", self.flip, f"one of {tuple(_FLIPPED_AXES)}")
        vars(self).update(checked)

    def __bool__(self) -> bool:
        return any((self.shift, self.flip, self.scale, self.brightness, self.cutout))

    def __str__(self) -> str:
        def length(value: float) -> str:
            return f"{value:.0%}" if value < 1 else f"{value:g} px"

        described = (
            (self.shift, f"shift ±{length(self.shift)}"),
            (self.flip, f"flip {'horizontal' if self.flip is True else self.flip}"),
            (self.scale, f"scale ±{self.scale:.0%}"),
            (self.brightness, f"brightness ±{self.brightness:.0%}"),
            (self.cutout, f"cutout {length(self.cutout)}"),
        )
        return ", ".join(text for setting, text in described if setting) or "none"

    def draw(self, pictures: Value, key: Value, epoch: Value) -> Draw:
        """The changes for a batch of these pictures, and for all that must move with them.

        `key` holds an int32 for each sample that is the same in every epoch, and `epoch` is one
        int32. The same two always give the same changes.
        """
        if self and pictures.ndim != 4:
            raise ValueError(
                "augmentation needs pictures of shape (N, height, width, channels), "
                f"not {graph.format_shape(pictures.shape)}"
            )
        return Draw(self, pictures.shape, graph.reshape(key, (BATCH, 1)), epoch)

    def preview(self, pictures: Array) -> graph.Program:
        """A program that gives "augmented" from the table "x", with each row as its own seed."""
        pixels = graph.rows("x", pictures.shape[1:], pictures.dtype.name)  # type: ignore[arg-type]
        draw = self.draw(pixels, graph.row_numbers(), graph.constant(0, "int32"))
        return graph.Program({"augmented": draw.picture(pixels)})


class Draw:
    """One random choice of changes for each sample. Shifts count the pixels of `shape`."""

    def __init__(self, settings: Augmentation, shape: Shape, key: Value, epoch: Value) -> None:
        self.settings, self.shape, self.epoch = settings, shape, epoch
        self._lasting_key = key
        self._key = graph.fold_in(key, epoch ^ -1)  # Negative, so never one of the flips' numbers.

    def picture(self, pixels: Value) -> Value:
        """A table's raw rows with all changes, as float32 on the scale of `unit_pixels`."""
        settings, pixels = self.settings, unit_pixels(self.moved(pixels))
        if settings.brightness:
            factor = _around_one(graph.fold_in(self._key, _BRIGHTNESS), settings.brightness)
            pixels = pixels * graph.reshape(factor, (BATCH, 1, 1, 1))
        if settings.cutout:
            pixels = graph.where(self._cut(pixels, _HEIGHT) * self._cut(pixels, _WIDTH), 0, pixels)
        return pixels

    def moved(self, maps: Value) -> Value:
        """Pictures or masks of any size, with only the changes of geometry. Nothing is blended."""
        settings = self.settings
        for axis in (_HEIGHT, _WIDTH):
            if settings.shift or settings.scale or axis in _FLIPPED_AXES[settings.flip]:
                maps = graph.gather(maps, self._sources(maps.shape[axis], axis), axis)
        return maps

    def _sources(self, size: int, axis: int) -> Value:
        """For each place along an axis, the place that it takes its pixel from."""
        settings, centre = self.settings, (size - 1) / 2
        offsets = graph.constant(np.arange(size) - centre)
        if axis in (flipped := _FLIPPED_AXES[settings.flip]):
            # Alternating shows each picture both ways equally often, which independent draws don't.
            turn = self.epoch >> flipped.index(axis)
            bits = graph.fold_in(self._lasting_key, _FLIP + axis) ^ turn
            parity = bits - (bits >> 1) * 2
            offsets = offsets * graph.cast(1 - parity * 2, "float32")
        if settings.scale:
            offsets = offsets / _around_one(graph.fold_in(self._key, _SCALE), settings.scale)
        if settings.shift:
            side = self.shape[axis]
            reach = _in_pixels(settings.shift, side)
            shift = _whole(graph.fold_in(self._key, _SHIFT + axis), 2 * reach + 1) - reach
            # A network's strides are whole numbers. Any other difference in size is lost margin.
            offsets = offsets + shift * (
                round(size / side) if size > side else 1 / round(side / size)
            )
        return graph.cast(offsets + (centre + 0.5), "int32")

    def _cut(self, pixels: Value, axis: int) -> Value:
        """1 where an axis crosses the square. Its centre is anywhere in the picture."""
        size = pixels.shape[axis]
        side = _in_pixels(self.settings.cutout, size)
        centre = _whole(graph.fold_in(self._key, _CUTOUT + axis), size)
        place = graph.constant(np.arange(size) + side // 2) - centre
        shape = (BATCH, size, 1, 1) if axis == _HEIGHT else (BATCH, 1, size, 1)
        return graph.reshape((place >= 0) * (place < side), shape)


def _in_pixels(length: float, size: int) -> int:
    return max(1, round(length * size if length < 1 else length))


def _whole(key: Value, count: int) -> Value:
    return graph.floor(graph.uniform(key) * count)


def _around_one(key: Value, spread: float) -> Value:
    return graph.uniform(key) * (2 * spread) + (1 - spread)
