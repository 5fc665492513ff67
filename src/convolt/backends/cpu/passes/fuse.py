"""Turns the lowered graph into calls, fusing all pointwise arithmetic into few loops.

A pointwise value gets memory only when a kernel needs it there. If it is needed again later, it is
computed again unless keeping it is cheaper: so a batch norm and its activation are never stored,
but made anew from the convolution's result on the way back.
"""

from __future__ import annotations

from collections import defaultdict

from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels.base import KernelOp, SecondResult
from convolt.backends.cpu.kernels.moves import Border
from convolt.backends.cpu.passes.calls import Buffer, Call, Output
from convolt.backends.cpu.passes.layout import Bytes, Pad, Repeat, Tap
from convolt.backends.cpu.passes.loop_builder import LoopBuilder, View, domain_of, expression
from convolt.backends.cpu.passes.stages import FIRST, Sections, byte_size, is_stage
from convolt.graph import Program, Value
from convolt.graph.leaves import Constant, Leaf
from convolt.graph.pointwise import Cast, Pointwise
from convolt.graph.shapes import Broadcast, Concat, Reduce, Reshape, Slice, Transpose

_Place = tuple[int, int]
"""A section, and a position in it."""


def fuse(program: Program, sections: Sections) -> tuple[list[list[Call]], dict[Leaf, Buffer]]:
    """The calls of each section, and the buffer that holds each updated variable's new value."""
    fuser = _Fuser(sections)
    for node, section in sections.of_anchor.items():
        fuser.place_anchor(node, section)
    for name, node in program.outputs.items():
        output = Buffer(node.shape, node.dtype, Output(node.shape, node.dtype, name))
        section = max(sections.ready[node], FIRST) if node.batched else sections.last
        fuser.write(node, View.dense(output, node.shape), section)
    updates: dict[Leaf, Buffer] = {}
    for name, node in program.updated.items():
        updates[program.variables[name]] = buffer = Buffer(node.shape, node.dtype)
        fuser.write(node, View.dense(buffer, node.shape), sections.last)
    calls = [
        [item if isinstance(item, Call) else item.finish() for item in fuser.items[section]]
        for section in range(sections.last + 1)
    ]
    return calls, updates


class _Fuser:
    def __init__(self, sections: Sections) -> None:
        self.sections = sections
        self.items: dict[int, list[Call | LoopBuilder]] = defaultdict(list)
        self.places: dict[Buffer | LoopBuilder, _Place] = {}
        """Where each loop stands, and where each buffer is last written."""
        self.stored: dict[Value, Buffer] = {}
        self.loop_of: dict[Value, LoopBuilder] = {}
        """The latest loop that has each value in a register."""
        self.shared: set[Buffer] = set()
        """Buffers that are read outside the section that writes them."""

    def place_anchor(self, node: Value, section: int) -> None:
        self.stored[node] = result = Buffer(node.shape, node.dtype)
        match node.op:
            case KernelOp() as kernel:
                inputs = [self.buffer(source, section) for source in node.inputs]
                outputs = [result, *(Buffer(*layout) for layout in kernel.results[1:])]
                self._append(Call(kernel, inputs, outputs, node.label), section)
            case Reduce() as op:
                result.reduction = op.function
                view = View.dense(result, op.kept_shape(node.inputs[0].shape))
                self.write(node.inputs[0], view, section, op.function)
            case Bytes():
                self.write(node.inputs[0], View.dense(result, node.shape), section)
            case Concat(axis):
                view = View.dense(result, node.shape)
                for source in node.inputs:
                    self.write(source, view, section)
                    view = view.moved(axis, source.shape[axis])

    def buffer(self, node: Value, section: int) -> Buffer:
        """The value, dense in memory, for use in a section."""
        match node.op:
            case Reshape():
                return self.buffer(node.inputs[0], section)
            case Leaf() as leaf:
                return self.stored.setdefault(node, Buffer(node.shape, node.dtype, leaf))
            case SecondResult():
                written, position = self.places[self.stored[node.inputs[0]]]
                call = self.items[written][position]
                assert isinstance(call, Call)
                return call.outputs[1]
        if not self._is_stored(node, section):
            self._store(node, section)
        buffer = self.stored[node]
        if self.places[buffer][0] != section:
            self.shared.add(buffer)
        return buffer

    def write(self, node: Value, view: View, section: int, reduction: str | None = None) -> None:
        """Store a value through a view: from a loop that has some of its inputs, if one may."""
        domain = domain_of(node.shape)

        def is_loaded(x: Value) -> bool:
            if isinstance(x.op, Constant | Broadcast):
                return isinstance(x.op, Constant) and x.size > 1
            if not isinstance(x.op, Pointwise | Cast) or domain_of(x.shape) != domain:
                return True
            return self._is_stored(x, section) or self._is_worth_keeping(x, section)

        nodes, loaded = expression(node, is_loaded)
        related = [
            self.loop_of[x] for x in nodes if x in self.loop_of and domain_of(x.shape) == domain
        ]
        # A loop's axes follow one window, so any other repeat is written out first.
        repeats = [x for x in loaded if isinstance(x.op, Repeat)]
        window = next((x.op for x in repeats if x.shape == domain), None)
        in_place = {x for x in repeats if x.shape == domain and x.op == window}
        related = [x for x in related if self.places[x][0] == section and x.domain == domain]
        related = [x for x in related if not (window and x.repeats) or Repeat(x.window) == window]

        def read(x: Value) -> View:
            return self._view(x.inputs[0] if x in in_place else x, section)

        loop = max(related, key=self.places.__getitem__, default=None)
        views = {x: read(x) for x in loaded if not (loop and x in loop.values)}
        needs = [self.places[x.buffer] for x in views.values() if x.buffer in self.places]
        if loop is None or any(place >= self.places[loop] for place in needs):
            views = {x: read(x) for x in loaded}
            self._append(loop := LoopBuilder(domain, node.label), section)
        loop.add(nodes, views, in_place)
        self.loop_of.update((x, loop) for x in nodes if domain_of(x.shape) == domain)
        self._store_from(loop, node, view, reduction)

    def _store(self, node: Value, section: int) -> None:
        buffer, home = Buffer(node.shape, node.dtype), self.sections.home(node, section)
        view = View.dense(buffer, node.shape)
        if isinstance(node.op, Pad):
            (top, _), (left, _) = node.op.padding
            self.write(node.inputs[0], view.moved(1, top).moved(2, left), home)
            border = Border(node.shape, node.op.padding, node.op.value)
            self._append(Call(border, [], [buffer], node.label), home)
        elif self._is_worth_keeping(node, section):
            self._store_from(self.loop_of[node], node, view)
        else:
            self.write(node, view, home)
        self.stored[node] = buffer

    def _store_from(
        self, loop: LoopBuilder, node: Value, view: View, reduction: str | None = None
    ) -> None:
        loop.store(node, view, reduction)
        self.places[view.buffer] = max(self.places[loop], self.places.get(view.buffer, (0, 0)))

    def _append(self, item: Call | LoopBuilder, section: int) -> None:
        place = section, len(self.items[section])
        self.items[section].append(item)
        self.places.update(dict.fromkeys(item.outputs if isinstance(item, Call) else [item], place))

    def _view(self, node: Value, section: int) -> View:
        match node.op:
            case Transpose(axes):
                view = self._view(node.inputs[0], section)
                return view._replace(strides=tuple(view.strides[axis] for axis in axes))
            case Slice(axis, start):
                view = self._view(node.inputs[0], section)
                return view.moved(axis, start).within(node.shape)
            case Tap(window, (down, across)):
                view = self._view(node.inputs[0], section).moved(1, down).moved(2, across)
                return view.within(node.shape, (1, *window.stride, 1))
        return View.dense(self.buffer(node, section), node.shape)

    def _is_stored(self, node: Value, section: int) -> bool:
        """Whether the value is in memory, and reading it from there is the best way to get it."""
        buffer = self.stored.get(node)
        if buffer is None or node in self.sections.of_anchor:
            return buffer is not None
        written = self.places[buffer][0]
        if written >= section:
            return written == section
        if buffer in self.shared or not (is_stage(written) and is_stage(section)):
            return True
        return not isinstance(node.op, Pad) and self._is_worth_keeping(node, section)

    def _is_worth_keeping(self, node: Value, section: int) -> bool:
        """Whether an earlier loop should store the value, rather than a later one compute it."""
        loop = self.loop_of.get(node)
        if not isinstance(node.op, Pointwise | Cast) or not loop or self.places[loop][0] > section:
            return False
        if byte_size(node) <= cost.forms.SMALL_BYTES:
            return True

        def is_source(x: Value) -> bool:
            in_memory = x is not node and self.stored.get(x) in self.shared
            return in_memory or x.size < node.size or not isinstance(x.op, Pointwise | Cast)

        nodes, sources = expression(node, is_source)
        if self.places[loop][0] == section and any(
            x.op in cost.forms.SLOW for x in nodes if x not in sources
        ):
            return True
        read = (x for x in sources if x.batched == node.batched and not isinstance(x.op, Broadcast))
        return sum(byte_size(_as_read(x)) for x in read) > 1.5 * byte_size(node)


def _as_read(node: Value) -> Value:
    return node.inputs[0] if isinstance(node.op, Repeat) else node
