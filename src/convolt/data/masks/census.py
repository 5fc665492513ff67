"""Reading every mask of a data set once, to learn its classes and to name the faulty ones."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from convolt.data.manifest import Manifest, ReadOptions, Samples
from convolt.data.masks.codes import Mask, Stored, codes_of, read_mask
from convolt.data.masks.meaning import Meaning, meaning_of
from convolt.data.masks.polygons import FAULTS, Outliner
from convolt.data.masks.targets import MaskSet, OutlineSet
from convolt.data.pictures import opened
from convolt.errors import choice
from convolt.findings import Finding, ignored, some
from convolt.machine import available_cores
from convolt.tasks import labels
from convolt.tasks.targets import BACKGROUND, Masks, Outlines

_MOST_THREADS = 4


def with_masks(manifest: Manifest) -> Manifest:
    """If the manifest names masks or polygons: with a `MaskSet` for each part."""
    options, kind = manifest.options, manifest.kind
    if kind not in (Masks, Outlines):
        if options.masks or options.unlabelled is not None:
            raise ValueError(f"--masks and --unlabelled do not apply to {kind.meaning}")
        return manifest
    outliner, given = Outliner() if kind is Outlines else None, manifest.parts.values()
    # YOLO needs no file for a picture that shows nothing.
    optional = any(file.lower().endswith(".txt") for own in given for file in _files(own))
    bare = [own.name(row) for own in given for row, file in enumerate(_files(own)) if not file]
    found = {name: _read(own, outliner, optional) for name, own in manifest.parts.items()}
    results = [result for own in found.values() for result in own.values()]
    faults = [result for result in results if isinstance(result, str)]
    if not (masks := [result for result in results if isinstance(result, Mask)]):
        raise ValueError(f"{manifest.location} has no usable {kind.meaning}: {some(faults[:1])}")
    meaning = _without_unlabelled(_meaning(masks, outliner, options), options)
    names = list(dict.fromkeys(meaning.labels.values()))
    parts, blank = {}, list[str]()
    for name, samples in manifest.parts.items():
        rows = np.array([row for row, mask in found[name].items() if isinstance(mask, Mask)], int)
        own = np.array([found[name][row] for row in rows])
        targets = (OutlineSet if outliner else MaskSet)(own, names, meaning)
        labelled = np.asarray(targets.areas.any(axis=1))
        blank += map(samples.name, rows[~labelled])
        if labelled.any():
            parts[name] = replace(samples.select(rows[labelled]), targets=targets.select(labelled))
    if not parts:
        raise ValueError(f"no pixel of {manifest.location} is labelled")
    fate = "taken to show only background" if optional else "left out"
    findings = manifest.findings + ignored(f"Pictures with no {kind.meaning}, {fate}", bare)
    findings += ignored("Pictures with no labelled pixel, left out", blank)
    if faults:
        findings.append(
            Finding("unreadable", f"Pictures with faulty {kind.meaning}, left out", faults)
        )
    source = f"{manifest.source} ({meaning.phrase})" if meaning.phrase else manifest.source
    return replace(manifest, parts=parts, source=source, findings=findings)


def _read(samples: Samples, outliner: Outliner | None, optional: bool) -> dict[int, Mask | str]:
    """By row. Polygons take one thread, since their files and class numbers are shared."""
    rows = [row for row, file in enumerate(_files(samples)) if file or optional]
    with ThreadPoolExecutor(1 if outliner else min(available_cores(), _MOST_THREADS)) as pool:
        return dict(zip(rows, pool.map(partial(_mask, samples, outliner), rows), strict=True))


def _files(samples: Samples) -> list[str]:
    """Masks in an array are named as their pictures are."""
    values = samples.targets.values
    return values.tolist() if values.ndim == 1 else list(map(samples.name, range(len(values))))


def _mask(samples: Samples, outliner: Outliner | None, row: int) -> Mask | str:
    """Or else what is wrong with it."""
    picture, given = samples.pictures[row], samples.targets.values[row]
    file = samples.name(row) if given.ndim else str(given)
    try:
        if isinstance(picture, str):
            with opened(picture) as header:
                size = header.size
        else:
            size = picture.shape[:2]
        if outliner:
            read = partial(outliner.drawn, outliner.outlines(file, picture, size), size)
        else:
            read = partial(_of_array, given) if given.ndim else partial(read_mask, file)
        mask = Mask.of(picture, file, read)
    except OSError as error:
        return str(error)
    except FAULTS as error:
        cause = error if isinstance(error, ValueError) else f"it is damaged or unusual ({error!r})"
        return f"cannot read {file}: {cause}"
    if mask.size != size:
        sizes = ["×".join(map(str, one)) for one in (mask.size, size)]
        return f"{file} has {sizes[0]} pixels, and its picture {sizes[1]}"
    return mask


def _of_array(values: np.ndarray) -> Stored:
    return Stored(codes_of(values))


def _meaning(masks: list[Mask], outliner: Outliner | None, options: ReadOptions) -> Meaning:
    kind = options.masks and choice("--masks", options.masks, ("classes", "objects"))
    if not outliner:
        return meaning_of(masks, kind, options.unlabelled is not None, options.classes)
    if kind:
        raise ValueError("--masks does not apply to polygons")
    numbers = {name: number for name, number in outliner.numbers.items() if number > 0}
    names = labels.classes_of(np.array(list(numbers), str), ())
    return Meaning({0: BACKGROUND} | {numbers[str(name)]: name for name in names}, "")


def _without_unlabelled(meaning: Meaning, options: ReadOptions) -> Meaning:
    if (given := str(options.unlabelled).lower()) == "none":
        return meaning
    names = {code: (str(code), str(label).lower()) for code, label in meaning.labels.items()}
    kept = {code: label for code, label in meaning.labels.items() if given not in names[code]}
    if len(kept) == len(names) and not options.classes:
        raise ValueError(f"--unlabelled is {options.unlabelled}, which no pixel of the masks has")
    phrase = ", and ".join(filter(None, [meaning.phrase, f"{options.unlabelled} is unlabelled"]))
    return meaning._replace(labels=kept, phrase=phrase)
