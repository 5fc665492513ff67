"""The onnx package's own tests of single nodes. Each must pass or be refused: none may be wrong.

They run on the reference. CONVOLT_NODES=compiled compiles each, and `pytest -s` prints the counts.
"""

import importlib
import os
import pkgutil
import re
import warnings
from collections import Counter, defaultdict

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases

import convolt
from convolt import graph
from convolt.interchange.onnx.operators import OPERATORS

from reference import ReferenceDevice

FLOAT = onnx.TensorProto.FLOAT
# The modules that make cases are named after their operators, more or less.
PREFIXES = tuple(name.lower()[:7] for name in OPERATORS)
LIMITS = {
    "not float32": "is of the type|casts to",
    "empty": r"its input is \?|cannot take (\d+):\1 ",
    "rank": "3 dimensions|multiplies vectors|several pictures|no order of the axes",
    "training": "training mode",
    "attribute": "no dilation|antialias|tf_crop_and_resize|a single, constant number",
}
"""The reasons for a refusal that docs/onnx.md gives."""
WITHOUT_FLOAT_CASES = "Cast", "Equal"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "").startswith(PREFIXES):
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    found = defaultdict(list)
    for case in node_cases._NodeTestCases:
        if "_expanded" not in case.name:
            found[case.model.graph.node[0].op_type].append(case)
    return found


def arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def claimed(case, outputs):
    """Further outputs, such as a pool's indices, are claimed of no operator but Split."""
    return outputs if case.model.graph.node[0].op_type == "Split" else outputs[:1]


def wrapped(case, variable):
    """The node between rows: it takes the `variable` inputs, and gives all values and shapes."""
    names = [x.name for x in case.model.graph.input]
    given = dict(zip(names, arrays(case.data_sets[0][0]), strict=True))
    constants = {name: x for name, x in given.items() if name not in variable}
    constants["row"] = np.array([1, -1])
    nodes, inputs, parts = [], [], ["flat0"]
    for number, name in enumerate(variable):
        kind = helper.np_dtype_to_tensor_dtype(given[name].dtype)
        inputs.append(helper.make_tensor_value_info(f"flat{number}", kind, [1, given[name].size]))
        constants[f"shape{number}"] = np.array(given[name].shape, np.int64)
        nodes.append(helper.make_node("Reshape", [f"flat{number}", f"shape{number}"], [name]))
    nodes += case.model.graph.node
    for output in claimed(case, case.model.graph.output):
        nodes.append(helper.make_node("Shape", [output.name], [f"{output.name}/shape"]))
        for name in (output.name, f"{output.name}/shape"):
            nodes.append(helper.make_node("Cast", [name], [f"{name}/float"], to=FLOAT))
            nodes.append(helper.make_node("Reshape", [f"{name}/float", "row"], [f"{name}/row"]))
            parts.append(f"{name}/row")
    nodes.append(helper.make_node("Concat", parts, ["all"], axis=1))
    initializers = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    whole = helper.make_graph(nodes, "", inputs, [onnx.ValueInfoProto(name="all")], initializers)
    # An operator that has not changed since an older opset means the same in opset 11.
    opset = max(case.model.opset_import[0].version, 11)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", opset)])
    return model, [given[name].reshape(1, -1) for name in variable]


def refusal(case, variable, path):
    """Why the case is refused, or None once it has passed."""
    proto, x = wrapped(case, variable)
    onnx.save(proto, path)
    try:
        model = convolt.load(path, task="regression", threads=1)
    except ValueError as error:
        return str(error).removeprefix(f"cannot import {path}: ")
    tables = dict(zip(model.description.inputs, x, strict=False))
    program = graph.Program(model.trace().outputs)
    if os.environ.get("CONVOLT_NODES") == "compiled":
        actual = model.run(program, tables)
    else:
        device = ReferenceDevice()
        device.variables = model.weights
        actual = device.compile(program, 1).run(tables, np.arange(1))
    wanted = [
        part
        for y in claimed(case, arrays(case.data_sets[0][1]))
        for part in (np.ravel(y), np.shape(y))
    ]
    found = actual["output"][0, x[0].size :]
    np.testing.assert_allclose(found, np.concatenate(wanted), case.rtol, 1e-6, err_msg=case.name)
    return None


@pytest.fixture(scope="module")
def counts():
    yield (counts := Counter())
    print(*(f"\n{count} {outcome}" for outcome, count in counts.most_common()))


@pytest.mark.parametrize("operator", OPERATORS)
def test_node_cases(operator, cases, counts, tmp_path):
    passed = 0
    for case in cases[operator]:
        values = arrays(case.data_sets[0][0])
        if not all(isinstance(x, np.ndarray | np.generic) for x in values):
            continue  # Sequences and optionals.
        names = [x.name for x in case.model.graph.input]
        floats = [name for name, x in zip(names, values, strict=True) if x.dtype == np.float32]
        first = floats[:1] if operator == "Where" and floats else names[:1]
        reason = refusal(case, first, tmp_path / "node.onnx")
        kinds = [kind for kind, pattern in LIMITS.items() if reason and re.search(pattern, reason)]
        assert kinds or not reason, case.name
        counts[f"refused: {kinds[0]}" if reason else "passed"] += 1
        passed += not reason
        if not reason and len(floats) > 1:  # Weights may be refused as inputs, but not misread.
            refusal(case, floats, tmp_path / "node.onnx")
    assert passed or operator in WITHOUT_FLOAT_CASES
