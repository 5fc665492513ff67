"""From an ONNX graph to an architecture with weights, node by node.

The graph is read as what it does to one sample, so every shape in it is a constant.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from convolt import nn
from convolt.graph import Array, Shape
from convolt.interchange.onnx.ends import entrance, exit_of, without_probabilities
from convolt.interchange.onnx.operators import BEFORE_OPSET_13, OPERATORS
from convolt.interchange.onnx.reading import FOLDED, File, sources, within
from convolt.interchange.onnx.steps import Start, Step, finish
from convolt.interchange.onnx.tensors import Tensor
from convolt.nn.architecture import numbered


class Imported(NamedTuple):
    architecture: nn.Architecture
    weights: dict[str, Array]
    losses: dict[str, str]
    """By output, the loss that goes with the function which the file ended in."""


def import_graph(
    file: File,
    outputs: Sequence[str],
    *,
    input_shape: Shape | None = None,
    layout: str | None = None,
    scores: bool | None = None,
) -> Imported:
    """`scores` says whether the outputs are to be raw scores of classes, if the user has said."""
    nodes = file.nodes(outputs)
    used = {*outputs, *(name for node in within(nodes) for name in sources(node))}
    inputs = [x for x in file.graph.input if x.name in used and x.name not in file.initializers]
    _require_supported(nodes, {x.name for x in inputs})
    if not inputs:
        raise ValueError("its outputs depend on no input")
    entrances = {x.name: entrance(x, nodes, input_shape, layout) for x in inputs}
    values = _Values(file, entrances)
    for node in nodes:
        values.add(node)

    channels_first = any(x.ndim == 4 and not x.lies_in(range(4)) for x in entrances.values())
    ends, losses = dict[str, Step](), dict[str, str]()
    for name, own in zip(_names("output", outputs), outputs, strict=True):
        if not isinstance(value := values[own], Tensor):
            raise ValueError(f"its output {own!r} is a constant")
        ends[name], loss = without_probabilities(exit_of(value, channels_first), scores)
        losses |= {name: loss} if loss else {}
    starts = [x.step for x in entrances.values() if isinstance(x.step, Start)]
    named = zip(_names("x", list(entrances)), starts, strict=True)
    architecture, weights = finish(dict(named), ends)
    # What could not be loaded again once it is saved is refused now.
    return Imported(nn.restore(nn.describe(architecture), nn.Architecture), weights, losses)


def _require_supported(nodes: Sequence[onnx.NodeProto], inputs: set[str]) -> None:
    variable, missing = set(inputs), Counter[str]()
    for node in within(nodes):
        kind = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        constant = variable.isdisjoint(node.input)
        if kind not in OPERATORS and not (constant and kind in FOLDED):
            missing[kind[:100]] += 1
        if kind != "Shape" and not variable.isdisjoint(sources(node)):
            variable.update(filter(None, node.output))
    if missing:
        listed = (f"{kind} ({n:,} times)" if n > 1 else kind for kind, n in sorted(missing.items()))
        raise ValueError(f"Convolt does not support its operators {', '.join(listed)}")


class _Values(dict[str, Any]):
    """The file's tensors by name: arrays for constants, and `Tensor`s for the rest."""

    def __init__(self, file: File, entrances: dict[str, Tensor]) -> None:
        super().__init__(entrances, **{"": None})
        self.file, self.first = file, next(iter(entrances.values()))
        self.operators = OPERATORS if file.opset >= 13 else BEFORE_OPSET_13

    def __missing__(self, name: str) -> Array:
        if name not in self.file.initializers:
            raise ValueError(f"it needs {name!r}, which Convolt does not get from any node before")
        self[name] = array = self.file.array(self.file.initializers[name])
        return array

    def add(self, node: onnx.NodeProto) -> None:
        try:
            results = self._results(node, [self[name] for name in node.input])
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            plain = isinstance(error, ValueError)
            reason = error if plain else f"its inputs or attributes are not supported ({error!r})"
            where = node.name or node.output[0]
            raise ValueError(f"in its {node.op_type} {where[:200]!r}: {reason}") from error
        self.update((name, x) for name, x in zip(node.output, results, strict=False) if name)

    def _results(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        if node.op_type == "Identity":
            return inputs
        if node.op_type == "If":
            branch = helper.get_node_attr_value(node, "then_branch" if inputs[0] else "else_branch")
            for inner in branch.node:
                self.add(inner)
            return [self[x.name] for x in branch.output]
        self.file.spend(sum(x.size for x in inputs if isinstance(x, np.ndarray)))
        if not any(isinstance(x, Tensor) for x in inputs):
            if node.op_type in FOLDED:
                return self.file.fold(node, inputs)
            inputs[0] = self.first.constant(inputs[0])
        attributes = {x.name: _plain(helper.get_attribute_value(x)) for x in node.attribute}
        if node.op_type == "Split":
            attributes["num_outputs"] = len(node.output)
        with np.errstate(all="ignore"):
            result = self.operators[node.op_type](*inputs, **attributes)
        if isinstance(result, Tensor):
            constants = [x for x in node.input if isinstance(self[x], np.ndarray)]
            _entitle(result.step, _title(node, constants))
        return result if isinstance(result, list) else [result]


def _plain(attribute: Any) -> Any:
    return attribute.decode() if isinstance(attribute, bytes) else attribute


def _entitle(step: Step, title: str) -> None:
    """Name the steps that a node has just made."""
    while step.title is None:
        step.title, step = title, step.sources[0]


def _title(node: onnx.NodeProto, constants: Sequence[str]) -> str:
    """The name of the layer that a node came from, as far as its exporter has left it."""
    for name in constants:  # PyTorch's fc.weight, or Keras's model/fc/ReadVariableOp:0.
        if match := re.fullmatch(r"(.+)\.(?:weight|bias)|[^/]+/([^/]+)/.*:0", name[:1000]):
            return _valid(match[1] or match[2])
    scopes = node.name.split("/")[1:] if node.name.startswith("/") else []
    # In /layer1/layer1.0/conv1/Conv, the second scope repeats the first.
    own = (x for x, inner in itertools.pairwise(scopes) if not inner.startswith(x + "."))
    return _valid(".".join(own))


def _names(stem: str, names: Sequence[str]) -> list[str]:
    valid = [_valid(name) for name in names]
    distinct = all(valid) and len(set(valid)) == len(valid) > 1
    return valid if distinct else numbered(stem, len(names))


def _valid(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name).strip("_")[-90:]
