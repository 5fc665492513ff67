"""A model in Convolt's own format, which docs/reliability.md describes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from convolt import nn
from convolt.archive import open_archive, write_archive
from convolt.data.pixels import PixelFormat
from convolt.data.resizing import ResizeRule
from convolt.graph import Array, Shape
from convolt.model import experience
from convolt.model.contents import Contents, new_state
from convolt.model.description import Description
from convolt.model.experience import Experience
from convolt.model.preprocessing import Preprocessing, Reader
from convolt.tasks import Task
from convolt.training.history import History

_KIND = "model"


def write_model(model: Contents, path: Path) -> None:
    write_archive(path, _KIND, *parts(model))


def parts(model: Contents) -> tuple[dict[str, Any], dict[str, Array]]:
    """The whole model as JSON data and arrays, which `assembled` takes."""
    saved = {
        "architecture": nn.describe(model.architecture),
        "tasks": nn.describe(model.description.tasks),
        "preprocessing": [
            {"resize": x.resize and asdict(x.resize), "pixels": x.pixels and asdict(x.pixels)}
            for x in model.preprocessing.readers
        ],
        "seed": model.state.seed,
        "frozen": sorted(model.state.frozen),
        "history": model.state.history.epochs,
        "notes": model.notes,
    }
    return saved, (model.weights | model.experience.arrays())


def read_model(path: Path, placement: dict[str, Any]) -> Contents:
    with open_archive(path, _KIND) as archive:
        return assembled(archive.description, archive.shapes, archive.arrays, placement)


def assembled(
    saved: dict[str, Any],
    stored: Mapping[str, Shape],
    read: Callable[[], dict[str, Array]],
    placement: dict[str, Any],
) -> Contents:
    """No weight is read, or even allocated, until the description has been found to fit them."""
    architecture = nn.restore(saved["architecture"], nn.Architecture)
    description = Description(architecture, tuple(nn.restore(x, Task) for x in saved["tasks"]))
    readers = (
        Reader(
            x.name,
            x.shape,
            None if own["resize"] is None else ResizeRule(**own["resize"]),
            None if own["pixels"] is None else PixelFormat(**own["pixels"]),
        )
        for x, own in zip(architecture.inputs, saved["preprocessing"], strict=True)
    )
    preprocessing = Preprocessing(tuple(readers))
    epochs = saved["history"]
    history = History([{key: float(row[key]) for key in epochs[0]} for row in epochs])
    state = replace(new_state(architecture, saved["seed"], **placement), history=history)
    model = Contents(description, preprocessing, state, Experience(), dict(saved["notes"]))
    if saved["frozen"]:
        model.freeze(*saved["frozen"])
    shapes = {x: shape for x, shape in stored.items() if not x.startswith(experience.PREFIX)}
    model.require_weights(shapes)
    if missing := [name for name in architecture.structure.weights if name not in shapes]:
        raise ValueError(f"it lacks the weight {missing[0]!r}")
    arrays = read()
    model.set_weights({name: arrays.pop(name) for name in shapes})
    return replace(model, experience=Experience.from_arrays(arrays, architecture))
