"""Each rewrite saves the work that it should, and changes no result and no gradient."""

import numpy as np
import pytest
from agreement import assert_close, check, evaluate, evaluate_strictly, with_gradients

from convolt import graph
from convolt.backends import open_device
from convolt.backends.cpu import compiler
from convolt.backends.cpu.target import default_target
from convolt.graph import BATCH, Window

from reference import ReferenceDevice

POINT = Window((1, 1))


def same(size, stride=1, dilation=1):
    border = (size // 2 * dilation,) * 2
    return Window((size, size), (stride, stride), (dilation, dilation), (border, border))


def kernels(function, *shapes):
    """Those that run in each step of inference, once the result and the gradients are checked."""
    check(open_device("cpu"), function, *shapes, batch=8, count=3)
    both, arrays = with_gradients(function, shapes, seed=1, count=3)
    program = graph.Program({"result": both.outputs["result"]})
    found = evaluate_strictly(open_device("cpu"), program, arrays, 8)
    assert_close(found, evaluate(ReferenceDevice(), program, arrays, 8))
    _, *sections = compiler.schedule(program, 8, default_target()).sections
    return [call.kernel for section in sections for call in section.calls]


def work(found):
    return sum(kernel.flops.per_sample for kernel in found) // 2


def test_an_average_goes_before_a_convolution_of_single_pixels():
    def function(x, kernel):
        y = graph.conv(x, kernel, POINT)
        return graph.average_pool(y, Window((2, 2), (2, 2)), count_padding=True)

    assert work(kernels(function, (BATCH, 6, 6, 5), (1, 1, 5, 16))) == 3 * 3 * 5 * 16


@pytest.mark.parametrize(("stride", "shift", "taps"), [(1, 0, 9), (2, 0, 9), (1, 2, 10)])
def test_branches_that_are_added_become_one_if_their_taps_line_up(stride, shift, taps):
    def function(x, large, small, bias):
        if shift:  # The small kernel then reads pixels beyond the large one's.
            wide = Window((3, 3), padding=((3, 1), (1, 1)))
            narrow = Window((1, 1), padding=((0, 2), (0, 0)))
        else:
            wide, narrow = same(3, stride), same(1, stride)
        return (graph.conv(x, small, narrow) + bias) + (graph.conv(x, large, wide) + bias)

    found = kernels(function, (BATCH, 6, 6, 3), (3, 3, 3, 16), (1, 1, 3, 16), (16,))
    assert work(found) == (6 + shift) * 6 // stride**2 * taps * 3 * 16


@pytest.mark.parametrize(("dilation", "pairs"), [(5, 11 * 14), (9, 7 * 8)])
def test_a_dilated_kernel_multiplies_no_padding(dilation, pairs):
    def function(x, kernel):
        return graph.conv(x, kernel, same(3, dilation=dilation))

    assert work(kernels(function, (BATCH, 7, 8, 4), (3, 3, 4, 5))) == pairs * 4 * 5


def test_an_activation_after_a_concatenation_joins_the_convolutions_before_it():
    def function(x, a, b, scale):
        y = graph.concat([graph.conv(x, a, POINT), graph.conv(x, b, POINT)]) * scale
        return y * graph.exp(-y * y)

    found = kernels(function, (BATCH, 3, 3, 4), (1, 1, 4, 16), (1, 1, 4, 17), (33,))
    assert [bool(x.epilogue) for x in found if x.title == "conv"] == [True, True]
    assert sum(x.title == "pointwise" for x in found) <= 1  # The copy into the output.


def test_a_slice_of_a_concatenation_is_read_from_its_piece():
    def function(a, b):
        return graph.narrow(graph.concat([a, b]), 3, 5, 7) * 2

    found = kernels(function, (BATCH, 2, 2, 4), (BATCH, 2, 2, 6))
    assert [x.title for x in found] == ["take rows", "pointwise"]


@pytest.mark.parametrize("each", [30, 16])
def test_a_channel_shuffle_moves_whole_vectors(each):
    def function(x):
        apart = graph.reshape(x, (BATCH, 6, 2, each))
        return graph.reshape(graph.transpose(apart, (0, 1, 3, 2)), x.shape)

    assert "shuffle" in [x.title for x in kernels(function, (BATCH, 2, 3, 2 * each))]


@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(16, 4, 4), (3, 16, 24)])
def test_groups_use_winograds_algorithm(groups, inputs, outputs):
    def function(x, kernel):
        return graph.conv(x, kernel, same(3), groups)

    found = kernels(function, (BATCH, 16, 16, groups * inputs), (3, 3, inputs, groups * outputs))
    multiplied = sum(x.multiply_adds.per_sample for x in found)
    assert multiplied < 0.5 * np.prod([16, 16, 9, groups, inputs, max(outputs, 16)])
