"""Where the time of a training step goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from convolt import nn
from convolt.backends import KernelTime
from convolt.data.augmentation import Augmentation
from convolt.display.tables import Table
from convolt.graph import Array
from convolt.model.description import TARGETS, Description, Supervised
from convolt.training.state import State
from convolt.training.step import Stepper

_SECONDS = 0.5
_MOST_STEPS = 1000
_KINDS, _LAYERS = 9, 8
"""With headings and sums for the rest, so many fit a screen of 24 lines."""


class Profile(Table):
    kernels: list[KernelTime]
    seconds: float


def profile(
    description: Description, state: State, batch: int, optimizer: nn.Optimizer, detailed: bool
) -> Profile:
    """Time training steps on random pictures. The steps change the state's variables."""
    rng, inputs = np.random.default_rng(0), description.architecture.inputs
    tables: dict[str, Array] = {
        x.name: rng.integers(0, 256, (batch, *x.shape), np.uint8) for x in inputs
    }
    for name, task in description.named_tasks():
        tables[TARGETS + name] = task.encode(task.decode(np.zeros((batch, *task.shape))))
    objective = Supervised(description, Augmentation())
    executable = Stepper(state, objective, tables, optimizer, batch).compiled.executable

    def measure(steps: int) -> list[KernelTime]:
        arguments = optimizer.arguments(np.arange(steps), steps, steps)
        arguments |= {name: np.full(steps, x) for name, x in state.random_arguments(0).items()}
        return executable.profile(tables, np.tile(np.arange(batch), steps), arguments)

    first = sum(kernel.seconds for kernel in measure(1))
    kernels = measure(int(np.clip(_SECONDS / max(first, 1e-9), 2, _MOST_STEPS)))
    return _table(kernels, batch, executable.peak_flops(), detailed)


def _table(kernels: list[KernelTime], batch: int, peak: float, detailed: bool) -> Profile:
    whole = _total(kernels, "", "")
    by_kind = _dearest(kernels, lambda x: ("all", x.kernel), _KINDS, ("all", "other kinds"))
    named = [x for x in kernels if x.layer]
    by_layer = _dearest(named, lambda x: (x.layer, "all"), _LAYERS, ("other layers", "all"))
    cells = [
        [
            x.layer,
            x.kernel,
            f"{x.seconds * 1e6:,.1f}",
            f"{x.seconds / whole.seconds:.1%}",
            *_rates(x, peak),
        ]
        for x in (kernels if detailed else by_kind + by_layer)
    ]
    rate, share = _rates(whole, peak)
    result = Profile.of(
        [["layer", "kernel", "µs", "share", "GFLOP/s", "of peak"], *cells],
        f"a step of {batch} samples takes {whole.seconds * 1e3:.3f} ms"
        + f", at {rate} GFLOP/s: {share} of the peak" * bool(rate),
        text_columns=2,
    )
    result.kernels, result.seconds = kernels, whole.seconds
    return result


def _dearest(
    kernels: Sequence[KernelTime],
    names: Callable[[KernelTime], tuple[str, str]],
    count: int,
    rest: tuple[str, str],
) -> list[KernelTime]:
    """The totals of the kernels with equal names: the largest, and then one for the rest."""
    groups: dict[tuple[str, str], list[KernelTime]] = {}
    for kernel in kernels:
        groups.setdefault(names(kernel), []).append(kernel)
    totals = sorted((_total(x, *key) for key, x in groups.items()), key=lambda x: -x.seconds)
    return [*totals[:count], _total(totals[count:], *rest)] if totals[count + 1 :] else totals


def _total(kernels: Sequence[KernelTime], layer: str, kind: str) -> KernelTime:
    return KernelTime(layer, kind, sum(x.seconds for x in kernels), sum(x.flops for x in kernels))


def _rates(kernel: KernelTime, peak: float) -> list[str]:
    rate = kernel.flops / kernel.seconds if kernel.seconds else 0
    return [f"{rate / 1e9:.0f}", f"{rate / peak:.0%}"] if rate else ["", ""]
