"""A quick look at a data set, from which to choose the size to decode it at."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from statistics import mode

import numpy as np

from convolt.data.levels import Levels
from convolt.data.pictures import opened
from convolt.data.pixels import PixelFormat
from convolt.graph import Array, Shape

_HEADERS = 200
_DEEP_PICTURES = 32
_USUAL_SIDE = 224
_STATISTICS_VALUES = 2**23


@dataclass(frozen=True)
class Survey:
    count: int
    classes: int
    height: int
    """The median, as is the width."""
    width: int
    same_size: bool
    channels: int
    """1 if the pictures are grey, 3 if any is in colour, or the usual count of bands."""
    white: int
    """255, or for deep pictures the top of the range that they use: 4095 for 12 bits."""

    @property
    def shape(self) -> Shape:
        """The usual picture's shape, shrunk if need be to the area of 224×224."""
        factor = min(1, _USUAL_SIDE / math.sqrt(self.height * self.width))
        height, width = (max(1, round(side * factor)) for side in (self.height, self.width))
        return height, width, self.channels


def survey(pictures: list[str] | Array, labels: Array) -> Survey:
    # The first of each class is looked at too, since a rare class may be the only one in colour.
    firsts = np.unique(labels, return_index=True)[1]
    rows = np.union1d(_spread(len(labels), _HEADERS), firsts[_spread(len(firsts), 5 * _HEADERS)])
    if isinstance(pictures, list):
        shapes, deep = _look_at([pictures[row] for row in rows])
    else:
        shapes = [pictures.shape[1:]]
        deep = [Levels.of(pictures[row][None]) for row in rows if pictures.dtype == np.uint16]
    heights, widths, channels = np.array(shapes).T
    # Grey and colour pictures mix. A few with other bands must not make all the rest unreadable.
    ordinary = np.isin(channels, (1, 3))
    usual = channels[ordinary].max() if ordinary.mean() > 0.5 else mode(channels[~ordinary])
    levels = reduce(Levels.joined, deep, Levels())
    return Survey(
        count=len(labels),
        classes=len(firsts),
        height=int(np.median(heights)),
        width=int(np.median(widths)),
        same_size=len({shape[:2] for shape in shapes}) == 1,
        channels=int(usual),
        white=PixelFormat.of_pixels(levels, None, deep=bool(deep)).white,
    )


def _look_at(files: list[str]) -> tuple[list[Shape], list[Levels]]:
    """The readable files' shapes, and the levels of a few deep ones."""
    shapes: list[Shape] = []
    deep: list[Levels] = []
    errors, looks = [], _DEEP_PICTURES
    for index in np.random.default_rng(0).permutation(len(files)):
        try:
            with opened(files[index]) as file:
                shape = (*file.size, file.channels)
                if file.deep and looks:
                    looks -= 1
                    if (values := np.asarray(file.read())).dtype == np.uint16:
                        deep.append(Levels.of(values[None])._replace(stated=file.white))
                shapes.append(shape)
        except OSError as error:
            errors.append(str(error))
    if not shapes:
        raise ValueError(f"none of the {len(files)} pictures tried is readable: {errors[0]}")
    return shapes, deep


def pixel_statistics(pictures: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and standard deviation over a sample, with pixels scaled to 0–1."""
    sample = pictures[_spread(len(pictures), max(1, _STATISTICS_VALUES // pictures[0].size))]
    planes = [sample[..., channel] / _white(sample) for channel in range(sample.shape[-1])]
    # A channel that never varies is left unscaled.
    deviations = [float(plane.std()) if np.ptp(plane) else 1.0 for plane in planes]
    return tuple(float(plane.mean()) for plane in planes), tuple(deviations)


def _white(pictures: Array) -> int:
    return np.iinfo(pictures.dtype).max if pictures.dtype.kind == "u" else 1


def _spread(count: int, most: int) -> Array:
    """At most `most` row numbers, at even distances."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
