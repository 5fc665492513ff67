"""An untrusted ONNX file: its nodes, its constants, and what can be worked out from those."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from convolt.graph import Array
from convolt.interchange.onnx.operators import OPERATORS
from convolt.machine import available_memory

OLDEST_OPSET = 11
MAX_NODES = 50_000
MAX_FOLDED = 2**28
"""How many values a file may make of its constants, beyond a few copies of those that it holds."""
_COPIES = 16
_MOST_SIZES = 1024

_SLOW_TO_FOLD = "AveragePool Conv ConvTranspose LRN MaxPool Resize"
_ONLY_FOLDED = """And ArgMax ArgMin CastLike Ceil Constant ConstantOfShape Cos CumSum GatherElements
GatherND If Mod Not Or Range ReduceProd Round ScatterElements ScatterND Sign Sin Size Trilu Xor"""
FOLDED = (OPERATORS.keys() - _SLOW_TO_FOLD.split()) | set(_ONLY_FOLDED.split())
"""The operators that are worked out at import, where their inputs are constants or shapes."""


def within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, each after those of its branches."""
    for node in nodes:
        for branch in _branches(node):
            yield from within(branch.node)
        yield node


def sources(node: onnx.NodeProto) -> list[str]:
    results = (x.name for branch in _branches(node) for x in branch.output)
    return [*filter(None, node.input), *results]


def _branches(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [x.g for x in node.attribute if x.HasField("g")]


class File:
    def __init__(self, path: Path) -> None:
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError("it is over 2 GB, which no ONNX file is")
        try:
            self.model = onnx.ModelProto.FromString(path.read_bytes())
        except DecodeError as error:
            raise ValueError("it is damaged, or no ONNX file") from error
        self.graph, self.folder = self.model.graph, path.parent.resolve()
        opsets = {x.domain or "ai.onnx": x.version for x in self.model.opset_import}
        if "ai.onnx" not in opsets or not self.graph.output:
            raise ValueError("it is damaged, or no ONNX file")
        self.opset = opsets["ai.onnx"]
        graphs = [self.graph, *(x for node in within(self.graph.node) for x in _branches(node))]
        self.initializers = {x.name: x for graph in graphs for x in graph.initializer}
        self.metadata = {x.key: x.value for x in self.model.metadata_props}
        self._allowance = MAX_FOLDED + _COPIES * self.model.ByteSize() // 4
        self._unread: dict[Path, int] = {}

    def nodes(self, outputs: Sequence[str]) -> list[onnx.NodeProto]:
        """Those that the outputs need, in order."""
        if self.opset < OLDEST_OPSET:
            raise ValueError(
                f"its opset {self.opset} is older than {OLDEST_OPSET}: export it again, or "
                "upgrade it with onnx.version_converter"
            )
        if self.opset > onnx.defs.onnx_opset_version():
            raise ValueError(f"its opset {self.opset} needs a newer onnx: pip install -U onnx")
        if sum(1 for _ in within(self.graph.node)) > MAX_NODES:
            raise ValueError(f"it has more than {MAX_NODES:,} nodes")
        needed, found = set(outputs), []
        for node in reversed(self.graph.node):
            if not needed.isdisjoint(node.output):
                found.append(node)
                needed.update(name for one in within([node]) for name in sources(one))
        return found[::-1]

    def array(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != tensor.EXTERNAL:
            return numpy_helper.to_array(tensor)
        entries = {x.key: x.value for x in tensor.external_data}
        path = (self.folder / entries["location"]).resolve()
        if not path.is_relative_to(self.folder):
            raise ValueError(f"its weights lie outside its folder, in {entries['location']!r}")
        if not path.is_file():
            raise ValueError(f"the file of its weights, {path}, is missing")
        dtype, count = helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
        offset, length, size = (
            int(entries.get("offset", 0)),
            count * dtype.itemsize,
            path.stat().st_size,
        )
        self._unread[path] = self._unread.get(path, _COPIES * size) - length
        if min(offset, length, size - offset - length, self._unread[path]) < 0:
            raise ValueError(f"the file of its weights, {path}, is cut off or belongs to another")
        if length > available_memory():
            raise MemoryError(f"the weight {tensor.name!r} needs more memory than is free")
        self._allowance += _COPIES * count
        return np.fromfile(path, dtype, count, offset=offset).reshape(tensor.dims)

    def spend(self, count: int) -> None:
        """Allow for so many values, which are about to be made or copied."""
        self._allowance -= count
        if self._allowance < 0:
            raise ValueError(f"its constants grow past the limit of {MAX_FOLDED:,} values")

    def fold(self, node: onnx.NodeProto, inputs: Sequence[Array | None]) -> list[Array]:
        """The outputs of a node whose inputs are constants. Their size is checked first."""
        for attribute in node.attribute:
            if attribute.HasField("sparse_tensor"):
                raise ValueError("sparse constants are not supported")
            if attribute.HasField("t"):
                if node.op_type == "Constant":
                    return [self.array(attribute.t)]
                attribute.t.CopyFrom(numpy_helper.from_array(self.array(attribute.t)))
        feeds = {name: x for name, x in zip(node.input, inputs, strict=True) if x is not None}
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        }
        small = {n: numpy_helper.from_array(x) for n, x in feeds.items() if x.size <= _MOST_SIZES}
        ends = [[*map(helper.make_empty_tensor_value_info, x)] for x in (feeds, node.output)]
        alone = helper.make_graph([node], "", ends[0], [x for x in ends[1] if x.name])
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        try:
            for result in shape_inference.infer_node_outputs(schema, node, types, small).values():
                dims = result.tensor_type.shape.dim
                if not result.tensor_type.HasField("shape") or not all(
                    x.HasField("dim_value") for x in dims
                ):
                    raise ValueError("the size of its result cannot be told in advance")
                self.spend(abs(math.prod(x.dim_value for x in dims)))
            with np.errstate(all="ignore"):
                results: Any = ReferenceEvaluator(alone, {"": self.opset}).run(None, feeds)
        except Exception as error:  # The onnx package raises errors of many kinds.
            raise ValueError(error) from error
        return [np.asarray(x) for x in results]
