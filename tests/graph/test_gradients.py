import cases
import numpy as np
import pytest
from agreement import check_finite_differences, evaluate, slope_of

from convolt import graph, nn
from convolt.graph import BATCH, GraphError, Window
from convolt.graph.value import Op, ancestors

from reference import ReferenceDevice


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", cases.KINDS, ids=lambda kind: kind.__name__)
def test_rules_match_finite_differences(kind, seed):
    case, _, _ = cases.draw(kind, seed)
    check_finite_differences(*case, seed=seed)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", [*cases.KINDS[:2], *cases.KINDS[3:]], ids=lambda x: x.__name__)
def test_second_derivatives_match_finite_differences(kind, seed):
    (function, *shapes), _, _ = cases.draw(kind, seed)
    check_finite_differences(slope_of(function), *shapes, seed=seed)


@pytest.mark.parametrize("shape", [(3,), (4, 5, 3)])
def test_second_derivatives_through_batch_norm(shape):
    def function(x):
        trace = nn.trace([nn.BatchNorm(activation="tanh")], x, training=True)
        return trace.output

    weights = {"batch_norm1.scale": [0.5, 1, 2], "batch_norm1.offset": [0.3, -1, 0]}
    check_finite_differences(slope_of(function), (BATCH, *shape), count=4, variables=weights)


def test_a_missing_rule_is_an_error():
    class Opaque(Op):
        def infer(self, inputs):
            return inputs[0].shape, "float32"

    x, indices = graph.rows("x", [3]), graph.rows("indices", [2], "int32")
    for y in (Opaque()(x), graph.gather(x, indices, 1), graph.cast(indices, "float32")):
        with pytest.raises(GraphError, match="has no gradient"):
            graph.gradients(y, [x, indices])


def slope(function, x):
    leaf = graph.rows("x", x.shape[1:])
    program = graph.Program({"slope": graph.gradients(function(leaf), [leaf])[0]})
    return evaluate(ReferenceDevice(), program, {"x": x.astype(np.float32)}, len(x))["slope"]


def test_only_the_first_maximum_of_a_window_gets_the_gradient():
    found = slope(lambda x: graph.max_pool(x, Window((2, 2))), np.ones((1, 2, 2, 1)))
    assert found.ravel().tolist() == [1, 0, 0, 0]


def test_a_hand_derived_gradient_replaces_the_composed_one():
    def function(x):
        return graph.with_gradient(x * x, [x], lambda g: [g * 7]) + graph.stop_gradient(x * 3)

    assert slope(function, np.ones((1, 2))).tolist() == [[7, 7]]


def test_nothing_is_computed_for_values_that_need_no_gradient():
    x, kernel = graph.rows("x", (4, 4, 1)), graph.variable("kernel", (3, 3, 1, 2))
    found = graph.gradients(graph.conv(x, kernel, Window((3, 3))), [kernel])
    assert "ConvInputGradient" not in {type(node.op).__name__ for node in ancestors(found)}


def test_deep_graphs_need_no_recursion():
    def function(x):
        for _ in range(3000):
            x = x + 1
        return x

    assert slope(function, np.ones((1, 1))) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + graph.rows("y", [1]) + graph.rows("z", []), r"shapes \(N, 6\) and \(N\)"),
        (lambda x: graph.reshape(x, (BATCH, 5)), "cannot reshape"),
        (lambda x: graph.transpose(x, (1, 0)), "only the first axis can be the batch"),
        (lambda x: graph.narrow(x, 1, 4, 7), "cannot take 4:7"),
        (lambda x: graph.concat([x, x], 0), "cannot join"),
        (lambda x: graph.matmul(x, graph.variable("w", (5, 2))), "cannot multiply"),
        (lambda x: x + graph.row_numbers(), "use cast"),
        (lambda x: graph.max_pool(graph.reshape(x, (BATCH, 2, 3, 1)), Window((3, 3))), "not fit"),
        (lambda x: 1 if x > 0 else 0, "where"),
        (lambda x: 1 if x == 0 else 0, "where"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(GraphError, match=message):
        build(graph.rows("x", [6]))


def test_random_numbers_are_uniform_and_unrelated():
    noise = graph.uniform(graph.fold_in(graph.row_numbers(), 1), (50, 40))
    found = evaluate(ReferenceDevice(), graph.Program({"u": noise}), {}, 100)["u"].reshape(100, -1)
    counts, _ = np.histogram(found, 10, (0, 1))
    np.testing.assert_allclose(counts, found.size / 10, rtol=0.03)
    assert np.abs(np.corrcoef(found) - np.eye(100)).max() < 0.12
