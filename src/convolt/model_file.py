"""A model as a file: Convolt's own format, which docs/reliability.md describes, or ONNX."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from convolt import nn
from convolt.archive import open_archive, write_archive
from convolt.data import ResizeRule
from convolt.errors import flag, positive
from convolt.graph import Program
from convolt.storage import require_writable
from convolt.training.history import History
from convolt.training.inference import probabilities_of
from convolt.training.inputs import Normalization
from convolt.training.network import Network

_KIND = "model"
_Model = TypeVar("_Model", bound=Network)


def write_model(model: Network, path: Path) -> None:
    description = {
        "layers": nn.describe(model.layers),
        "input_shape": model.input_shape,
        "loss": nn.describe(model.loss),
        "seed": model.seed,
        "classes": model.given_classes,
        "resize": model.given_resize and asdict(model.given_resize),
        "normalization": model.normalization and asdict(model.normalization),
        "pixels": model.pixels,
        "temperature": float(model.temperature),
        "frozen": sorted(model.frozen),
        "history": model.history.epochs if model.history else [],
        "notes": model.notes,
    }
    write_archive(path, _KIND, description, model.weights)


def read_model(kind: type[_Model], path: Path, **options: Any) -> _Model:
    """No weight is read, or even allocated, until the description has been found to fit them."""
    with open_archive(path, _KIND) as archive:
        saved = archive.description
        # One block, so that the limits on nesting and size hold for all layers together.
        block = {"type": "Block", "settings": {"layers": saved["layers"]}}
        model = kind(
            nn.restore(block, nn.Block).layers,
            saved["input_shape"],
            loss=nn.restore(saved["loss"], nn.Loss),
            seed=saved["seed"],
            classes=saved["classes"],
            resize=ResizeRule(**saved["resize"]) if saved["resize"] else None,
            normalization=Normalization(**norm) if (norm := saved["normalization"]) else None,
            **options,
        )
        model.pixels = None if saved["pixels"] is None else flag("pixels", saved["pixels"])
        model.temperature = positive("temperature", saved["temperature"])
        if saved["frozen"]:
            model.freeze(*saved["frozen"])
        if epochs := saved["history"]:
            model.history = History([{key: float(row[key]) for key in epochs[0]} for row in epochs])
        model.notes = dict(saved["notes"])
        model.require_weights(archive.shapes)
        if missing := [name for name in model.structure.weights if name not in archive.shapes]:
            raise ValueError(f"it lacks the weight {missing[0]!r}")
        model.set_weights(archive.arrays())
    return model


def write_onnx(model: Network, path: Path) -> None:
    from convolt.interchange import onnx

    require_writable(path)
    logits, classes = model.trace().output, model.classes
    metadata = {"resize": json.dumps(asdict(model.resize))}
    if classes is None:
        outputs = {"output": logits}
    else:
        outputs = {"probabilities": probabilities_of(model, logits, model.temperature)}
        metadata["classes"] = json.dumps(classes.tolist())
    onnx.export(Program(outputs), model.weights, metadata, path)
