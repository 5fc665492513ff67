"""Random changes to training pictures, built as graph so that they run inside the step."""

from __future__ import annotations

import math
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
_SHIFT, _FLIP, _SCALE, _BRIGHTNESS, _CUTOUT, _ROTATE, _TURN, _CONTRAST, _COLOUR = range(0, 90, 10)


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
    rotate: float = 0
    """Rotate about the centre, by up to so many degrees either way."""
    turn: bool = False
    """Show each picture in all four quarter turns, one after another. It must be square."""
    contrast: float = 0
    """Multiply the values' distances from the picture's mean by a factor of 1 ± this."""
    colour: float = 0
    """Multiply each channel by a factor of its own, of 1 ± this."""

    def __post_init__(self) -> None:
        checked: dict[str, object] = {"turn": errors.flag("Augmentation: turn", self.turn)}
        for name in ("scale", "brightness", "contrast", "colour"):
            checked[name] = errors.fraction(f"Augmentation: {name}", getattr(self, name))
        for name, limit in (("shift", 2**16), ("cutout", 2**16), ("rotate", 181)):
            what = f"Augmentation: {name}"
            checked[name] = errors.number(what, getattr(self, name), at_least=0, below=limit)
        if self.flip not in tuple(_FLIPPED_AXES):
            raise errors.invalid("Augmentation: flip", self.flip, f"one of {tuple(_FLIPPED_AXES)}")
        vars(self).update(checked)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        def length(value: float) -> str:
            return f"{value:.0%}" if value < 1 else f"{value:g} px"

        described = (
            (self.shift, f"shift ±{length(self.shift)}"),
            (self.flip, f"flip {'horizontal' if self.flip is True else self.flip}"),
            (self.scale, f"scale ±{self.scale:.0%}"),
            (self.rotate, f"rotate ±{self.rotate:g}°"),
            (self.turn, "quarter turns"),
            (self.brightness, f"brightness ±{self.brightness:.0%}"),
            (self.contrast, f"contrast ±{self.contrast:.0%}"),
            (self.colour, f"colour ±{self.colour:.0%}"),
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
        if self.turn and pictures.shape[_HEIGHT] != pictures.shape[_WIDTH]:
            raise ValueError(
                "quarter turns need square pictures, "
                f"not {pictures.shape[_HEIGHT]}×{pictures.shape[_WIDTH]}: use flip=both"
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
        if settings.contrast:
            mean = graph.reduce_mean(pixels, (1, 2, 3), keepdims=True)
            pixels = mean + (pixels - mean) * self._gains(_CONTRAST, settings.contrast)
        if settings.brightness:
            pixels = pixels * self._gains(_BRIGHTNESS, settings.brightness)
        if settings.colour:
            pixels = pixels * self._gains(_COLOUR, settings.colour, pixels.shape[3])
        if settings.cutout:
            pixels = graph.where(self._cut(pixels, _HEIGHT) * self._cut(pixels, _WIDTH), 0, pixels)
        return pixels

    def moved(self, maps: Value) -> Value:
        """Pictures or masks of any size, with only the changes of geometry. Nothing is blended."""
        settings = self.settings
        if settings.rotate or settings.turn:
            return self._rotated(maps)
        for axis in (_HEIGHT, _WIDTH):
            if settings.shift or settings.scale or axis in _FLIPPED_AXES[settings.flip]:
                size = maps.shape[axis]
                sources = graph.cast(self._offsets(size, axis) + size / 2, "int32")
                maps = graph.gather(maps, sources, axis)
        return maps

    def _rotated(self, maps: Value) -> Value:
        """Rows and columns no longer move apart from each other, so each pixel has its source."""
        height, width = maps.shape[1:3]
        rows = graph.reshape(self._offsets(height, _HEIGHT), (BATCH, height, 1))
        columns = graph.reshape(self._offsets(width, _WIDTH), (BATCH, 1, width))
        cos, sin = (graph.reshape(x, (BATCH, 1, 1)) for x in self._direction())
        row = _place(rows * cos - columns * sin, height)
        column = _place(rows * sin + columns * cos, width)
        sources = graph.reshape(row * width + column, (BATCH, height * width))
        flat = graph.reshape(maps, (BATCH, height * width, *maps.shape[3:]))
        return graph.reshape(graph.gather(flat, sources, 1), maps.shape)

    def _direction(self) -> tuple[Value, Value]:
        """The cosine and the sine of each sample's angle."""
        settings = self.settings
        either_way = graph.uniform(graph.fold_in(self._key, _ROTATE)) * 2 - 1
        cos, sin = _cos_sin(either_way * math.radians(settings.rotate))
        if not settings.turn:
            return cos, sin
        flips = len(_FLIPPED_AXES[settings.flip])
        quarter, half = (self._alternating(_TURN + bit, flips + bit) for bit in (0, 1))
        sign = 1 - 2 * half
        return graph.where(quarter, -sin, cos) * sign, graph.where(quarter, cos, sin) * sign

    def _alternating(self, kind: int, bit: int) -> Value:
        """0 or 1 for each sample, changing with this bit of the epoch.

        Each picture is then shown every way equally often, which independent draws don't achieve.
        """
        bits = graph.fold_in(self._lasting_key, kind) ^ (self.epoch >> bit)
        return graph.cast(bits - (bits >> 1) * 2, "float32")

    def _gains(self, kind: int, spread: float, count: int = 1) -> Value:
        key = graph.fold_in(self._key, kind)
        if count > 1:
            key = graph.fold_in(key, graph.constant(np.arange(count), "int32"))
        return graph.reshape(_around_one(key, spread), (BATCH, 1, 1, count))

    def _offsets(self, size: int, axis: int) -> Value:
        """For each place along an axis, how far from the centre it takes its pixel from."""
        settings, offsets = self.settings, graph.constant(np.arange(size) - (size - 1) / 2)
        if axis in (flipped := _FLIPPED_AXES[settings.flip]):
            offsets = offsets * (1 - 2 * self._alternating(_FLIP + axis, flipped.index(axis)))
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
        return graph.broadcast(offsets, (BATCH, size))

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


def _place(offsets: Value, size: int) -> Value:
    """The pixel at these distances from the centre, or the nearest one on the edge."""
    return graph.cast(graph.minimum(graph.maximum(offsets + size / 2, 0), size - 1), "int32")


def _cos_sin(angle: Value) -> tuple[Value, Value]:
    """From the series of half the angle, within 1e-5 for half a turn: the graph has no sine."""
    half = angle * 0.5
    cos, sin = graph.constant(1.0), graph.constant(1.0)
    for power in range(10, 0, -2):
        cos = 1 - cos * half * half / (power * (power - 1))
        sin = 1 - sin * half * half / (power * (power + 1))
    sin = sin * half
    return cos * cos - sin * sin, 2 * sin * cos


def _whole(key: Value, count: int) -> Value:
    return graph.floor(graph.uniform(key) * count)


def _around_one(key: Value, spread: float) -> Value:
    return graph.uniform(key) * (2 * spread) + (1 - spread)
