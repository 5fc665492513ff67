"""Opening a model's file, of either kind, with what the user adds to it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from convolt.errors import choice
from convolt.model.contents import Contents
from convolt.model.file import read_model
from convolt.model.onnx_file import is_onnx, read_onnx

_IMPORTING = "input_shape", "layout", "outputs", "task"


def opened(
    path: Path,
    placement: dict[str, Any],
    normalization: Any,
    classes: Any,
    importing: dict[str, Any],
) -> Contents:
    given = {
        choice("load: an option", k, _IMPORTING): x for k, x in importing.items() if x is not None
    }
    if is_onnx(path):
        model = read_onnx(path, placement, **given)
    elif given:
        raise ValueError(f"{min(given)} is for ONNX files: {path} has its own")
    else:
        model = read_model(path, placement)
    if normalization is not None:
        if all(x.takes_pixels for x in model.architecture.inputs):
            raise ValueError(f"{path} says how its pictures are prepared: give no normalization")
        model.normalization = normalization
    if classes is not None:
        model.classes = classes
    return model
