"""What the codes of a data set's masks stand for. docs/tasks.md states the rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convolt.data.masks.codes import COLOUR, TRANSPARENT, Mask, is_lossy, rgb
from convolt.data.pairs import components
from convolt.graph import Array
from convolt.tasks.labels import Label, is_colour
from convolt.tasks.targets import BACKGROUND, MOST_CLASSES, UNLABELLED

OBJECTS = (BACKGROUND, "object")
_NEAREST_LEVELS = 32
"""Blur and compression move a value by less than this, but at an edge."""
_SPECK = 1e-5
_MANY_NUMBERS = 32
_LOOKED_AT, _LOOKED_AT_SIDE = 8, 512


class Meaning(NamedTuple):
    labels: dict[int, Label]
    """The class of each code, in the classes' order. Any other code is unlabelled."""
    phrase: str
    by_colour: bool = False
    """Whether a palette's colours are the codes, and not its indices."""


def meaning_of(
    masks: Sequence[Mask], kind: str | None, keeps_255: bool, known: Sequence[Label]
) -> Meaning:
    """`kind` is "classes" or "objects" if the user has said so, and `known` a model's classes."""
    coloured = any(map(is_colour, known))
    by_colour = coloured or _colours_count(masks)
    own = [x.palette[x.codes] if by_colour and x.palette is not None else x.codes for x in masks]
    codes, places = np.unique(np.concatenate(own), return_inverse=True)
    pixels = np.bincount(places, np.concatenate([mask.pixels for mask in masks]))
    solid = np.bincount(places, np.concatenate([mask.solid for mask in masks]))
    codes, pixels, solid = (x[codes >= 0] for x in (codes, pixels, solid))
    if len(known) > 2:
        kind = kind or "classes"

    lossy = any(is_lossy(mask.file) for mask in masks) and codes.max(initial=0) >= 64
    blurred = lossy or _are_blends(codes, solid < pixels / 4)
    if blurred and not ((codes > 255) & (codes < COLOUR)).any():
        sharp = _sharpened(codes, pixels, solid)
        nearest = {level: _nearest_known(level, known) for level in set(sharp.values())}
        sharp = {code: nearest[level] for code, level in sharp.items()}
        return Meaning(sharp, "blurred values, rounded", by_colour)

    if kind == "objects" or (not kind and _are_objects(masks, own, codes)):
        ground = 0 if 0 in codes else codes[pixels.argmax()]
        if not keeps_255 and len(codes) > 2 and UNLABELLED - 1 not in codes:
            codes = codes[codes != UNLABELLED]
        labels: dict[int, Label] = {int(ground): BACKGROUND}
        labels |= {code: OBJECTS[1] for code in codes.tolist() if code != ground}
        return Meaning(labels, "numbered objects", by_colour)

    # Grey levels lie far apart, to be seen. Class numbers do not, and leave 255 to spare.
    others = codes[codes != UNLABELLED]
    if spread := others.max(initial=0) >= max(64, 8 * len(others)):
        codes = codes[(solid > 0) | (pixels > _SPECK * pixels.sum())]
    if coloured or codes.max(initial=0) >= COLOUR:
        return Meaning(_colour_names(codes), "colours", by_colour)
    phrase = "grey levels" if spread or codes.tolist() == [0, 255] else "class numbers"
    several = len(known) > 2 or (len(others) > 1 and not spread)
    if UNLABELLED in codes and several and not (keeps_255 or UNLABELLED in known):
        codes, phrase = codes[codes != UNLABELLED], f"{phrase}, and 255 is unlabelled"
    return Meaning({code: code for code in codes.tolist()}, phrase, by_colour)


def _colours_count(masks: Sequence[Mask]) -> bool:
    """A palette's indices are class numbers, unless files number the same colours differently."""
    pairs = {
        pair
        for mask in masks
        if mask.palette is not None
        for pair in zip(mask.codes.tolist(), mask.palette[mask.codes].tolist(), strict=True)
    }
    indices, colours = ({pair[side] for pair in pairs} for side in (0, 1))
    plain = [mask.codes for mask in masks if mask.palette is None]
    shared = bool(plain) and not (colours - {0}).isdisjoint(np.concatenate(plain).tolist())
    return shared or len(pairs) > len(indices)


def _colour_names(codes: Array) -> dict[int, Label]:
    names = ("#{:02x}{:02x}{:02x}".format(*colour) for colour in rgb(codes))
    clear: dict[int, Label] = {TRANSPARENT: BACKGROUND} if TRANSPARENT in codes else {}
    return clear | dict(zip(codes.tolist(), names, strict=True)) | clear


def _are_blends(codes: Array, thin: Array) -> bool:
    """Whether the codes that fill no area are those of blurred edges, and not of scribbles."""
    if thin.sum() < max(3, len(codes) / 2) or codes[codes != UNLABELLED].max() < 64:
        return False
    if len(codes) > _MANY_NUMBERS:
        return True
    colours = rgb(codes)
    distances = np.linalg.norm(colours[:, None] - colours[~thin], axis=2)
    detours = distances[thin, :, None] + distances[thin, None] - distances[~thin]
    return bool((detours.min(axis=(1, 2), initial=np.inf) < _NEAREST_LEVELS / 4).all())


def _sharpened(codes: Array, pixels: Array, solid: Array) -> dict[int, Label]:
    """Each code goes to the nearest of those that fill whole areas."""
    colours = rgb(codes)
    colours[codes == TRANSPARENT] = -2 * _NEAREST_LEVELS
    levels, nearest = list[Any](), np.zeros(len(codes), int)
    distances = np.full(len(codes), np.inf)
    while (far := distances >= _NEAREST_LEVELS).any():
        areas = np.where(far & (solid > 0.4 * pixels) & (solid > _SPECK * pixels.sum()), solid, 0)
        if not areas.any() and len(levels) > 1:
            break
        # Thin lines fill no area, but have the colour that is farthest from their ground's.
        levels.append(level := (areas if areas.any() else distances).argmax())
        own = np.linalg.norm(colours - colours[level], axis=1) / 3**0.5
        nearest[own < distances], distances = level, np.minimum(own, distances)
    if pixels[distances >= _NEAREST_LEVELS].sum() > pixels.sum() / 4:
        raise ValueError("the masks are shaded like pictures: give each class one value or colour")
    found = np.sort(codes[levels])
    names = _colour_names(found) if found[-1] >= COLOUR else {x: x for x in found.tolist()}
    return names | {
        code: names[own] for code, own in zip(codes.tolist(), codes[nearest].tolist(), strict=True)
    }


def _nearest_known(level: Label, known: Sequence[Label]) -> Label:
    """JPEG may shift a level a little, and not alike in two sets of masks."""

    def colour(label: Label) -> Array:
        if is_colour(label):
            return np.array(list(bytes.fromhex(str(label)[1:])))
        return np.full(3, label if isinstance(label, int) else np.nan)

    distances = {one: np.abs(colour(one) - colour(level)).max() for one in known}
    near = [one for one in known if distances[one] < _NEAREST_LEVELS / 2]
    return min(near, key=distances.__getitem__, default=level)


def _are_objects(masks: Sequence[Mask], own: Sequence[Array], codes: Array) -> bool:
    """Objects are numbered from 1 without gaps, up to a count that varies, and are in one piece."""
    count = np.count_nonzero((codes > 0) & (codes != UNLABELLED))
    if count >= MOST_CLASSES or count < 3:
        return bool(count >= MOST_CLASSES)
    numbers = [one[(one > 0) & (one != UNLABELLED)] for one in own]
    gapless = np.mean([one.max() == len(one) for one in numbers if len(one)]) >= 0.9
    varied = len(set(map(len, numbers)) - {0}) >= 3
    if not (count > _MANY_NUMBERS or (gapless and (varied or count >= 8))):
        return False
    fullest = sorted(masks, key=lambda mask: -len(mask.codes))[:_LOOKED_AT]
    if np.concatenate([_in_one_piece(mask.read().codes) for mask in fullest]).mean() < 0.8:
        return False
    if count > _MANY_NUMBERS or (varied and count > 3):
        return True
    raise ValueError(
        f"the masks' {count} numbers could be classes or single objects: "
        "choose --masks classes or --masks objects"
    )


def _in_one_piece(codes: Array) -> Array:
    """For each code but the lowest, whether most of its pixels hang together."""
    step = -(-max(codes.shape) // _LOOKED_AT_SIDE)
    codes = codes[::step, ::step]
    places = np.arange(codes.size).reshape(codes.shape)
    down, across = places[1:][codes[1:] == codes[:-1]], places[:, 1:][codes[:, 1:] == codes[:, :-1]]
    pairs = np.c_[np.r_[down, across], np.r_[down - codes.shape[1], across - 1]]
    roots, sizes = np.unique(components(codes.size, pairs), return_counts=True)
    owners = np.unique(codes.ravel()[roots], return_inverse=True)[1]
    largest = np.zeros(owners.max() + 1)
    np.maximum.at(largest, owners, sizes)
    return np.asarray(largest >= 0.8 * np.bincount(owners, sizes))[1:]
