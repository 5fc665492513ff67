import pytest
from agreement import assert_close, evaluate, evaluate_strictly, with_gradients

from convolt import graph
from convolt.backends import open_device
from convolt.backends.cpu.rewrite.upsampling import absorb_upsampling
from convolt.graph import BATCH, Window
from convolt.graph.shapes import Broadcast

from reference import ReferenceDevice


@pytest.mark.parametrize("order", ["u", "us", "sus"])
def test_upsampled_pictures_are_never_made(order):
    def function(small, skip, kernel):
        pieces = {"u": graph.resize(small, (32, 34)), "s": skip}
        window = Window.over((32, 34), (3, 3), (1, 1), (1, 1), "same")
        return graph.conv(graph.concat([pieces[x] for x in order]), kernel, window)

    shapes = (BATCH, 16, 17, 20), (BATCH, 32, 34, 3), (3, 3, 20 + 3 * order.count("s"), 18)
    program, arrays = with_gradients(function, shapes, seed=0, count=3)
    rewritten = absorb_upsampling(program.simplified())
    assert not any(isinstance(x.op, Broadcast) and x.ndim == 6 for x in rewritten.nodes)
    assert not any(x.shape[1:3] == (32, 34) and x.shape[3] >= 20 for x in rewritten.nodes)
    expected = evaluate(ReferenceDevice(), program, arrays, 2)
    assert_close(evaluate_strictly(open_device("cpu"), rewritten, arrays, 2), expected)
