"""Writes one function of LLVM IR.

A Python `for` unrolls while generating; `with emitter.loop(n) as i` emits a real loop.
The IR is written as text, which is what llvmlite parses, and far quicker than building objects.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from convolt.backends.cpu.codegen.registers import Index, Pointer, Register, literal, type_name
from convolt.backends.cpu.ir.elements import FLOAT32, INT32, INT64, Element
from convolt.backends.cpu.target import Target

_MODULE_LINES = 4000
"""About a tenth of a second of LLVM's time."""


class Local:
    """A mutable value, which LLVM keeps in a register."""

    def __init__(self, slot: Pointer, initial: Register) -> None:
        self._slot, self._lanes = slot, initial.lanes
        self.set(initial)

    def get(self) -> Register:
        return self._slot.load(self._lanes)

    def set(self, value: Register) -> None:
        self._slot.store(value)


class Emitter:
    def __init__(self, target: Target, parameters: Sequence[str]) -> None:
        self.target = target
        self.parameters = [Register(self, f"%p{i}", kind) for i, kind in enumerate(parameters)]
        self.declarations: dict[str, str] = {}
        self.subroutines: dict[str, Emitter] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def write(self, instruction: str) -> None:
        self._lines.append(instruction)

    def define(self, instruction: str, element: str, lanes: int = 0) -> Register:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Register(self, name, element, lanes)

    def constant(self, value: float, element: str = "float", lanes: int = 0) -> Register:
        return Register(self, literal(value, element, lanes), element, lanes)

    def index(self, value: Index) -> Register:
        return self.constant(value, "i64") if isinstance(value, int) else value

    def call(
        self,
        function: str | Register,
        operands: Sequence[Register],
        element: str = "void",
        lanes: int = 0,
    ) -> Register:
        """Call a function, or an LLVM intrinsic, by its name or by its address."""
        result = type_name(element, lanes)
        name = f"@{function}" if isinstance(function, str) else function.name
        if isinstance(function, str):
            types = ",".join(x.type for x in operands)
            self.declarations[function] = f"declare {result} {name}({types})"
        text = f"call {result} {name}({', '.join(map(str, operands))})"
        if element != "void":
            return self.define(text, element, lanes)
        self.write(text)
        return Register(self, "undef", element)

    def reserve(self, element: Element, count: int) -> Pointer:
        """A small array on the stack."""
        name = f"%v{next(self._numbers)}"
        self._slots.append(f"{name} = alloca {type_name(element.stored, count)}")
        return Pointer(Register(self, name, "ptr"), element)

    def local(self, initial: Register) -> Local:
        element = next(x for x in (FLOAT32, INT32, INT64) if x.stored == initial.element)
        return Local(self.reserve(element, initial.lanes), initial)

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def jump(self, label: str, condition: Register | None = None) -> None:
        """Go to a label, always or on a condition."""
        onward = self.label()
        test = f"{condition}, label %{label}, label %{onward}" if condition else f"label %{label}"
        self.write(f"br {test}\n{onward}:")

    def place(self, label: str) -> str:
        self.write(f"br label %{label}\n{label}:")
        return label

    @contextmanager
    def when(self, condition: Register | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        end = self.label()
        self.jump(end, ~condition if condition else None)
        yield
        self.place(end)

    @contextmanager
    def loop(self, stop: Index, start: Index = 0, step: Index = 1) -> Iterator[Index]:
        """Count as `range(start, stop, step)` does."""
        known = isinstance(start, int) and isinstance(stop, int) and start < stop
        if known and isinstance(step, int) and start + step >= stop:
            yield start
            return
        with self.when(known or self.index(start) < stop):
            counter = self.local(self.index(start))
            top = self.place(self.label())
            current = counter.get()
            yield current
            counter.set(following := current + step)
            self.jump(top, following < stop)

    @contextmanager
    def nest(self, sizes: Sequence[Index]) -> Iterator[list[Index]]:
        """Nested loops, outermost first."""
        if not sizes:
            yield []
            return
        with self.loop(sizes[0]) as index, self.nest(sizes[1:]) as inner:
            yield [index, *inner]

    def spans(self, size: int, step: int) -> Iterator[tuple[Index, int]]:
        """Cover `size` elements: a loop over whole steps, then the rest. Gives (start, count)."""
        whole = size - size % step
        if whole:
            with self.loop(whole, step=step) as start:
                yield start, step
        if size % step:
            yield whole, size % step

    @contextmanager
    def subroutine(self, *arguments: Index) -> Iterator[Emitter]:
        """Call a function that is written inside. Equal ones are assembled only once."""
        operands = [*map(self.index, arguments)]
        inner = Emitter(self.target, [operand.type for operand in operands])
        yield inner
        name = f"shared{hashlib.sha256(inner.finish().encode()).hexdigest()}"
        self.subroutines |= {**inner.subroutines, name: inner}
        self.call(name, operands)

    def finish(self) -> str:
        """The function's text from its parameter list on."""
        # Without the attribute, LLVM may halve AVX-512 vectors.
        head = (
            f'({", ".join(map(str, self.parameters))}) nounwind "min-legal-vector-width"="512" {{'
        )
        return "\n".join([head, *self._slots, *self._lines, "ret void\n}"])


def module_texts(functions: Iterable[tuple[str, Emitter]]) -> Iterator[str]:
    """Named functions, and each of their subroutines once, in modules that link to each other."""
    defined: set[str] = set()
    waiting: dict[str, Emitter] = {}
    for name, emitter in functions:
        new = {key: x for key, x in emitter.subroutines.items() if key not in defined}
        defined.update(new)
        waiting |= {**new, name: emitter}
        if sum(len(x._lines) for x in waiting.values()) >= _MODULE_LINES:
            yield _module_text(waiting)
            waiting = {}
    if waiting:
        yield _module_text(waiting)


def _module_text(functions: dict[str, Emitter]) -> str:
    called = {name: text for x in functions.values() for name, text in x.declarations.items()}
    declarations = (text for name, text in called.items() if name not in functions)
    bodies = (f"define void @{name}{emitter.finish()}" for name, emitter in functions.items())
    return "\n".join([*declarations, *bodies])
