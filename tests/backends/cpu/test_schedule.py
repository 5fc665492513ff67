"""The passes `fuse`, `stages` and `memory` on a fixed target, and the verifier."""

import pytest
from agreement import check
from verifier import verified, verify_calls, verify_memory

from convolt import graph
from convolt.backends import open_device
from convolt.backends.cpu import compiler
from convolt.backends.cpu.ir.calls import Once, Serial, Stage
from convolt.backends.cpu.target import INSTRUCTION_SETS, Target
from convolt.graph import BATCH, Window

TARGET = Target(**vars(INSTRUCTION_SETS[1]), triple="x86_64-linux-gnu", cache_bytes=2**20, cores=4)
X = graph.rows("x", (16, 16, 16))
KERNEL = graph.variable("kernel", (1, 1, 16, 16))


def scheduled(*outputs, batch=64, updates=None, guard=0):
    program = graph.Program({f"y{n}": x for n, x in enumerate(outputs)}, updates)
    with verified():
        return compiler.schedule(program, batch, TARGET, guard)


def calls(program):
    return [call for section in program.sections for call in section.calls]


def titles(program):
    return [call.kernel.title for call in calls(program)]


def outline(program):
    return [(type(x), [call.kernel.title for call in x.calls]) for x in program.sections if x.calls]


def functions(program):
    loops = (call.kernel for call in calls(program) if hasattr(call.kernel, "instructions"))
    return [x.function for loop in loops for x in loop.instructions if hasattr(x, "function")]


def conv(x):
    return graph.conv(x, KERNEL, Window((1, 1)))


def centred(x):
    return x - graph.reduce_sum(x, (0, 1, 2))


# fuse


def test_arithmetic_and_reductions_of_one_value_are_one_loop():
    y = graph.exp(X * 2) + 1
    program = scheduled(graph.reduce_sum(y, (1, 2)), graph.reduce_max(y * y, (1, 2)))
    assert titles(program) == ["take rows", "reduce", "pointwise", "pointwise"]
    assert functions(program).count("exp") == 1


@pytest.mark.parametrize(
    ("first", "second", "loops"),
    [((6, 32), (192,), 1), ((192,), (2, 3, 32), 1), ((6, 32), (4, 48), 2), ((96, 2), (192,), 2)],
    ids=["joined axes", "split axes", "no common axes", "short vectors"],
)
def test_a_loop_sees_through_a_reshape_where_it_can_and_that_pays(first, second, loops):
    def function(x, scale, shift):
        return graph.reshape(x * scale, (BATCH, *second)) + shift

    shapes = (BATCH, *first), first[-1:], second[-1:]
    leaves = graph.rows("x", first), *map(graph.variable, "ab", shapes[1:])
    assert titles(scheduled(function(*leaves))).count("pointwise") == loops
    check(open_device("cpu"), function, *shapes, batch=8, count=11)


def test_pooling_and_its_gradient_need_no_kernel_and_no_full_sized_buffer():
    pooled = graph.max_pool(graph.maximum(X * 2, 0), Window((2, 2), (2, 2)))
    program = scheduled(graph.gradients(pooled * pooled, [X])[0])
    assert set(titles(program)) == {"take rows", "pointwise"}
    large = [x for call in calls(program) for x in call.outputs if x.shape == X.shape]
    assert len(large) == 2  # The rows, and the output.


def test_cheap_values_are_computed_again_in_a_later_stage():
    assert functions(scheduled(centred(graph.maximum(X, 0)))).count("maximum") == 2


def test_a_value_is_kept_if_computing_it_again_would_read_more():
    y = graph.maximum(X, graph.rows("other", X.shape[1:]))
    assert functions(scheduled(centred(y))).count("maximum") == 1


def test_the_loop_before_a_convolution_writes_inside_the_padding():
    window = Window((3, 3), padding=((1, 1), (1, 1)))
    y = graph.conv(abs(X), graph.variable("kernel", (3, 3, 1, 16)), window, groups=16)
    _, loop, border, product = calls(scheduled(y))
    assert loop.outputs == border.outputs == product.inputs[:1]


# stages


def test_forward_and_back_are_one_stage_if_nothing_needs_the_whole_batch():
    (slope,) = graph.gradients(conv(abs(conv(X))) ** 2, [KERNEL])
    kinds = [kind for kind, _ in outline(scheduled(updates={KERNEL: KERNEL - slope}))]
    assert kinds.count(Stage) == 1
    assert kinds[-1] is Serial


def test_a_sum_over_the_batch_ends_a_stage():
    assert outline(scheduled(conv(centred(X)))) == [
        (Stage, ["take rows", "reduce"]),
        (Stage, ["pointwise", "conv"]),
    ]


def test_a_small_batch_has_no_stages():
    assert [kind for kind, _ in outline(scheduled(conv(centred(X)), batch=4))] == [Serial]


def test_large_weights_leave_the_stage_and_fixed_ones_are_packed_once():
    y = graph.matmul(graph.reshape(X, (BATCH, X.size)), graph.variable("w", (X.size, 512)))
    once, stage, (kind, [first, *_]) = outline(scheduled(y))
    assert (once, stage) == ((Once, ["pack"]), (Stage, ["take rows"]))
    assert (kind, first) == (Serial, "matmul")


# memory


def test_what_passes_within_a_stage_is_private_and_holds_one_chunk():
    program = scheduled(graph.reduce_sum(conv(X), (1, 2)), batch=1024)
    (stage,) = program.launches
    assert program.shared.size == 0
    assert program.private.size < 2.1 * stage.chunk * X.size * 4 < 0.05 * 1024 * X.size * 4


def test_what_crosses_stages_is_shared_and_holds_the_batch():
    assert 1 < scheduled(centred(X)).shared.size / (64 * X.size * 4) < 1.01


def test_a_long_chain_reuses_two_buffers_unless_it_is_guarded():
    y = X
    for _ in range(10):
        y = conv(y)
    plain, guarded = (scheduled(y, guard=guard) for guard in (0, 512))
    chunk_bytes = plain.launches[-1].chunk * X.size * 4
    assert [x.private.size // chunk_bytes for x in (plain, guarded)] == [2, 10]


# the verifier


def test_the_verifier_finds_overlapping_buffers():
    program = scheduled(conv(conv(X)))
    program.private.offsets.update(dict.fromkeys(program.private.offsets, 0))
    with pytest.raises(AssertionError, match="overlap"):
        verify_memory(program)


def test_the_verifier_finds_calls_out_of_order():
    program = scheduled(conv(X))
    program.launches[-1].calls.reverse()
    with pytest.raises(AssertionError, match="nothing has written"):
        verify_calls(program)
