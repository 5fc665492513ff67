"""Turns the lowered graph into calls, fusing all pointwise arithmetic into few loops.

A pointwise value gets memory only when a kernel needs it there. If it is needed again later, it is
computed again unless keeping it is cheaper: so a batch norm and its activation are never stored,
but made anew from the convolution's result on the way back.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.calls import Buffer, Call, Output, Section, Stage
from convolt.backends.cpu.ir.elements import bytes_of
from convolt.backends.cpu.kernels.base import KernelOp, SecondResult
from convolt.backends.cpu.kernels.moves import Border
from convolt.backends.cpu.lowering.layout import AsBytes, Pad, Tap
from convolt.backends.cpu.schedule.loop_builder import LoopBuilder, View, share_axes
from convolt.backends.cpu.schedule.stages import Placement
from convolt.graph import Program, Value
from convolt.graph.leaves import Constant, Leaf
from convolt.graph.pointwise import Cast, Pointwise
from convolt.graph.shapes import Broadcast, Concat, Reduce, Reshape, Slice, Transpose
from convolt.graph.value import ancestors


def fuse(program: Program, placement: Placement) -> tuple[list[Section], dict[Leaf, Buffer]]:
    """The sections with their calls, and the buffer for each updated variable's new value."""
    fuser, last = _Fuser(placement), placement.sections[-1]
    for node, section in placement.anchors.items():
        fuser.place_anchor(node, section)
    for name, node in program.outputs.items():
        output = Buffer(node.shape, node.dtype, Output(node.shape, node.dtype, name))
        section = placement.ready[node] if node.batched else last
        fuser.write(node, View.dense(output, node.shape), section)
    updates: dict[Leaf, Buffer] = {}
    for name, node in program.updated.items():
        updates[program.variables[name]] = buffer = Buffer(node.shape, node.dtype)
        fuser.write(node, View.dense(buffer, node.shape), last)
    for section, items in fuser.items.items():
        section.calls = [item if isinstance(item, Call) else item.finish() for item in items]
    return placement.sections, updates


class _Fuser:
    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.items: dict[Section, list[Call | LoopBuilder]] = defaultdict(list)
        self.places: dict[Buffer | LoopBuilder, tuple[Section, int]] = {}
        """Where each loop stands among the items, and where each buffer is last written."""
        self.stored: dict[Value, Buffer] = {}
        self.loop_of: dict[Value, LoopBuilder] = {}
        """The latest loop that has each value in a register."""
        self.shared: set[Buffer] = set()
        """Buffers that are read outside the section that writes them."""

    def place_anchor(self, node: Value, section: Section) -> None:
        self.stored[node] = result = Buffer(node.shape, node.dtype)
        match node.op:
            case KernelOp() as kernel:
                inputs = [self.buffer(source, section) for source in node.inputs]
                outputs = [result, *(Buffer(*other) for other in kernel.results[1:])]
                self._append(Call(kernel, inputs, outputs, node.label), section)
            case Reduce() as op:
                result.reduction = op.function
                view = View.dense(result, op.kept_shape(node.inputs[0].shape))
                self.write(node.inputs[0], view, section, op.function)
            case AsBytes():
                self.write(node.inputs[0], View.dense(result, node.shape), section)
            case Concat(axis):
                view = View.dense(result, node.shape)
                for source in node.inputs:
                    self.write(source, view, section)
                    view = view.moved(axis, source.shape[axis])

    def buffer(self, node: Value, section: Section) -> Buffer:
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
        if self.places[buffer][0] is not section:
            self.shared.add(buffer)
        return buffer

    def write(
        self, root: Value, view: View, section: Section, reduction: str | None = None
    ) -> None:
        """Store a value through a view: from a loop that has some of its inputs, if one may."""
        nodes, loaded = self._expression(root, section)
        shapes = {x.shape for x in nodes}
        related = dict.fromkeys(self.loop_of[x] for x in nodes if x in self.loop_of)
        near = (x for x in related if self.places[x][0] is section)
        fitting = (x for x in near if share_axes(x.shapes | shapes))
        loop = max(fitting, key=self.places.__getitem__, default=None)
        views = {x: self._view(x, section) for x in loaded if not (loop and x in loop.values)}
        needs = [self.places[x.buffer] for x in views.values() if x.buffer in self.places]
        if loop is None or not all(place < self.places[loop] for place in needs):
            views = {x: self._view(x, section) for x in loaded}
            self._append(loop := LoopBuilder(root.shape, root.label), section)
        loop.add(nodes, views)
        self.loop_of.update(dict.fromkeys(nodes, loop))
        self._store_from(loop, root, view, reduction)

    def _expression(self, root: Value, section: Section) -> tuple[list[Value], list[Value]]:
        """The values of the root's size that its loop goes through, and all that it loads."""
        shapes = {root.shape}

        @cache
        def is_loaded(x: Value) -> bool:
            match x.op:
                case Constant() | Broadcast():
                    return isinstance(x.op, Constant) and x.size > 1
                case Pointwise() | Cast() if _same_size(x, root):
                    return self._is_stored(x, section) or self._is_worth_keeping(x, section)
                case Reshape() if _same_size(x, root) and not is_loaded(source := x.inputs[0]):
                    fits = share_axes({*shapes, source.shape})
                    if fits and cost.forms.sees_through(
                        x.shape, source.shape, self.placement.target
                    ):
                        shapes.add(source.shape)
                        return False
            return True

        nodes = ancestors([root], is_loaded)
        return [x for x in nodes if _same_size(x, root)], [*filter(is_loaded, nodes)]

    def _store(self, node: Value, section: Section) -> None:
        buffer, home = Buffer(node.shape, node.dtype), self.placement.home(node, section)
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
        place = self.places[loop]
        self.places[view.buffer] = max(place, self.places.get(view.buffer, place))

    def _append(self, item: Call | LoopBuilder, section: Section) -> None:
        place = section, len(self.items[section])
        self.items[section].append(item)
        self.places.update(dict.fromkeys(item.outputs if isinstance(item, Call) else [item], place))

    def _view(self, node: Value, section: Section) -> View:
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

    def _is_stored(self, node: Value, section: Section) -> bool:
        """Whether the value is in memory, and reading it from there is the best way to get it."""
        buffer = self.stored.get(node)
        if buffer is None or node in self.placement.anchors:
            return buffer is not None
        written = self.places[buffer][0]
        if not written < section:
            return written is section
        if buffer in self.shared or not (isinstance(written, Stage) and isinstance(section, Stage)):
            return True
        # Reading it in another stage would move it from the first one's cache to main memory.
        return self._is_worth_keeping(node, section)

    def _is_worth_keeping(self, node: Value, section: Section) -> bool:
        """Whether an earlier loop should store the value, rather than a later one compute it."""
        loop = self.loop_of.get(node)
        if not isinstance(node.op, Pointwise | Cast) or not loop or section < self.places[loop][0]:
            return False
        if _bytes(node) <= cost.forms.SMALL_BYTES:
            return True

        def is_source(x: Value) -> bool:
            in_memory = x is not node and self.stored.get(x) in self.shared
            in_loops = isinstance(x.op, Pointwise | Cast | Reshape | Broadcast)
            return in_memory or x.size < node.size or not in_loops

        nodes = ancestors([node], is_source)
        slow = any(x.op in cost.forms.SLOW for x in nodes if not is_source(x))
        read = sum(_bytes(x) for x in nodes if is_source(x) and x.batched == node.batched)
        return (slow and self.places[loop][0] is section) or read > 1.5 * _bytes(node)


def _same_size(a: Value, b: Value) -> bool:
    return a.size == b.size and a.batched == b.batched


def _bytes(node: Value) -> int:
    return bytes_of(node.shape, node.dtype).at(1)
