import numpy as np
import pytest
from agreement import assert_close, evaluate, evaluate_strictly

from convolt import graph, nn
from convolt.backends import open_device
from convolt.backends.cpu.rewrite.trim import trim
from convolt.graph.products import MatMul

from reference import ReferenceDevice

BLOCK = nn.Block(
    [
        nn.Residual([nn.LayerNorm(), nn.Attention(2)]),
        nn.Residual([nn.LayerNorm(), nn.Dense(8, flatten=False, activation="gelu")]),
    ]
)


@pytest.mark.parametrize(("reads", "whole_products"), [([(0, 1)], 9), ([(2, 4), (1, 2)], 14)])
def test_only_the_tokens_that_are_read_are_computed(reads, whole_products):
    trace = nn.trace([BLOCK, BLOCK], graph.rows("x", (5, 8)))
    program = graph.Program({str(x): graph.narrow(trace.output, 1, *x) for x in reads})
    products = [x for x in trim(program.simplified()).nodes if isinstance(x.op, MatMul)]
    assert sum(x.shape[-2] == 5 for x in products) == whole_products

    arrays = {name: weight.initial(0) for name, weight in trace.weights.items()}
    arrays["x"] = np.random.default_rng(0).normal(size=(11, 5, 8)).astype(np.float32)
    expected = evaluate(ReferenceDevice(), program, arrays, 8)
    assert_close(evaluate_strictly(open_device("cpu"), program, arrays, 8), expected)
