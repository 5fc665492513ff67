"""Values in generated code. Python's operators on them emit instructions."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from convolt.backends.cpu.ir.elements import BFLOAT16, FLOAT32, Dot, Element

if TYPE_CHECKING:
    from convolt.backends.cpu.codegen.emitter import Emitter

Index: TypeAlias = "int | Register"
"""An integer known while generating, or one known at run time."""


def _operator(integer: str, real: str = "") -> Callable[[Register, Register | float], Register]:
    """An instruction with two operands, by its opcodes for integers and for floats."""

    def emit(a: Register, b: Register | float) -> Register:
        opcode = real if a.element == "float" else integer
        element = "i1" if "cmp" in opcode else a.element
        return a.emitter.define(f"{opcode} {a}, {a.like(b).name}", element, a.lanes)

    return emit


@dataclass(frozen=True, eq=False, slots=True)
class Register:
    """A vector of `lanes` elements, or a scalar when `lanes` is 0."""

    emitter: Emitter
    name: str
    element: str
    lanes: int = 0

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{type_name(self.element, self.lanes)} {self.name}"

    def like(self, value: Register | float) -> Register:
        if isinstance(value, Register):
            return value
        return self.emitter.constant(value, self.element, self.lanes)

    __sub__, __truediv__ = _operator("sub", "fsub"), _operator("", "fdiv")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__, __le__ = _operator("icmp slt", "fcmp olt"), _operator("icmp sle", "fcmp ole")
    __gt__, __ge__ = _operator("icmp sgt", "fcmp ogt"), _operator("icmp sge", "fcmp oge")
    equals = _operator("icmp eq", "fcmp oeq")

    def __add__(self, other: Register | float) -> Register:
        return self if other == 0 else _operator("add", "fadd")(self, other)

    def __mul__(self, other: Register | float) -> Register:
        return self if other == 1 else _operator("mul", "fmul")(self, other)

    def __floordiv__(self, other: Index) -> Register:
        return self if other == 1 else _operator("udiv")(self, other)

    __radd__, __rmul__, __rand__ = __add__, __mul__, __and__

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __rfloordiv__(self, other: int) -> Register:
        return self.like(other) // self

    def __neg__(self) -> Register:
        return -0.0 - self

    def __invert__(self) -> Register:
        return self ^ -1

    def choose(self, if_true: Register | float, if_false: Register | float) -> Register:
        """Select by this condition. Two plain numbers are taken as indices."""
        typed = next((x for x in (if_true, if_false) if isinstance(x, Register)), None)
        typed = typed or self.emitter.constant(0, "i64")
        text = f"select {self}, {typed.like(if_true)}, {typed.like(if_false)}"
        return self.emitter.define(text, typed.element, typed.lanes)

    def at_least(self, bound: Register | float) -> Register:
        return (self < bound).choose(self.like(bound), self)

    def at_most(self, bound: Register | float) -> Register:
        return (self > bound).choose(self.like(bound), self)

    def convert(self, opcode: str, element: str) -> Register:
        """As another type, unless it has that type already."""
        if element == self.element:
            return self
        text = f"{opcode} {self} to {type_name(element, self.lanes)}"
        return self.emitter.define(text, element, self.lanes)

    def intrinsic(self, name: str, *others: Register | float) -> Register:
        """Call an LLVM intrinsic whose operands and result all have this type."""
        operands = [self, *map(self.like, others)]
        suffix = (f"v{self.lanes}" if self.lanes else "") + self.element.replace("float", "f32")
        return self.emitter.call(f"llvm.{name}.{suffix}", operands, self.element, self.lanes)

    def multiply_add(self, factor: Register | float, addend: Register | float) -> Register:
        return self.intrinsic("fmuladd", factor, addend)

    def dot(self, dot: Dot, factor: Register, addend: Register) -> Register:
        """Add the products of two vectors of words to the sums."""
        if dot.depth == 1:
            return self.intrinsic(dot.intrinsic, factor, addend)
        lanes = self.lanes * dot.depth
        casts = (f"bitcast {x} to {type_name(dot.operands, lanes)}" for x in (self, factor))
        operands = [self.emitter.define(cast, dot.operands, lanes) for cast in casts]
        name = f"llvm.{dot.intrinsic}"
        return addend + self.emitter.call(name, operands, addend.element, self.lanes)

    def shuffle(self, lanes: Iterable[int], other: Register | None = None) -> Register:
        """Pick lanes from this vector followed by `other`, or by zeros."""
        picks = [f"i32 {lane}" for lane in lanes]
        mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
        text = f"shufflevector {self}, {other or self.like(0)}, {mask}"
        return self.emitter.define(text, self.element, len(picks))

    def resized(self, lanes: int) -> Register:
        """The first lanes, or all of them followed by zeros."""
        if lanes == self.lanes:
            return self
        return self.shuffle(min(lane, self.lanes) for lane in range(lanes))


@dataclass(frozen=True, slots=True)
class Pointer:
    """An address. Constant offsets are kept apart, so that they end up in the instructions."""

    base: Register
    element: Element = FLOAT32
    offset: int = 0

    def __add__(self, elements: Index) -> Pointer:
        if isinstance(elements, int):
            return Pointer(self.base, self.element, self.offset + elements)
        return Pointer(self._moved(str(elements)), self.element, self.offset)

    def as_type(self, element: Element) -> Pointer:
        return Pointer(self.address, element)

    def _moved(self, elements: str) -> Register:
        text = f"getelementptr {self.element.stored}, {self.base}, {elements}"
        return self.base.emitter.define(text, "ptr")

    @property
    def address(self) -> Register:
        return self._moved(f"i64 {self.offset}") if self.offset else self.base

    def load(self, lanes: int = 0, count: int | None = None) -> Register:
        """Load a scalar, or a vector of which only the first `count` elements are read."""
        return self._widened(self.load_as_stored(lanes if count is None else count).resized(lanes))

    def broadcast(self, lanes: int) -> Register:
        return self._widened(self.load_as_stored(1).shuffle([0] * lanes))

    def load_as_stored(self, lanes: int) -> Register:
        text = f"load {type_name(self.element.stored, lanes)}, {self.address}, align 1"
        return self.base.emitter.define(text, self.element.stored, lanes)

    def _widened(self, value: Register) -> Register:
        if self.element == BFLOAT16:  # It is the upper half of a float.
            return (value.convert("zext", "i32") << 16).convert("bitcast", "float")
        return value.convert("zext", self.element.computed)

    def _narrowed(self, value: Register) -> Register:
        if self.element == BFLOAT16:  # Rounding must not carry a NaN's bits over into its sign.
            bits = value.convert("bitcast", "i32")
            value = value.equals(value).choose(bits + 0x8000, bits) >> 16
        return value.convert("trunc", self.element.stored)

    def store(
        self, value: Register | float, count: int | None = None, *, past_cache: bool = False
    ) -> None:
        """Store a value: of a vector, only the first `count` elements.

        `past_cache` saves fetching the line first. It needs an aligned address, and a fence later.
        """
        emitter = self.base.emitter
        if not isinstance(value, Register):
            value = emitter.constant(value, self.element.computed, count or 0)
        value, size = self._narrowed(value), self.element.bytes * value.lanes
        manner = f"align {size}, !nontemporal !{{i32 1}}" if past_cache else "align 1"
        emitter.write(f"store {value.resized(count or value.lanes)}, {self.address}, {manner}")

    def prefetch(self) -> None:
        """Ask for a line in the second-level cache. Any address is safe."""
        emitter = self.base.emitter
        hints = [emitter.constant(hint, "i32") for hint in (0, 2, 1)]  # Read; keep; data.
        emitter.call("llvm.prefetch.p0", [self.address, *hints])


def type_name(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def literal(value: float, element: str, lanes: int) -> str:
    if element == "float":  # LLVM spells a float as the bits of the equal double.
        (rounded,) = struct.unpack("f", struct.pack("f", value))
        text = "0x" + struct.pack(">d", rounded).hex()
    else:
        text = str(int(value))
    return f"splat ({element} {text})" if lanes else text
