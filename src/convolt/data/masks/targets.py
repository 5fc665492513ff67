"""Targets that know each picture's whole mask, and hold none of them in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from convolt.data.masks.codes import Mask
from convolt.data.masks.meaning import OBJECTS, Meaning
from convolt.data.memory import allocate, blocks
from convolt.data.resizing import ResizeRule
from convolt.findings import Finding, ignored, some
from convolt.graph import Array, Shape
from convolt.tasks import labels
from convolt.tasks.labels import UNKNOWN, Label
from convolt.tasks.targets import MOST_CLASSES, UNLABELLED, Masks, Matched, Tags, mask_values


@dataclass(frozen=True, eq=False)
class MaskSet(Masks):
    """`values` has a `Mask` for each picture."""

    codes: Meaning = field(default=Meaning({}, ""), repr=False)
    shape: Shape = ()
    rule: ResizeRule = field(default_factory=ResizeRule)
    """With `shape`, how the pictures were resized that `y` goes with."""
    white: int | None = None
    """The value of white in the whole pictures, if it was given."""

    @property
    def classes(self) -> list[Label]:
        return [name for name, count in zip(self.names, self.counts, strict=True) if count]

    @cached_property
    def areas(self) -> Array:
        """The pixels of each of `names`, in a row for each picture."""
        count = len(self.names)
        rows = [np.bincount(self._places(x) + 1, x.pixels, count + 1)[1:] for x in self.values]
        return np.array(rows, np.int64).reshape(len(self), count)

    @property
    def counts(self) -> Array:
        return np.asarray(np.count_nonzero(self.areas, axis=0))

    @property
    def strata(self) -> Array:
        return Tags(self.areas > 0).strata

    @cached_property
    def y(self) -> Array:
        """Resized as their pictures were, by picking the nearest pixel."""
        masks = allocate((len(self), *self.shape[:2]), self.pixel_values.dtype)
        for small, whole in zip(masks, self.whole(), strict=True):
            rows, columns = self.rule.sources(whole.shape, self.shape)
            small[...] = whole[np.ix_(rows, columns)]
            small[rows < 0], small[:, columns < 0] = self.pixel_values[-1], self.pixel_values[-1]
        return masks

    @property
    def pictures(self) -> list[str | Array]:
        """The whole ones."""
        return [mask.picture for mask in self.values]

    def whole(self, progress: Callable[[int, int], None] | None = None) -> Iterator[Array]:
        """Each mask at its own size, in the form of `y`."""
        for done, mask in enumerate(self.values):
            if progress:
                progress(done, len(self))
            stored, values = mask.read().codes, self.pixel_values[self._places(mask)]
            if stored.shape != mask.size:
                raise ValueError(f"{mask.file} changed while it was being read")
            if stored.dtype == np.uint8:
                yield values[np.searchsorted(mask.codes, range(256)) % len(values)][stored]
                continue
            found = np.empty(stored.shape, values.dtype)
            for rows in blocks(stored):
                found[rows] = values.take(np.searchsorted(mask.codes, stored[rows]), mode="clip")
            yield found

    def tally(self, classes: Sequence[Label]) -> dict[str, str]:
        areas = self.matched(classes).targets.areas.sum(axis=0)  # type: ignore[attr-defined]
        total = sum(mask.pixels.sum() for mask in self.values)
        shares = dict(zip(map(str, classes), areas, strict=True))
        shares |= {"unlabelled": rest} if (rest := total - areas.sum()) else {}
        return {name: f"{100 * area / total:.3g}%" for name, area in shares.items()}

    def matched(self, classes: Sequence[Label]) -> Matched:
        own = self.classes
        places, findings = labels.match(np.array(own), (), classes)
        nameless = any(isinstance(x[0], int) or tuple(x) == OBJECTS for x in (own, classes))
        if len(self.names) == len(classes) == 2 and nameless and UNKNOWN in places:
            own, places = list(self.names), np.arange(2)
            pairs = [f"{a} = {b}" for a, b in zip(own, classes, strict=True)]
            findings = [Finding("classes", "The masks' two classes taken as the model's", pairs)]
        known = {a: classes[b] for a, b in zip(own, places.tolist(), strict=True) if b != UNKNOWN}
        unknown = [str(label) for label in own if label not in known]
        findings += ignored("Classes that were not trained on, whose pixels do not count", unknown)
        renamed = {code: known[x] for code, x in self.codes.labels.items() if x in known}
        matched = replace(self, names=list(classes), codes=self.codes._replace(labels=renamed))
        return Matched(matched, np.flatnonzero(~matched.areas.any(axis=1)), findings)

    def columns(self) -> dict[str, list[object]]:
        return {self.heading: [mask.file for mask in self.values]}

    def require_enough(self, location: str) -> None:
        if not 2 <= len(self.classes) <= MOST_CLASSES:
            raise ValueError(
                f"training needs from 2 to {MOST_CLASSES} classes, and the masks of {location} "
                f"have {len(self.classes):,} ({some(self.classes)}): see --masks and --unlabelled"
            )

    @cached_property
    def pixel_values(self) -> Array:
        """What `y` holds for each of `names`, and last for an unlabelled pixel."""
        values = mask_values(self.names)
        found = np.array([*values, UNKNOWN if UNLABELLED in values else UNLABELLED])
        return found.astype(np.result_type(*map(np.min_scalar_type, (found.min(), found.max()))))

    @cached_property
    def _place_of_code(self) -> dict[int, int]:
        places = {name: place for place, name in enumerate(self.names)}
        return {code: places[label] for code, label in self.codes.labels.items()}

    def _places(self, mask: Mask) -> Array:
        """For each of a mask's codes, its place in `names`, or `UNKNOWN`."""
        by_colour = self.codes.by_colour and mask.palette is not None
        codes = mask.palette[mask.codes] if by_colour else mask.codes  # type: ignore[index]
        return np.array([self._place_of_code.get(code, UNKNOWN) for code in codes.tolist()])


class OutlineSet(MaskSet):
    meaning = heading = "polygons"
