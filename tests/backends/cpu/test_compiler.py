"""What the passes decide, and code for processors that this one may not be."""

import cases
import numpy as np
import pytest
from agreement import check, with_gradients

from convolt import graph
from convolt.backends import open_device
from convolt.backends.cpu import compiler, linker
from convolt.backends.cpu.codegen import native
from convolt.backends.cpu.runtime.driver import driver_text
from convolt.backends.cpu.target import INSTRUCTION_SETS, Target, default_target
from convolt.backends.order import ordered
from convolt.graph import Window
from convolt.graph.products import MatMul

_NEON = next(x for x in INSTRUCTION_SETS if x.name == "neon")
NEON = Target(**vars(_NEON), triple="aarch64-linux-gnu", cache_bytes=2**20, cores=4)
AARCH64_MACHINE = 183


def titles(launches):
    return [call.kernel.title for launch in launches for call in launch.calls]


@pytest.mark.parametrize("kind", cases.KINDS, ids=lambda kind: kind.__name__)
def test_kernels_compile_for_neon(kind):
    (function, *shapes), batch, count = cases.draw(kind, 0)
    program, _ = with_gradients(function, shapes, 0, count)
    code = linker.link(compiler.schedule(program, batch, NEON)).code
    assert {int.from_bytes(module[18:20], "little") for module in code} == {AARCH64_MACHINE}


def test_the_driver_compiles_for_neon():
    assert native.assemble(driver_text(NEON), NEON)[18] == AARCH64_MACHINE


@pytest.mark.parametrize(
    ("side", "batch", "expected"),
    [
        (14, 8, "winograd input transform"),
        (45, 9, "winograd both gradients"),
        (130, 1, "winograd both gradients"),
    ],
)
def test_each_form_of_winograd_is_taken_and_right(side, batch, expected):
    window = Window.over((side, side), (3, 3), (1, 1), (1, 1), "same")
    function, *shapes = cases.convolution(window, (side, side), 33, 48)
    program, _ = with_gradients(function, shapes, 0, batch)
    assert expected in titles(compiler.schedule(program, batch, default_target()).launches)
    check(open_device("cpu"), function, *shapes, batch=batch, count=batch + 1)


def test_fixed_weights_are_folded_and_packed_once_and_the_rest_is_an_epilogue():
    x, kernel = graph.rows("x", (9, 9, 32)), graph.variable("kernel", (1, 1, 32, 200))
    scale, shift = graph.variable("scale", [200]), graph.variable("shift", [200])
    y = graph.maximum(graph.conv(x, kernel, Window((1, 1))) * scale + shift, 0)
    schedule = compiler.schedule(graph.Program({"y": y}), 1, default_target())
    once, step = (titles(section.launches) for section in schedule.sections)
    assert (once, step) == (["pointwise", "pack"], ["take rows", "conv"])


def test_the_code_does_not_depend_on_the_order_in_which_python_made_the_graph():
    x, first, second = graph.rows("x", [8]), *(graph.variable(name, (8, 8)) for name in "ab")

    def plan(weights):
        made = {w: graph.matmul(x, w) for w in weights}
        slopes = graph.gradients(made[first] * made[second], [first, second])
        return linker.link(
            compiler.schedule(graph.Program(dict(zip("ab", slopes, strict=True))), 8, NEON)
        )

    assert plan([first, second]) == plan([second, first])


def test_each_layers_weights_get_their_gradient_before_the_way_back_goes_on():
    y, weights = graph.rows("x", [8]), [graph.variable(name, (8, 8)) for name in "abc"]
    for name, matrix in zip("abc", weights, strict=True):
        with graph.labelled(name):
            y = graph.matmul(y, matrix)
    program = ordered(graph.Program(dict(zip("abc", graph.gradients(y * y, weights), strict=True))))
    found = [x.label + "*" * (not x.batched) for x in program.nodes if isinstance(x.op, MatMul)]
    assert found == ["a", "b", "c", "c*", "c", "b*", "b", "a*"]


def test_the_dump_shows_each_pass_even_if_the_code_is_cached(monkeypatch, capsys):
    program = graph.Program({"y": graph.matmul(graph.rows("x", [3]), graph.variable("w", (3, 4)))})
    open_device("cpu").compile(program, 8)
    assert not capsys.readouterr().err
    monkeypatch.setenv("CONVOLT_DUMP", "1")
    open_device("cpu").compile(program, 8)
    dumps = dict(text.split("\n", 1) for text in capsys.readouterr().err.split("== after ")[1:])
    assert len(dumps) == 17
    assert "%2 = MatMul %0 %1: float32 (N, 4)" in dumps["simplify"]
    assert "Stage" in dumps["fuse"]
    assert "rows by 4 columns" in dumps["blocking"]
    assert "@private+" in dumps["memory"]


def test_guard_zones_catch_a_stray_write(monkeypatch):
    monkeypatch.setenv("CONVOLT_GUARD", "1")
    executable = open_device("cpu").compile(graph.Program({"y": graph.rows("x", [3]) + 1}), 1)
    executable._arena.private[0] = 0
    with pytest.raises(RuntimeError, match="outside its buffer"):
        executable.run({"x": np.zeros((1, 3), np.float32)}, np.arange(1))


def test_an_unknown_target_is_refused(monkeypatch):
    monkeypatch.setenv("CONVOLT_TARGET", "mmx")
    with pytest.raises(ValueError, match=r"'mmx'.*generic"):
        open_device("cpu")


@pytest.mark.parametrize("batch", [1, 9, 20])
def test_large_dense_weights_are_not_transposed_on_the_way_back(batch):
    shapes = (graph.BATCH, 1100), (1100, 700)

    def dense(x, weights):
        return graph.matmul(x, weights + graph.batch_size())  # Weights that change in each step.

    program, _ = with_gradients(dense, shapes, 0, batch)
    step = compiler.schedule(program, batch, default_target()).launches
    packs = [call for launch in step for call in launch.calls if call.kernel.title == "pack"]
    assert [call.outputs[0].shape for call in packs] == [(700, batch), (graph.BATCH, 1100)]
    check(open_device("cpu"), dense, *shapes, batch=batch, count=batch + 3)
