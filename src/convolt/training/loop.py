"""The training loop. Python sees only stretches of about 50 ms; the steps in them are compiled."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from convolt import nn
from convolt.data.memory import prefetch
from convolt.graph import Array
from convolt.machine import available_cores
from convolt.training import inference
from convolt.training.checkpoint import Checkpoint, Saver
from convolt.training.engine import planned_batch
from convolt.training.history import History
from convolt.training.interrupts import exiting_on_sigterm, uninterrupted
from convolt.training.network import Network
from convolt.training.parallel import world
from convolt.training.plan import Data, Plan
from convolt.training.progress import Progress, showing
from convolt.training.shared_step import SharedStepper
from convolt.training.step import Stepper, random_arguments, rule_of

_BEST = "best/"
# A stretch with more rows is not waiting for a disk, and asking for each row would slow it down.
_MOST_PREFETCHED_ROWS = 1024
# By how much a loss may outgrow the first before it counts as diverging. Squared errors get more.
_GROWTH, _REGRESSION_GROWTH = 1e5, 1e12


class DivergenceError(FloatingPointError, ValueError):
    """The loss grew without bound."""


@dataclass(frozen=True)
class Position:
    """How far a run has come. With the variables, this is all that a checkpoint needs."""

    earlier_epochs: int
    earlier_steps: int
    """Steps that the optimizer's state had seen before this run."""
    frozen: list[str]
    history: list[dict[str, float]] = field(default_factory=list)
    step: int = 0
    """Steps done in the current epoch, which `loss_sum` and `right` are about."""
    loss_sum: float = 0.0
    right: int = 0
    first_loss: float | None = None
    finished: bool = False


class Run:
    """One call of `fit`."""

    def __init__(self, network: Network, data: Data, plan: Plan) -> None:
        self.network, self.data, self.plan, self.world = network, data, plan, world()
        self.turns = np.atleast_2d(data.train.rows)
        self.count = len(self.turns[0])
        self.batch = min(plan.batch_size, planned_batch(self.count))
        self.steps_per_epoch = -(-self.count // self.batch)
        self.total_steps = plan.epochs * self.steps_per_epoch
        goes_on = network.optimizer and rule_of(network.optimizer) == rule_of(plan.optimizer)
        self.position = Position(
            network.epochs_trained,
            network.optimizer_steps if goes_on else 0,
            sorted(network.frozen),
        )
        self.best: dict[str, Array] = {}
        self.saver: Saver | None = None
        if plan.stopper and plan.stopper.monitor not in self._score_names():
            raise ValueError(
                f"EarlyStopping monitors {plan.stopper.monitor}, but this fit has only "
                f"{', '.join(self._score_names())}: choose another monitor"
                + ("" if data.validation else ", or pass validation")
            )

    def train(self, checkpoint: Checkpoint | None, resume: bool, shown: bool) -> History:
        network, plan = self.network, self.plan
        self._begin(checkpoint, resume)
        start, shown = self.position, shown and self.world.first
        tables = [*self.data.tables.values(), *(self.data.validation or ())[:1]]
        try:
            with (
                exiting_on_sigterm() if checkpoint else nullcontext(),
                network.engine.device.holding(*tables),
                showing(shown, plan.epochs, self.total_steps, self._done) as bar,
            ):
                while not self.position.finished:
                    self._train_epoch(bar)
                    self._end_epoch(bar)
        except (KeyboardInterrupt, SystemExit):
            if self.position is not start:
                self._save()
            raise
        else:
            if self.saver and self.saver.keep:
                self._save()
            elif self.saver:
                self.saver.path.unlink(missing_ok=True)
        finally:
            self._end()
        return History(self.position.history)

    @property
    def _done(self) -> int:
        return len(self.position.history) * self.steps_per_epoch + self.position.step

    def _begin(self, checkpoint: Checkpoint | None, resume: bool) -> None:
        network, ranks = self.network, self.world
        settings = self._settings() if checkpoint or ranks.size > 1 else {}
        if ranks.size > 1:
            self._join(settings)
        saved = None
        if checkpoint and ranks.first:
            self.saver = Saver(checkpoint, settings)
            saved = self.saver.open(resume)
        if ranks.size > 1:  # All start from the first rank's variables, whatever their own are.
            saved = ranks.broadcast(saved or (asdict(self.position), network.engine.read()))
        if saved:
            self.position, arrays = Position(**saved[0]), saved[1]
            best = [name for name in arrays if name.startswith(_BEST)]
            self.best = {name.removeprefix(_BEST): arrays.pop(name) for name in best}
            network.engine.write(arrays)
            network.frozen = frozenset(self.position.frozen)
        if not self.position.earlier_steps + self._done:
            network.engine.forget(nn.STATE_PREFIX)
            network.optimizer_steps = 0
        self._stepper()  # What cannot be compiled is refused before the model changes.
        network.given_classes, network.pixels = self.data.classes, self.data.pixels
        network.optimizer, network.temperature = self.plan.optimizer, 1.0

    def _join(self, settings: dict[str, Any]) -> None:
        """Check that all ranks were given the same job, and divide the cores among them."""
        for rank, theirs in enumerate(self.world.gather(settings)):
            if differences := [name for name in settings if settings[name] != theirs[name]]:
                raise ValueError(
                    "every rank must call fit with the same model, data and settings, but ranks "
                    f"{self.world.rank} and {rank} differ in {', '.join(differences)}"
                )
        device, threads, precision = self.network.engine.options
        if threads is None and self.world.neighbours > 1:
            threads = max(1, available_cores() // self.world.neighbours)
            self.network.engine = self.network.engine.reopened(device, threads, precision)

    def _settings(self) -> dict[str, Any]:
        network, plan = self.network, self.plan
        return {
            "layers": [str(layer) for layer in network.layers],
            "input shape": network.input_shape,
            "loss": str(network.loss),
            "seed": network.seed,
            "classes": self.data.classes,
            "normalization": str(network.normalization),
            "frozen layers": sorted(network.frozen),
            "epochs": plan.epochs,
            "batch size": plan.batch_size,
            "optimizer": str(plan.optimizer),
            "augmentation": repr(plan.augment),
            "shuffle": plan.shuffle,
            "early stopping": str(plan.stopper),
            **self.data.fingerprints(),
        }

    def _stepper(self) -> Stepper:
        kind = SharedStepper if self.world.size > 1 else Stepper
        plan = self.plan
        return kind(self.network, self.data.tables, plan.augment, plan.optimizer, self.batch)

    def _train_epoch(self, bar: Progress) -> None:
        stepper = self._stepper()  # Anew for each epoch, since a callback may unfreeze layers.
        number = len(self.position.history)
        epoch = self.position.earlier_epochs + number
        order = self.turns[number % len(self.turns)]
        if self.plan.shuffle:
            order = np.random.default_rng([self.network.seed, epoch]).permutation(order)
        constants = random_arguments(self.network, epoch)
        asked = self.position.step * self.batch
        while self.position.step < self.steps_per_epoch:
            start = self.position.step * self.batch
            rows = order[start : start + stepper.compiled.steps * self.batch]
            if len(rows) <= _MOST_PREFETCHED_ROWS:
                # Far enough ahead that a longer stretch still meets no row on the disk.
                ahead = max(asked, start + 4 * len(rows))
                prefetch(self.data.train.x, order[max(asked, start) : ahead])
                asked = ahead
            sizes = np.minimum(len(rows) - np.arange(0, len(rows), self.batch), self.batch)
            arguments = self.plan.optimizer.arguments(
                self._done + np.arange(len(sizes)),
                self.total_steps,
                self.steps_per_epoch,
                self.position.earlier_steps,
            )
            arguments |= {name: np.full(len(sizes), value) for name, value in constants.items()}
            with uninterrupted(), self.network.engine.lock:
                losses, right = stepper.run(rows, arguments)
                self._advance(losses, sizes, right)
            bar.advance(self._done, number + 1, self.position.loss_sum / (start + len(rows)))
            if self.saver and self.saver.is_due(epoch_ended=False):
                self._save()

    def _advance(self, losses: Array, sizes: Array, right: int) -> None:
        at = self.position
        first = float(losses[0]) if at.first_loss is None else at.first_loss
        growth = _REGRESSION_GROWTH if self.network.task == "regression" else _GROWTH
        sound = losses.astype(np.float64) < growth * max(abs(first), 1)
        if not sound.all():
            step = int(sound.argmin())
            raise DivergenceError(
                f"training diverged: the loss or its gradient reached {losses[step]:g} at step "
                f"{at.step + step + 1} of epoch {len(at.history) + 1}. The model keeps its last "
                "finite weights. Start again with a lower learning rate. In Python, also try a "
                "warm-up or clip_norm=1, and check that inputs and targets are near 1 in size"
            )
        # Added one by one, the sum does not depend on how many steps each call ran.
        loss_sum = float(np.cumsum(np.append(at.loss_sum, losses * sizes))[-1])
        self.position = replace(
            at,
            step=at.step + len(sizes),
            loss_sum=loss_sum,
            right=at.right + right,
            first_loss=first,
        )

    def _score_names(self) -> list[str]:
        names = ["loss"] if self.network.task == "regression" else ["loss", "accuracy"]
        return names + [f"validation_{name}" for name in names if self.data.validation]

    def _end_epoch(self, bar: Progress) -> None:
        network, at, stopper = self.network, self.position, self.plan.stopper
        answers = self.count * (self.data.train.y[0].size if network.task == "multilabel" else 1)
        scores = {"loss": at.loss_sum / self.count, "accuracy": at.right / answers}
        if self.data.validation:
            held = inference.evaluate(network, *self.data.validation, self.world)
            scores |= {"validation_loss": held.loss, "validation_accuracy": held.accuracy}
        history = History([*at.history, {name: scores[name] for name in self._score_names()}])
        network.history = history
        bar.end_epoch(history)
        if stopper and not stopper.epochs_since_best(history):
            self.best = network.engine.read(network.variable_names)
        verdicts = [callback(network, history) for callback in self.plan.callbacks]
        stop = any(isinstance(verdict, bool | np.bool_) and verdict for verdict in verdicts)
        finished = any(self.world.gather(stop)) or len(history) == self.plan.epochs
        self.position = replace(
            at,
            history=history.epochs,
            step=0,
            loss_sum=0.0,
            right=0,
            finished=finished,
            frozen=sorted(network.frozen),
        )
        if self.saver and not finished and self.saver.is_due(epoch_ended=True):
            self._save()

    def _save(self) -> None:
        if self.saver:
            best = {_BEST + name: array for name, array in self.best.items()}
            self.saver.save(asdict(self.position), self.network.engine.read() | best)

    def _end(self) -> None:
        network, at = self.network, self.position
        network.engine.write(self.best)
        network.history = History(at.history)
        network.epochs_trained = at.earlier_epochs + len(at.history) + (at.step > 0)
        state_fits_weights = at.finished and not self.best
        network.optimizer_steps = at.earlier_steps + self._done if state_fits_weights else 0
