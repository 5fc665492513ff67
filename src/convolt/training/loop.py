"""The training loop. Python sees only stretches of about 50 ms; the steps in them are compiled."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from convolt import nn
from convolt.backends.device import Arrays
from convolt.data.memory import prefetch
from convolt.display.terminal import Advance, progress, say
from convolt.graph import Array
from convolt.machine import available_cores
from convolt.training.checkpoint import Checkpoint, Saver
from convolt.training.engine import planned_batch
from convolt.training.history import History
from convolt.training.interrupts import exiting_on_sigterm, uninterrupted
from convolt.training.parallel import world
from convolt.training.shared_step import SharedStepper
from convolt.training.state import State
from convolt.training.step import SUM, Objective, Stepper, rule_of

_BEST = "best/"
# A stretch with more rows is not waiting for a disk, and asking for each row would slow it down.
_MOST_PREFETCHED_ROWS = 1024


class DivergenceError(FloatingPointError, ValueError):
    """The loss grew without bound."""


@dataclass(frozen=True)
class Course:
    """What a run goes through, and how."""

    objective: Objective
    tables: Arrays
    rows: Array
    """A list of row numbers, or several of equal length that take turns by epoch."""
    epochs: int
    batch_size: int
    optimizer: nn.Optimizer
    shuffle: bool


class Monitor(Protocol):
    """Whoever follows a run. These are called after each epoch, in this order."""

    def validate(self) -> dict[str, float]:
        """Further scores for the history."""

    def is_best(self, history: History) -> bool:
        """Whether the present weights are those to put back when the run ends."""

    def review(self, state: State) -> tuple[frozenset[str], bool]:
        """Which layers are frozen from now on, and whether to stop."""


@dataclass(frozen=True)
class Position:
    """How far a run has come. With the variables, this is all that a checkpoint needs."""

    earlier_epochs: int
    earlier_steps: int
    """Steps that the optimizer's variables had seen before this run."""
    frozen: list[str]
    history: list[dict[str, float]] = field(default_factory=list)
    step: int = 0
    """Steps done in the current epoch, which `sums` are about."""
    sums: dict[str, Any] = field(default_factory=dict)
    first_loss: float | None = None
    finished: bool = False


class Run:
    """One call of `fit`. However it ends, `state` is what it leaves."""

    def __init__(self, start: State, course: Course, monitor: Monitor) -> None:
        self.start, self.course, self.monitor = start, course, monitor
        self.engine, self.world = start.engine, world()
        self.turns = np.atleast_2d(course.rows)
        self.count = len(self.turns[0])
        self.batch = min(course.batch_size, planned_batch(self.count))
        self.steps_per_epoch = -(-self.count // self.batch)
        self.total_steps = course.epochs * self.steps_per_epoch
        goes_on = start.optimizer and rule_of(start.optimizer) == rule_of(course.optimizer)
        steps = start.optimizer_steps if goes_on else 0
        self.position = Position(start.epochs, steps, sorted(start.frozen))
        self.best: dict[str, Array] = {}
        self.saver: Saver | None = None

    @property
    def state(self) -> State:
        at = self.position
        fits_weights = at.finished and not self.best
        return replace(
            self.start,
            frozen=frozenset(at.frozen),
            epochs=at.earlier_epochs + len(at.history) + (at.step > 0),
            optimizer=self.course.optimizer,
            optimizer_steps=at.earlier_steps + self._done if fits_weights else 0,
            history=History(at.history),
        )

    def prepare(
        self, checkpoint: Checkpoint | None, resume: bool, describe: Callable[[], dict[str, Any]]
    ) -> None:
        """Refuse what cannot run. Ranks, and a resumed run, must agree in what `describe` gives."""
        ranks, saved = self.world, None
        settings = self._settings() | describe() if checkpoint or ranks.size > 1 else {}
        if ranks.size > 1:
            self._join(settings)
        if checkpoint and ranks.first:
            self.saver = Saver(checkpoint, settings)
            saved = self.saver.open(resume)
        if ranks.size > 1:  # All start from the first rank's variables, whatever their own are.
            saved = ranks.broadcast(saved or (vars(self.position), self.engine.read()))
        if saved:
            self.position, arrays = Position(**saved[0]), saved[1]
            best = [name for name in arrays if name.startswith(_BEST)]
            self.best = {name.removeprefix(_BEST): arrays.pop(name) for name in best}
            self.engine.write(arrays)
        self._stepper()

    def train(self, shown: bool) -> None:
        if not self.position.earlier_steps + self._done:
            self.engine.forget(nn.STATE_PREFIX)
        start, shown = self.position, shown and self.world.first
        try:
            with (
                exiting_on_sigterm() if self.saver or self.world.size > 1 else nullcontext(),
                self.engine.device.holding(*self.course.tables.values()),
                progress("starting", shown=shown) as advance,
            ):
                while not self.position.finished:
                    self._train_epoch(advance)
                    self._end_epoch(shown)
        except (KeyboardInterrupt, SystemExit):
            if self.position is not start:
                self._save()
            raise
        else:
            if self.saver and self.saver.keep:
                self._save()
            elif self.saver:
                self.saver.remove()
        finally:
            self.engine.write(self.best)

    @property
    def _done(self) -> int:
        return len(self.position.history) * self.steps_per_epoch + self.position.step

    def _settings(self) -> dict[str, Any]:
        return {
            "seed": self.start.seed,
            "frozen layers": sorted(self.start.frozen),
            "epochs": self.course.epochs,
            "batch size": self.course.batch_size,
            "optimizer": str(self.course.optimizer),
            "shuffle": self.course.shuffle,
        }

    def _join(self, settings: dict[str, Any]) -> None:
        """Check that all ranks were given the same job, and divide the cores among them."""
        for rank, theirs in enumerate(self.world.gather(settings)):
            if differences := [name for name in settings if settings[name] != theirs.get(name)]:
                raise ValueError(
                    "every rank must call fit with the same model, data and settings, but ranks "
                    f"{self.world.rank} and {rank} differ in {', '.join(differences)}"
                )
        if self.world.neighbours > 1:
            self.engine.limit_threads(max(1, available_cores() // self.world.neighbours))

    def _stepper(self) -> Stepper:
        kind, course = SharedStepper if self.world.size > 1 else Stepper, self.course
        return kind(self.state, course.objective, course.tables, course.optimizer, self.batch)

    def _train_epoch(self, advance: Advance) -> None:
        stepper = self._stepper()  # Anew for each epoch, since other layers may be frozen by now.
        number = len(self.position.history)
        epoch = self.position.earlier_epochs + number
        order = self.turns[number % len(self.turns)]
        if self.course.shuffle:
            order = np.random.default_rng([self.start.seed, epoch]).permutation(order)
        constants = self.start.random_arguments(epoch)
        asked = self.position.step * self.batch
        while self.position.step < self.steps_per_epoch:
            start = self.position.step * self.batch
            rows = order[start : start + stepper.compiled.steps * self.batch]
            if len(rows) <= _MOST_PREFETCHED_ROWS:
                # Far enough ahead that a longer stretch still meets no row on the disk.
                ahead = max(asked, start + 4 * len(rows))
                for table in self.course.tables.values():
                    prefetch(table, order[max(asked, start) : ahead])
                asked = ahead
            steps = self._done + np.arange(-(-len(rows) // self.batch))
            arguments = self.course.optimizer.arguments(
                steps, self.total_steps, self.steps_per_epoch, self.position.earlier_steps
            )
            arguments |= {name: np.full(len(steps), value) for name, value in constants.items()}
            with uninterrupted(), self.engine.lock:
                self._advance(stepper.run(rows, arguments))
            loss = self._scores(start + len(rows))["loss"]
            activity = f"epoch {number + 1}/{self.course.epochs}  loss {loss:.4f}"
            advance(self._done, self.total_steps, activity)
            if self.saver and self.saver.is_due(epoch_ended=False):
                self._save()

    def _advance(self, results: dict[str, Array]) -> None:
        at, losses = self.position, results.pop("loss").astype(np.float64)
        first = float(losses[0]) if at.first_loss is None else at.first_loss
        sound = losses < self.course.objective.loss_growth * max(abs(first), 1)
        if not sound.all():
            step = int(sound.argmin())
            raise DivergenceError(
                f"training diverged: the loss or its gradient reached {losses[step]:g} at step "
                f"{at.step + step + 1} of epoch {len(at.history) + 1}. The model keeps its last "
                "finite weights. Start again with a lower learning rate. In Python, also try a "
                "warm-up or clip_norm=1, and check that inputs and targets are near 1 in size"
            )
        sums = {}
        for output, steps in results.items():
            name, steps = output.removeprefix(SUM), steps.astype(np.float64)
            steps[0] += at.sums.get(name, 0)
            # Added one by one, a sum does not depend on how many steps each call ran.
            sums[name] = steps.cumsum(axis=0)[-1].tolist()
        self.position = replace(at, step=at.step + len(losses), sums=sums, first_loss=first)

    def _scores(self, count: int) -> dict[str, float]:
        means = {name: np.divide(total, count) for name, total in self.position.sums.items()}
        return {name: float(x) for name, x in self.course.objective.scores(means).items()}

    def _end_epoch(self, shown: bool) -> None:
        at, scores = self.position, self._scores(self.count) | self.monitor.validate()
        if shown:
            listed = (f"{name.replace('_', ' ')} {score:.4f}" for name, score in scores.items())
            say("  ".join([f"epoch {len(at.history) + 1}/{self.course.epochs}", *listed]))
        count = len(at.history) + 1
        try:
            at.history.append(scores)  # In place, since a run may have very many epochs.
            if self.monitor.is_best(History(at.history)):
                self.best = self.engine.read(without=nn.STATE_PREFIX)
            frozen, stop = self.monitor.review(self.state)
            finished = any(self.world.gather(stop)) or count == self.course.epochs
            self.position = replace(at, step=0, sums={}, finished=finished, frozen=sorted(frozen))
        finally:
            if self.position is at:  # The epoch's end was cut short, and a resumed run repeats it.
                del at.history[count - 1 :]
        if self.saver and not finished and self.saver.is_due(epoch_ended=True):
            self._save()

    def _save(self) -> None:
        if self.saver:
            best = {_BEST + name: array for name, array in self.best.items()}
            self.saver.save(vars(self.position), self.engine.read() | best)
