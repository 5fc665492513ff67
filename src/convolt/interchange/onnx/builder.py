"""Collects ONNX nodes, and works out at once whatever depends on constants alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from convolt.graph import Array

Tensor: TypeAlias = "str | Array"
"""The name of something computed when the file runs, or a constant."""

_OPSETS = [helper.make_opsetid("", 18)]


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    def __init__(self) -> None:
        self.nodes: dict[str, onnx.NodeProto] = {}
        self.constants: dict[str, Array] = {}

    def add(self, kind: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        if any(isinstance(x, str) for x in inputs):
            name = f"{kind}_{len(self.nodes)}"
            self.nodes[name] = helper.make_node(
                kind, [self._name(x) for x in inputs], [name], name, **attributes
            )
            return name
        feeds = {f"input_{index}": x for index, x in enumerate(inputs)}
        node = helper.make_node(kind, list(feeds), ["result"], **attributes)
        with np.errstate(all="ignore"):
            results: Any = ReferenceEvaluator(node).run(None, feeds)
        return np.asarray(results[0])

    def scale(self, x: Tensor, factor: Array) -> Tensor:
        """Multiply by a constant. Factors in a row are merged, and dropped if they cancel."""
        earlier = self.nodes.get(x) if isinstance(x, str) else None
        if earlier and earlier.op_type == "Mul" and earlier.input[1] in self.constants:
            x, factor = earlier.input[0], factor * self.constants[earlier.input[1]]
        if factor.size == 1 and np.allclose(factor, 1, rtol=2e-7, atol=0):
            return x
        return self.add("Mul", x, factor)

    def model(
        self,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        results: Mapping[str, Tensor],
    ) -> onnx.ModelProto:
        """A model with just the nodes and constants that the outputs' results need."""
        nodes = [
            helper.make_node("Identity", [self._name(x)], [name]) for name, x in results.items()
        ]
        needed = {node.input[0] for node in nodes}
        for name, node in reversed(self.nodes.items()):
            if name in needed:
                nodes.append(node)
                needed.update(node.input)
        constants = {name: x for name, x in self.constants.items() if name in needed}
        if sum(x.nbytes for x in constants.values()) > onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError("an ONNX file holds at most 2 GB of weights, and this model has more")
        initializers = [numpy_helper.from_array(x, name) for name, x in constants.items()]
        return helper.make_model(
            helper.make_graph(nodes[::-1], "convolt", inputs, outputs, initializers),
            opset_imports=_OPSETS,
            ir_version=helper.find_min_ir_version_for(_OPSETS),
            producer_name="convolt",
        )

    def _name(self, x: Tensor) -> str:
        if isinstance(x, str):
            return x
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.asarray(x)
        return name
