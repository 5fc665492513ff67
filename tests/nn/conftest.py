"""Graphs are checked here in float64, on the reference. Other tests hold the backends to that."""

import numpy as np
import pytest

from convolt import graph, nn

import reference


def run(outputs, variables=None, **tables):
    """The arrays of some graph values, with all the tables' rows as one batch."""
    program = graph.Program(dict(enumerate(outputs))).simplified()
    rows = np.arange(len(next(iter(tables.values()))))
    values = reference.step(program, variables or {}, tables, rows, {})
    return [values[output] for output in program.outputs.values()]


class Network:
    """Layers with their variables, as a model keeps them."""

    def __init__(self, layers, shape, **options):
        self.trace = nn.trace(layers, graph.rows("x", shape), key=graph.row_numbers(), **options)
        self.variables = {
            name: w.initial(0).astype(float) for name, w in self.trace.weights.items()
        }
        self.variables |= dict.fromkeys(self.trace.counters, 0.0)

    def __call__(self, x):
        """The output of one step, which also updates any running statistics."""
        updates = self.trace.updates
        output, *new = run([self.trace.output, *updates.values()], self.variables, x=np.asarray(x))
        self.variables |= {old.op.name: array for old, array in zip(updates, new, strict=True)}
        return output


def check_gradients(result, sources, variables, **tables):
    """Compare each source's gradient with finite differences along random directions."""
    rng = np.random.default_rng(0)
    (array,) = run([result], variables, **tables)
    tables["mix"] = rng.normal(size=array.shape)
    loss = result * graph.rows("mix", result.shape[1:])
    found = run(graph.gradients(loss, sources), variables, **tables)
    for source, gradient in zip(sources, found, strict=True):
        store = tables if source.batched else variables
        name, start = source.op.name, store[source.op.name]
        for direction in rng.normal(size=(2, *start.shape)):
            sums = []
            for distance in (1e-6, -1e-6):
                store[name] = start + distance * direction
                sums.append(run([loss], variables, **tables)[0].sum())
            expected = (sums[0] - sums[1]) / 2e-6
            assert (gradient * direction).sum() == pytest.approx(expected, 1e-4, 1e-5), name
        store[name] = start


@pytest.fixture(name="run")
def run_fixture():
    return run


@pytest.fixture(name="check_gradients")
def check_gradients_fixture():
    return check_gradients


@pytest.fixture
def network():
    return Network


@pytest.fixture
def rng():
    return np.random.default_rng(1)
