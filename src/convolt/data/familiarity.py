"""Telling pictures like the training pictures from others. docs/audit.md has the measurements.

Four signs are read, since each is blind to something:

- the *angle* between a picture's features and the few directions that training features lie in;
- the distance of its *look* (brightness, colour, roughness) from the nearest cluster of training
  pictures, which catches blank pages and noise, whose features can be ordinary;
- the same for its *layout*, which tells other shapes of the same look;
- its place along the line from the training pictures to their *negatives*, which networks that were
  pretrained with inverted pictures cannot tell apart.

Only averages over many pictures are kept, so no training picture can be rebuilt from them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convolt.data.appearance import appearance, value_range
from convolt.data.mixture import MOST_CLUSTERS, Mixture, clusters, whitening
from convolt.graph import Array, Shape

SAMPLE = 1000
"""Training pictures enough to learn from, and held-back ones enough to check with."""
FEWEST = 8

_WIDEST = 2048
_RANKS = (16, 64)
_PICTURES_A_DIRECTION = 4
_FOLDS = 5
_STRANGE_SHARE, _NEGATIVE_SHARE = 0.016, 0.004
"""The shares of the model's own pictures that may pass each limit."""
_CAUTIOUS_LIMIT, _HALF_TRUSTED = 3.4, 50
"""A limit that was measured on few pictures is drawn towards this one: halfway, on so many."""
_LEAST_SPREAD = 0.3
"""Of a logarithm. Where all pictures are much alike, slight differences must not look vast."""
_ROWS_AT_ONCE = 1024
_HALVED = dict.fromkeys(("basis", "look_factors", "layout_factors"), np.dtype(np.float16))
"""These are nearly all of the record, which is saved with the model. Three digits of each do."""


def sample_rows(count: int, strata: Array | None, most: int = SAMPLE) -> Array:
    """Row numbers that take the classes in turn, so that rare ones become familiar too."""
    rows = np.random.default_rng(0).permutation(count)
    if strata is not None:
        rows = rows[np.argsort(strata[rows], kind="stable")]
        turns = np.arange(count) - np.searchsorted(strata[rows], strata[rows])
        rows = rows[np.argsort(turns, kind="stable")]
    return rows[:most]


class _Traits(NamedTuple):
    """What the signs are read from, with a row for each picture."""

    directions: Array
    look: Array
    layout: Array
    histogram: Array

    @classmethod
    def of(cls, features: Array, pictures: Array, span: Array) -> _Traits:
        if len(features) != len(pictures):
            raise ValueError(f"{len(features)} rows of features for {len(pictures)} pictures")
        return cls(_directions(features), *appearance(pictures, span))

    def points(self, coordinates: Array) -> tuple[Array, Array]:
        """The look and the layout. Each is joined with the features, since it must suit them."""
        leading = coordinates[:, : _RANKS[0]]
        return np.hstack([self.look, leading]), np.hstack([self.layout, leading])

    def select(self, rows: Array) -> _Traits:
        return _Traits(*(trait[rows] for trait in self))


@dataclass(frozen=True, eq=False)
class Familiarity:
    """What a model's training pictures are like."""

    span: Array
    """Their darkest and brightest value."""
    basis: Array
    """Orthonormal columns that their features lie close to."""
    look_centres: Array
    look_factors: Array
    layout_centres: Array
    layout_factors: Array
    """The last four make two of `Mixture`."""
    inversion: Array
    """Weights on features, look and histogram, then a bias. They give 0, and 1 for negatives."""
    usual: Array
    spread: Array
    """With `usual`, puts the angle and the distances on one scale."""
    limits: Array
    """For `strangeness`, and for the sum that `inversion` gives."""

    @classmethod
    def of(
        cls,
        features: Array,
        pictures: Array,
        strata: Array | None = None,
        held_features: Array | None = None,
        held_pictures: Array | None = None,
        negative_features: Array | None = None,
    ) -> Familiarity | None:
        """Learn from training pictures, best those of `sample_rows`. None if they are too few.

        Args:
            strata: the pictures' class numbers.
            held_features: of pictures that the model did not learn from. They correct the limits
                for what it has learned by heart.
            negative_features: those of the `appearance.negatives` of the first pictures, or of all.
                Without them, negatives are told by their pixels alone, which fails on textures.
        """
        if len(pictures) < FEWEST:
            return None
        span = value_range(pictures)
        own = _Traits.of(features, pictures, span)
        if negative_features is None:
            negative_features = np.zeros_like(features)
        opposite = _Traits.of(negative_features, pictures[: len(negative_features)], span[::-1])
        rank = int(np.clip(0 if strata is None else 1.5 * len(np.unique(strata)), *_RANKS))

        # Limits come from pictures that had no part in what they are measured against.
        rows, signs, opposite_signs = np.arange(len(pictures)), [], []
        for fold in np.array_split(np.random.default_rng(0).permutation(rows), _FOLDS):
            rest = np.delete(rows, fold)
            known, new = (x[x < len(negative_features)] for x in (rest, fold))
            fitted = cls._fit(own.select(rest), opposite.select(known), span, rank)
            signs.append(fitted._signs(own.select(fold)))
            opposite_signs.append(fitted._signs(opposite.select(new)))
        fitted, fresh = cls._fit(own, opposite, span, rank), np.concatenate(signs)
        if held_features is not None and held_pictures is not None and len(held_pictures):
            held = fitted._signs(_Traits.of(held_features, held_pictures, span))
            excess = np.median(held, axis=0) - np.median(fresh, axis=0)
            fresh = np.concatenate([fresh + excess.clip(0), held])
        return fitted._calibrated(fresh, np.concatenate(opposite_signs))

    def unfamiliar(self, features: Array, pictures: Array) -> Array:
        """Whether each picture is unlike the training pictures. One that holds a NaN is."""
        return np.asarray(~np.all(self._scores(features, pictures) <= self.limits, axis=1))

    def strangeness(self, features: Array, pictures: Array) -> Array:
        """A number for each picture: 0 for the most ordinary, and above 3 for a rare one."""
        return self._scores(features, pictures)[:, 0]

    def arrays(self) -> dict[str, Array]:
        return {
            name: np.ascontiguousarray(array, _HALVED.get(name, np.float32))
            for name, array in vars(self).items()
        }

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, Array], feature_count: int, input_shape: Shape
    ) -> Familiarity:
        """What `arrays` gave, checked against the model, since a file may hold anything."""
        nothing = np.zeros((0, feature_count), np.float32), np.zeros((0, *input_shape), np.uint8)
        widths = [trait.shape[1] for trait in _Traits.of(*nothing, np.arange(2))]
        rank = min(np.size(arrays.get("basis", ())) // widths[0], _RANKS[1])
        count = max(min(len(np.atleast_1d(arrays.get("look_centres", ()))), MOST_CLUSTERS), 1)
        shapes: dict[str, Shape] = {"span": (2,), "usual": (3,), "spread": (3,), "limits": (2,)}
        shapes["basis"], shapes["inversion"] = (widths[0], rank), (sum(widths) - widths[2] + 1,)
        for name, width in (("look", widths[1]), ("layout", widths[2])):
            depth = width + min(rank, _RANKS[0])
            shapes[f"{name}_centres"] = count, depth
            shapes[f"{name}_factors"] = count, depth * (depth + 1) // 2
        if odd := arrays.keys() ^ shapes.keys():
            problem = "lacks" if min(odd) in shapes else "has the unknown array"
            raise ValueError(f"the record of familiar pictures {problem} {min(odd)!r}")
        for name, shape in shapes.items():
            array, dtype = arrays[name], _HALVED.get(name, np.dtype(np.float32))
            if array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
                wanted = f"finite {dtype} of shape {shape}"
                raise ValueError(f"{name!r} in the record of familiar pictures must be {wanted}")
        if arrays["spread"].min() <= 0:
            raise ValueError("the record of familiar pictures has a scale that is not positive")
        return cls(**arrays)

    @classmethod
    def _fit(cls, own: _Traits, opposite: _Traits, span: Array, rank: int) -> Familiarity:
        """All but the scales and the limits."""
        count, width = own.directions.shape
        rank = max(min(rank, count // _PICTURES_A_DIRECTION, width // 2), 1)
        basis, unset = _leading_directions(own.directions, rank), np.empty(0)
        coordinates = own.directions @ basis
        members = clusters(coordinates)
        look, layout = (Mixture.fit(points, members) for points in own.points(coordinates))
        return cls(span, basis, *look, *layout, _inversion(own, opposite), unset, unset, unset)

    def _calibrated(self, signs: Array, opposite_signs: Array) -> Familiarity:
        usual, high = np.quantile(signs[:, :-1], [0.5, 0.9], axis=0)
        scaled = replace(self, usual=usual, spread=np.maximum(high - usual, _LEAST_SPREAD))
        strangeness, inversion = scaled._combined(signs).T
        # Where negatives lie far off, a limit halfway to them costs nothing.
        halfway = (np.median(inversion) + np.median(opposite_signs[:, -1])) / 2
        trust = len(signs) / (len(signs) + _HALF_TRUSTED)
        limits = [
            trust * _limit(strangeness, _STRANGE_SHARE) + (1 - trust) * _CAUTIOUS_LIMIT,
            max(_limit(inversion, _NEGATIVE_SHARE) + 1e-4, halfway),
        ]
        return Familiarity(**replace(scaled, limits=np.array(limits)).arrays())

    def _signs(self, traits: _Traits) -> Array:
        """Columns of the logarithms of the angle's tangent and of the distances, and inversion."""
        weights, bias = self.inversion[:-1], self.inversion[-1]
        coordinates = traits.directions @ self.basis
        inside = np.vecdot(coordinates, coordinates)
        angle = np.log((1.001 - inside) / (inside + 0.001))
        look, layout = traits.points(coordinates)
        look = Mixture(self.look_centres, self.look_factors).distances(look)
        layout = Mixture(self.layout_centres, self.layout_factors).distances(layout)
        inversion = np.hstack([traits.directions, traits.look, traits.histogram]) @ weights + bias
        return np.stack([angle, np.log1p(look), np.log1p(layout), inversion], axis=1)

    def _combined(self, signs: Array) -> Array:
        excess = ((signs[:, :-1] - self.usual) / self.spread).clip(0)
        return np.stack([np.linalg.norm(excess, axis=1), signs[:, -1]], axis=1)

    def _scores(self, features: Array, pictures: Array) -> Array:
        scores = np.empty((len(pictures), 2), np.float32)
        for start in range(0, len(pictures), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            with np.errstate(invalid="ignore", over="ignore"):
                traits = _Traits.of(features[rows], pictures[rows], self.span)
                scores[rows] = self._combined(self._signs(traits))
        return scores


def _directions(features: Array) -> Array:
    """Rows of length 1. Roots keep a few strong features from deciding the angle alone."""
    roots = np.copysign(np.sqrt(np.abs(features), dtype=np.float32), features, dtype=np.float32)
    folded = roots[:, :_WIDEST]
    # Features this wide are a flattened map, so this adds up the places of the picture.
    for start in range(_WIDEST, roots.shape[1], _WIDEST):
        more = roots[:, start : start + _WIDEST]
        folded[:, : more.shape[1]] += more
    return np.asarray(folded / np.maximum(np.linalg.norm(folded, axis=1, keepdims=True), 1e-12))


def _leading_directions(rows: Array, rank: int) -> Array:
    """The first right singular vectors, by subspace iteration: a whole SVD takes seconds."""
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], rank + 8), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return np.asarray(basis @ np.linalg.svd(rows @ basis, full_matrices=False)[2][:rank].T)


def _inversion(own: _Traits, opposite: _Traits) -> Array:
    """Fisher's direction from pictures to their negatives, as `Familiarity.inversion`."""
    scaling = 0.1 * whitening(own.look)  # To about the size of the other traits.
    width = own.directions.shape[1] if opposite.directions.any() else 0
    sides = [
        np.hstack([one.directions[:, :width], one.look @ scaling, one.histogram])
        for one in (own, opposite)
    ]
    gap = sides[1].mean(axis=0) - sides[0].mean(axis=0)
    within = np.vstack([side - side.mean(axis=0) for side in sides])
    wide = within.shape[1] > len(within)
    products = within @ within.T if wide else within.T @ within
    ridge = 0.5 * products.diagonal().mean() + 1e-6
    products += ridge * np.eye(len(products), dtype=np.float32)
    if wide:
        weights = (gap - within.T @ np.linalg.solve(products, within @ gap)) / ridge
    else:
        weights = np.linalg.solve(products, gap)
    weights /= max(weights @ gap, 1e-6)
    on_features, on_look, on_histogram = np.split(weights, [width, width + len(scaling)])
    on_features = np.pad(on_features, (0, own.directions.shape[1] - width))
    bias = -weights @ sides[0].mean(axis=0)
    return np.hstack([on_features, scaling @ on_look, on_histogram, bias])


def _limit(scores: Array, share: float) -> float:
    """What `share` of new scores will pass. Too few scores are extended by an exponential tail."""
    seen = max(share, 4 / (len(scores) + 1))
    low, high = np.quantile(scores, [0.5, 1 - seen], method="weibull")
    return float(high + (high - low) * np.log(seen / share) / np.log(0.5 / min(seen, 0.25)))
