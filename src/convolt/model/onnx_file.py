"""A model as an ONNX file, out and in. docs/onnx.md describes both."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convolt import nn
from convolt.archive import VERSION, explained
from convolt.data.pixels import DEEP_WHITE, PixelFormat
from convolt.data.resizing import ResizeRule
from convolt.errors import choice
from convolt.graph import Program, Shape, Value
from convolt.model import file
from convolt.model.contents import Contents, new_state
from convolt.model.description import Description
from convolt.model.experience import Experience
from convolt.model.preprocessing import Preprocessing
from convolt.nn.inputs import sample_shape
from convolt.storage import replacing, require_writable
from convolt.tasks import TASKS, Task, task_for

if TYPE_CHECKING:
    from convolt.interchange import onnx


def is_onnx(path: Path) -> bool:
    """By its name, unless it begins as safetensors does: with a length, and then JSON."""
    with path.open("rb") as opened:
        return path.suffix.lower() == ".onnx" and opened.read(9)[8:] != b"{"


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
    if not all(x.takes_pixels for x in model.architecture.inputs):
        metadata = {}  # Nothing is known of how pictures become its inputs.
    for name, task in description.named_tasks():
        start = description.prefix(name)
        outputs |= {start + key: x for key, x in task.exported(trace.outputs[name]).items()}
        metadata |= {start + key: x for key, x in task.metadata.items()}
    if taken := outputs.keys() & description.inputs:
        raise ValueError(f"the ONNX file has an output named {min(taken)!r}: rename that Input")
    saved, arrays = file.parts(model)
    proto = onnx.to_proto(Program(outputs), arrays)
    metadata[onnx.embedding.KEY] = onnx.embedding.embedded(
        proto, saved | {"version": VERSION}, arrays
    )
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    with replacing(path) as temporary:
        temporary.write_bytes(proto.SerializeToString())


def read_onnx(path: Path, placement: dict[str, Any], **options: Any) -> Contents:
    """Convolt's own export as it was saved, or else whatever the graph computes."""
    from convolt.interchange import onnx

    with explained(f"cannot import {path}"):
        source = onnx.File(path)
        # The graph serves as well if the description is of another version, or names a layer
        # that this program has not defined.
        with suppress(ValueError):
            if not options and (found := onnx.embedding.recovered(source)):
                saved, arrays = found
                if saved["version"] == VERSION:
                    shapes = {name: array.shape for name, array in arrays.items()}
                    return file.assembled(saved, shapes, lambda: arrays, placement)
        return _imported(source, placement, **options)


def _imported(
    source: onnx.File,
    placement: dict[str, Any],
    *,
    input_shape: Sequence[int] | None = None,
    layout: str | None = None,
    outputs: str | Sequence[str] | None = None,
    task: str | None = None,
) -> Contents:
    from convolt.interchange import onnx

    names = [x.name for x in source.graph.output]
    if outputs is not None:
        known = [*names, *(name for node in source.graph.node for name in node.output)]
        listed = [outputs] if isinstance(outputs, str) else outputs
        names = [choice("load: outputs", name, dict.fromkeys(known)) for name in listed]
    # Convolt's graphs normalise pixels of 0–1 themselves, and their metadata tells the rest.
    told = source.metadata if source.model.producer_name == "convolt" else {}
    if task is not None:
        task = choice("load: task", task, TASKS)
    elif told and not outputs and "classes" not in told:
        task = "regression"
    architecture, weights, losses = onnx.import_graph(
        source,
        names,
        input_shape=None if input_shape is None else sample_shape("input_shape", input_shape),
        layout=layout and choice("load: layout", layout, ("nchw", "nhwc")),
        scores=task != "regression" if task else None,
    )
    ends = architecture.structure.outputs.items()
    tasks = tuple(_task(x.shape[1:], losses.get(name), task) for name, x in ends)
    model = Contents(
        Description(architecture, tasks),
        Preprocessing.of(architecture),
        new_state(architecture, 0, **placement),
        Experience(),
        {"imported": {"producer": source.model.producer_name[:200], "opset": source.opset}},
    )
    model.set_weights(weights)
    if "resize" in told:
        rule = json.loads(told["resize"])
        model.resize = ResizeRule(rule["mode"], rule["interpolation"], rule["keep"])
        model.pixels = None if rule["white"] == DEEP_WHITE else PixelFormat("deep", rule["white"])
    else:
        model.normalization = nn.UnknownNormalization()
    if "classes" in told and not outputs and task != "regression":
        model.classes = json.loads(told["classes"])
    return model


def _task(shape: Shape, loss: str | None, name: str | None) -> Task:
    """Unless something says otherwise, outputs that could be the scores of classes are."""
    if name:
        return task_for(shape, name=name)
    task = task_for(shape, loss or "cross_entropy")
    return task_for(shape, "mse") if task.classes is None else task
