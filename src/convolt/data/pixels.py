"""How the numbers of a file or an array become a model's inputs.

The graph divides `uint8` by 255 and `uint16` by 65,535, and takes `float32` as it is. A pixel
format records what a model learned from, and brings all later data to the same scale.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from convolt import errors
from convolt.data.levels import BRIGHTEST_FRACTION, Levels, largest_finite
from convolt.data.memory import converted
from convolt.graph import Array

Kind: TypeAlias = Literal["8-bit", "deep", "fractions", "measurements", "numbers"]

DEEP_WHITE = 65535
PIXEL_TYPES = (np.uint8, np.uint16)

_FIXED_WHITES = {"8-bit": 255, "fractions": 1, "measurements": 1, "numbers": 1}
_USUAL_WHITES = (255, 1023, 4095, 16383, DEEP_WHITE)
_UINT8, _FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)
ASK_FOR_WHITE = "Give the value of white with --white N (white=N in Python)"


@dataclass(frozen=True)
class PixelFormat:
    """What a model's training data was like. By default, ordinary 8-bit pictures."""

    kind: Kind = "8-bit"
    """Pictures held as `uint8` ("8-bit"), `uint16` ("deep") or floats of 0–1 ("fractions"); floats
    on a scale that no picture has ("measurements"); or floats of which nothing is known."""
    white: int = 0
    """The value of white in the training data. Only the kind "deep" needs it given."""
    any_type: bool = False
    """The training data's numbers mean the same in any type, so 200.0 is the pixel 200."""
    dimmest: float = 1 / 16
    """The brightest value of the dimmest picture, as a share of white like the next two."""
    brightest: float = 1.0
    mean: float = 0.5

    def __post_init__(self) -> None:
        kind = errors.choice("PixelFormat: kind", self.kind, ("deep", *_FIXED_WHITES))
        white = errors.whole("PixelFormat: white", self.white, 0)
        usual = _FIXED_WHITES.get(kind, DEEP_WHITE)
        if white > usual or (kind != "deep" and white not in (0, usual)):
            expected = f"{'at most ' * (kind == 'deep')}{usual} for the kind {kind!r}"
            raise errors.invalid("PixelFormat: white", white, expected)
        vars(self).update(
            kind=kind,
            white=white or usual,
            any_type=errors.flag("PixelFormat: any_type", self.any_type),
            dimmest=errors.not_negative("PixelFormat: dimmest", self.dimmest),
            brightest=errors.not_negative("PixelFormat: brightest", self.brightest),
            mean=errors.number("PixelFormat: mean", self.mean),
        )

    def __str__(self) -> str:
        if self.kind == "deep":
            return f"deep pixels, with white at {self.white:,}"
        names = {"8-bit": "8-bit pixels", "fractions": "pixels from 0 to 1"}
        return names.get(self.kind, f"{self.kind}, taken as they are")

    @property
    def has_white(self) -> bool:
        return self.kind not in ("measurements", "numbers")

    @property
    def unit_white(self) -> float:
        """The value of white in the graph, before normalisation: about 1/16 for 12-bit pictures."""
        return self.white / DEEP_WHITE if self.kind == "deep" else 1.0

    # Deciding

    @classmethod
    def of(cls, samples: Array, white: int | None = None, *, dataset: bool = False) -> PixelFormat:
        """The format of training data (N, ...), which must then be conformed to it.

        In a `dataset` of pictures, whole numbers up to 65,535 are pixels whatever their type.
        """
        levels, dtype, pictures = Levels.of(samples), samples.dtype, samples.ndim == 4
        if dtype.type in PIXEL_TYPES:
            return cls.of_pixels(levels, white, deep=dtype.type is np.uint16)
        counts = levels.whole and levels.high > 1
        if white or (dataset and counts and levels.low >= 0 and levels.high <= DEEP_WHITE):
            deep = white != 255 if white else levels.high > 255
            return replace(cls.of_pixels(levels, white, deep=deep), any_type=True)
        if dataset:
            return cls.of_floats(levels)
        _refuse_ambiguous(samples, levels)
        if pictures and levels.low >= 0 and levels.high <= 1:
            return cls("fractions").describing(levels)
        if levels.large:
            return cls("measurements", any_type=counts and not pictures)
        return cls("numbers", any_type=counts)

    @classmethod
    def of_pixels(cls, levels: Levels, white: int | None, *, deep: bool) -> PixelFormat:
        """Unless it is given or stated, a deep white is the top of the bits that are used."""
        if not deep:
            return cls().describing(levels)
        used = 2 ** max(8, int(max(levels.high, 0)).bit_length()) - 1
        found = DEEP_WHITE if levels.widened else max(used, levels.stated)
        return cls("deep", found if white is None else checked_white(white)).describing(levels)

    @classmethod
    def of_floats(cls, levels: Levels) -> PixelFormat:
        if levels.low >= 0 and levels.high <= 1:
            return cls("fractions").describing(levels)
        return cls("measurements")

    def describing(self, levels: Levels, white: float | None = None) -> PixelFormat:
        """A copy that knows what the training pictures are like, if they have this white."""
        white, high = white or self.white, max(levels.high, 0)
        dimmest = min(levels.dimmest, high)
        return replace(
            self, dimmest=dimmest / white, brightest=high / white, mean=levels.mean / white
        )

    # Conforming

    def conform(self, samples: Array, white: int | None = None) -> Array:
        """Samples (N, ...) on the model's scale, as C-contiguous `uint8`, `uint16` or `float32`.

        They are copied only if need be. `white` is the value of white in samples that are not
        `uint8`. Any rows of the result can be conformed again, without `white`, and do not change.
        """
        dtype = samples.dtype
        if dtype == _UINT8:
            if self.kind == "8-bit" and samples.flags.c_contiguous:
                return samples
            return self.scaled(samples, self.factor(dtype.type, Levels()))
        if dtype == _FLOAT32 and white is None and samples.flags.c_contiguous:
            high = largest_finite(samples)
            plain = not self.has_white or (high <= BRIGHTEST_FRACTION and not self._counts_floats)
            if plain and samples.flags.aligned:
                return samples
        levels = Levels.of(samples)
        if white is None and not self.any_type and dtype.type not in PIXEL_TYPES:
            _refuse_ambiguous(samples, levels)
        return self.scaled(samples, self.factor(dtype.type, levels, white), levels)

    def factor(self, dtype: type, levels: Levels, white: int | None = None) -> float:
        """What the numbers of one call are multiplied by, to give the graph's floats."""
        if dtype in PIXEL_TYPES and not self.has_white and self.any_type:
            return 1.0
        given = white is not None and dtype is not np.uint8
        if self.kind == "measurements" and (given or dtype in PIXEL_TYPES):
            raise ValueError(
                "these are pixels, which are scaled to 0–1, but the model was trained on much "
                "larger floats, or on measurements: pass floats on the scale that it was trained on"
            )
        if dtype is np.uint8:
            return self.unit_white / 255
        if given:
            if levels.mean > BRIGHTEST_FRACTION * checked_white(white):
                raise ValueError(f"white is given as {white}, but values reach {levels.high:,g}")
            return self.unit_white / checked_white(white)
        if dtype is np.uint16:
            return self.unit_white / self._deep_white(levels)
        if not self.has_white or not self._are_pixel_values(dtype, levels):
            return 1.0
        if self.kind != "deep" and levels.high <= 2 * 255 * max(1, self.brightest):
            return 1 / 255
        return self.unit_white / self._deep_white(levels)

    def scaled(self, samples: Array, factor: float, levels: Levels | None = None) -> Array:
        """The samples times the factor, left as pixels where the graph's own division does that."""
        if samples.dtype == _UINT8:
            if factor == 1 / 255:
                return converted(samples, np.uint8)
            if self.kind == "deep":  # Rounded to the levels that the model was trained on.
                levels_of_bytes = np.linspace(0, self.white, 256).round() / DEEP_WHITE
                return converted(samples, np.float32, levels_of_bytes.astype(np.float32).take)
        elif factor != 1:
            levels = levels or Levels.of(samples)
            if levels.whole and levels.low >= 0:
                if factor == 1 / 255 and levels.high <= 255:
                    return converted(samples, np.uint8)
                if abs(factor * DEEP_WHITE - 1) < 1e-9 and self._is_always_deep(levels):
                    return converted(samples, np.uint16)
        if factor == 1:
            return converted(samples, np.float32)
        return converted(samples, np.float32, lambda block: block * np.float32(factor))

    @property
    def _counts_floats(self) -> bool:
        """Whether floats that are small enough to be fractions of white may be pixel values."""
        small = self.brightest * self.white <= BRIGHTEST_FRACTION
        return self.any_type or (small and self.kind != "fractions")

    def _are_pixel_values(self, dtype: type, levels: Levels) -> bool:
        """Whether numbers that have no pixel's type count levels, and not fractions of white."""
        floats = np.dtype(dtype).kind == "f"
        if floats and levels.large and not self.any_type:
            raise ValueError(
                f"x holds floats up to {levels.high:g}, but the model was trained on pixels "
                "scaled to 0–1: pass uint8, or divide by 255"
            )
        if floats and not self._counts_floats:
            return False
        if not levels.whole:
            largest_fraction = max(1, min(BRIGHTEST_FRACTION, self.brightest * self.white / 2))
            small = self.brightest * self.white <= 2 * BRIGHTEST_FRACTION
            return levels.large or (small and levels.high > largest_fraction)
        # Zeros and ones are black and white, unless the training pictures were that dark.
        dark = self.brightest < 0.5 or round(self.dimmest * self.white) == 1
        return levels.high > 1 or (dark and self.kind != "fractions")

    def _deep_white(self, levels: Levels) -> int:
        """The value of white in one call's deep pixels."""
        high = levels.high
        if self.kind == "numbers" or (levels.widened and levels.low < high):
            return DEEP_WHITE
        if self.kind == "deep" and self._is_like_training(levels):
            return self.white
        if levels.widened:
            return DEEP_WHITE
        if levels.stated >= high > 0:
            return levels.stated
        if self.kind == "deep":
            # One saturated picture proves nothing: a copy in more bits is brighter throughout.
            brighter = levels.mean > 4 * self.mean * self.white or levels.mean > self.white
            if self.white <= 4095 and DEEP_WHITE // 2 < high <= DEEP_WHITE and brighter:
                return DEEP_WHITE
            raise ValueError(
                f"the pictures' values reach {high:,g}, unlike those of the {self} that the model "
                f"was trained on. {ASK_FOR_WHITE}: {self.white} takes them as they are"
            )
        fitting = [white for white in _USUAL_WHITES if high <= white]
        if len(fitting) == 1:
            return DEEP_WHITE
        least, most = min(self.dimmest, 1 / 4), 2 * self.brightest
        likely = [white for white in fitting if least <= high / white <= most]
        if likely == [4095, 16383]:  # Far more cameras have 12 bits than 14.
            return 4095
        # Shrinking dims small highlights, so `most` alone may not rule out the usual depths.
        if len(likely) == 1 and likely[0] in (fitting[0], 4095, DEEP_WHITE):
            return likely[0]
        raise ValueError(
            f"the deep pictures' values reach {high:,g}, which does not tell their scale. "
            f"{ASK_FOR_WHITE}, such as {' or '.join(map(str, fitting or _USUAL_WHITES))}"
        )

    def _is_like_training(self, levels: Levels) -> bool:
        """Neither far dimmer than any training picture, nor far brighter but for a few values."""
        if levels.high > 2 * max(1, self.brightest) * self.white:
            return levels.mean < 2 * self.mean * self.white
        # Several pictures that end just where a lesser depth does are copies, and not dark ones.
        clipped = levels.at_high > 1 and levels.high in _USUAL_WHITES
        if clipped and 2 * levels.high < min(1, self.brightest) * self.white:
            return False
        return levels.high <= 0 or 3 * levels.high >= self.dimmest * self.white

    def _is_always_deep(self, levels: Levels) -> bool:
        """Whether any rows of these samples, as `uint16`, would be taken as they are."""
        if levels.high > DEEP_WHITE or not self.has_white:
            return levels.high <= DEEP_WHITE
        if self.kind != "deep":
            return levels.widened or levels.dimmest > _USUAL_WHITES[-2]
        usual = levels.high <= 2 * max(1, self.brightest) * self.white
        mistakable = levels.widened and levels.high > 0 and self.white != DEEP_WHITE
        return usual and not mistakable and 3 * levels.dimmest >= self.dimmest * self.white


UNDECIDED = PixelFormat("numbers")
"""For a model with no format yet: every type is taken as the graph takes it."""


def checked_white(white: object) -> int:
    number = errors.whole("white", white)
    if number > DEEP_WHITE:
        raise errors.invalid("white", white, f"at most {DEEP_WHITE}")
    return number


def _refuse_ambiguous(samples: Array, levels: Levels) -> None:
    integers = samples.dtype.kind in "iu" and samples.ndim == 4
    if integers and levels.low >= 0 and 64 <= levels.high <= 255:
        raise ValueError(
            f"x holds {samples.dtype} values up to {levels.high:g}, which may or may not be "
            "pixels: pass uint8 to have them scaled to 0–1, "
            "or float32 to have them taken as they are"
        )
