"""A model as a file: Convolt's own format, which docs/reliability.md describes, or ONNX."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from convolt import nn
from convolt.archive import open_archive, write_archive
from convolt.data.pixels import DEEP_WHITE, PixelFormat
from convolt.data.resizing import ResizeRule
from convolt.graph import Program, Value
from convolt.model import experience
from convolt.model.contents import Contents, new_state
from convolt.model.description import Description
from convolt.model.experience import Experience
from convolt.model.preprocessing import Preprocessing, Reader
from convolt.storage import require_writable
from convolt.tasks import Task
from convolt.training.history import History

_KIND = "model"


def write_model(model: Contents, path: Path) -> None:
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
    write_archive(path, _KIND, saved, model.weights | model.experience.arrays())


def read_model(path: Path, **placement: Any) -> Contents:
    """No weight is read, or even allocated, until the description has been found to fit them."""
    with open_archive(path, _KIND) as archive:
        saved = archive.description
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
        shapes = {
            x: shape for x, shape in archive.shapes.items() if not x.startswith(experience.PREFIX)
        }
        model.require_weights(shapes)
        if missing := [name for name in architecture.structure.weights if name not in shapes]:
            raise ValueError(f"it lacks the weight {missing[0]!r}")
        arrays = archive.arrays()
        model.set_weights({name: arrays.pop(name) for name in shapes})
        return replace(model, experience=Experience.from_arrays(arrays, architecture))


def write_onnx(model: Contents, path: Path) -> None:
    """With several inputs or outputs, each one's name goes before those of its results."""
    from convolt.interchange import onnx

    require_writable(path)
    description, trace = model.description, model.architecture.trace()
    outputs: dict[str, Value] = {}
    metadata: dict[str, Any] = {}
    for x in model.preprocessing.readers:
        start = f"{x.name}/" * (len(description.inputs) > 1)
        white = round(DEEP_WHITE * (x.pixels or PixelFormat()).unit_white)
        metadata[f"{start}resize"] = asdict(x.rule) | {"white": white}
    for name, task in description.named_tasks():
        start = description.prefix(name)
        outputs |= {start + key: x for key, x in task.exported(trace.outputs[name]).items()}
        metadata |= {start + key: x for key, x in task.metadata.items()}
    if taken := outputs.keys() & description.inputs:
        raise ValueError(f"the ONNX file has an output named {min(taken)!r}: rename that Input")
    texts = {key: json.dumps(value) for key, value in metadata.items()}
    onnx.export(Program(outputs), model.weights, texts, path)
