"""Arrays kept in an export beside its graph, so that the model can come back whole.

An array that the graph holds already, as it is or as a kernel, is only pointed to.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from safetensors.numpy import load, save

from convolt.backends.device import Arrays
from convolt.graph import Array
from convolt.interchange.onnx.reading import File

KEY = "convolt"
_KERNEL_AXES = 3, 2, 0, 1


def embedded(
    model: onnx.ModelProto, description: Mapping[str, Any], arrays: Arrays
) -> dict[str, Any]:
    """The JSON value of the metadata entry `KEY`."""
    held = {_digest(x.raw_data): x.name for x in model.graph.initializer}
    places, others = {}, {}
    for name, array in arrays.items():
        forms = [array, _as_kernel(array)] if array.dtype == np.float32 and array.ndim > 1 else []
        for turned, form in enumerate(forms):
            if place := held.get(_digest(form.tobytes())):
                places[name] = place, array.shape, turned
                break
        else:
            others[name] = array
    rest = base64.b64encode(save(others)).decode()
    contents = {"description": description, "places": places, "arrays": rest}
    return contents | {"checksum": _checksum(model, contents)}


def recovered(file: File) -> tuple[dict[str, Any], dict[str, Array]] | None:
    """What `embedded` was given, unless the file has none of it or was changed since."""
    contents = json.loads(file.metadata.get(KEY, "{}"))
    if not contents or contents.pop("checksum") != _checksum(file.model, contents):
        return None
    arrays = load(base64.b64decode(contents["arrays"]))
    for name, (place, shape, turned) in contents["places"].items():
        array = file.array(file.initializers[place])
        file.spend(array.size)
        arrays[name] = (array.transpose(np.argsort(_KERNEL_AXES)) if turned else array).reshape(
            shape
        )
    return contents["description"], arrays


def _as_kernel(array: Array) -> Array:
    return array.reshape(-1, *(1, *array.shape)[-3:]).transpose(_KERNEL_AXES)


def _checksum(model: onnx.ModelProto, contents: Mapping[str, Any]) -> str:
    return _digest(
        model.graph.SerializeToString(deterministic=True) + json.dumps(contents).encode()
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
