"""Checks any function of graph values, and its gradients, against the float64 reference."""

from functools import cache
from unittest import mock

import numpy as np
from verifier import verified

from convolt import graph
from convolt.backends import cpu
from convolt.backends.cpu.codegen import native

from reference import ReferenceDevice


def evaluate(device, program, arrays, batch):
    """Run on arrays named as the program's tables and variables, and give the outputs."""
    for name in program.variables:
        device.write(name, arrays[name])
    count = min((len(arrays[name]) for name in program.tables), default=batch)
    return device.compile(program, batch).run(arrays, np.arange(count))


def with_and_without_guards(run):
    """`run(guard)` gives arrays. Guards show stray accesses, but users' plans reuse memory."""
    assemble = cache(native.assemble)  # The code is the same both ways.
    with mock.patch.object(native, "assemble", assemble), verified():
        guarded, plain = run(True), run(False)
    for name, array in guarded.items():
        np.testing.assert_array_equal(plain[name], array, f"{name}, with memory reused")
    return plain


def evaluate_strictly(device, program, arrays, batch):
    def run(guard):
        device.guard = cpu.GUARD_BYTES * guard
        return evaluate(device, program, arrays, batch)

    if isinstance(device, cpu.CpuDevice):
        return with_and_without_guards(run)
    return evaluate(device, program, arrays, batch)


def assert_close(actual, expected, tolerance=1e-4, *, tipped=None, least_scale=1e-6):
    """Each array's errors are measured against its largest expected value.

    `tipped` has the reference's results with near-ties reversed. What that changes is allowed for.
    """
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        allowed = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=least_scale)
        if tipped:
            allowed += 2 * np.abs(tipped[name] - wanted).max()
        np.testing.assert_allclose(actual[name], wanted, 0, allowed, err_msg=name)


def with_gradients(function, shapes, seed, count):
    """A program for the function and its gradients, and random arrays to run it on.

    A shape that starts with BATCH makes a table of `count` rows; any other makes a variable.
    """
    random = np.random.default_rng(seed)
    arrays = {}

    def leaf(name, shape):
        batched = shape[:1] == (graph.BATCH,)
        sizes = (count, *shape[1:]) if batched else shape
        arrays[name] = np.asarray(random.standard_normal(sizes), np.float32)
        return graph.rows(name, shape[1:]) if batched else graph.variable(name, shape)

    inputs = {f"x{i}": leaf(f"x{i}", tuple(shape)) for i, shape in enumerate(shapes)}
    result = function(*inputs.values())
    loss = result * leaf("upstream", result.shape)
    gradients = dict(zip(inputs, graph.gradients(loss, list(inputs.values())), strict=True))
    return graph.Program({"result": result, **gradients}), arrays


def check(device, function, *shapes, batch=3, count=None, seed=0, tolerance=1e-4):
    program, arrays = with_gradients(function, shapes, seed, count or batch)
    expected = evaluate(ReferenceDevice(), program, arrays, batch)
    assert_close(evaluate_strictly(device, program, arrays, batch), expected, tolerance)


def slope_of(function):
    """A function made of another's gradients, so that its own are second derivatives."""

    def slope(*inputs):
        found = graph.gradients(function(*inputs) ** 2, inputs)
        return sum(graph.reduce_sum(x * graph.constant(waves(x))) for x in found)

    def waves(x):
        return np.cos(np.arange(x.size)).reshape(x.shape[x.batched :])

    return slope


def check_finite_differences(function, *shapes, count=2, seed=0, variables=()):
    """The gradient rules, on the reference, against the slope along a random direction."""
    program, arrays = with_gradients(function, shapes, seed, count)
    arrays.update(variables)
    gradients = evaluate(ReferenceDevice(), program, arrays, count)
    executable = ReferenceDevice().compile(program, count)

    def loss(changed):
        values = {**arrays, **changed}
        executable.variables.update(values)
        result = executable._run(values, np.arange(count), {})["result"]  # Unchecked: float64.
        return (result * arrays["upstream"]).sum()

    random = np.random.default_rng(seed + 1)
    for name in (f"x{i}" for i in range(len(shapes))):
        step = 1e-7 * random.standard_normal(arrays[name].shape)
        slope = (loss({name: arrays[name] + step}) - loss({name: arrays[name] - step})) / 2
        np.testing.assert_allclose((gradients[name] * step).sum(), slope, 1e-4, 1e-12)
