import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import convolt
from convolt import Adam, Augmentation, Checkpoint, Cosine, EarlyStopping
from convolt.training import checkpoint, engine
from convolt.training.step import Stepper

import toy
from toy import convnet, linear, same_weights, stripes

X, Y = stripes()
KILLS = int(os.environ.get("CONVOLT_KILLS", 2))


def train(path=None, **changes):
    """A run with every kind of state: moments, statistics, random draws and best weights."""
    model = convnet()
    settings = {
        "epochs": 3,
        "batch_size": 8,
        "optimizer": Adam(Cosine(0.02)),
        "augment": Augmentation(shift=1),
        "validation": (X, (Y + 1) % 3),
        "callbacks": [EarlyStopping(5)],
    }
    model.fit(X, Y, checkpoint=path, **settings | changes)
    return model


def signal_during_step(patch, step, number):
    run, calls = Stepper.run, iter(range(1, 1000))

    def signalled(*arguments):
        result = run(*arguments)
        if next(calls) == step:
            signal.raise_signal(number)
        return result

    patch.setattr(engine, "_SECONDS_PER_CALL", 0)
    patch.setattr(Stepper, "run", signalled)


@pytest.fixture(scope="module")
def unbroken():
    return train()


@pytest.mark.parametrize(
    ("step", "number", "error"),
    [
        (4, signal.SIGINT, KeyboardInterrupt),
        (12, signal.SIGINT, KeyboardInterrupt),
        (15, signal.SIGTERM, SystemExit),
    ],
)
def test_a_resumed_run_ends_with_the_same_bits(unbroken, tmp_path, step, number, error):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(error):
        signal_during_step(patch, step, number)
        train(tmp_path / "run")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with pytest.MonkeyPatch.context() as patch:
        signal_during_step(patch, 18 - step + 1, number)  # Reached only if work was lost.
        resumed = train(tmp_path / "run", resume=True)
    assert same_weights(resumed.weights, unbroken.weights)
    assert resumed.history == unbroken.history
    assert not list(tmp_path.iterdir())


def train_to_be_killed(path):
    """Saves so often that many kills land in the middle of a write."""
    checkpoint._LONGEST_GAP = 0
    train(path, resume=True, epochs=100 * KILLS, callbacks=[lambda *_: print(flush=True)])


def test_a_run_killed_at_random_moments_ends_with_the_same_bits(tmp_path):
    folders = [str(Path(file).parent) for file in (__file__, toy.__file__)]
    code = f"import sys; sys.path += {folders}; import test_checkpoint\n"
    code += "test_checkpoint.train_to_be_killed(sys.argv[1])"
    for delay in np.random.default_rng(0).uniform(0, 0.005, KILLS):
        command = [sys.executable, "-c", code, tmp_path / "run"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            time.sleep(delay)
            process.kill()
    assert (tmp_path / "run").exists()
    same = {"epochs": 100 * KILLS, "callbacks": []}
    resumed = train(tmp_path / "run", resume=True, **same)
    assert same_weights(resumed.weights, train(**same).weights)


def test_a_long_epoch_is_saved_on_the_way(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(checkpoint, "_LONGEST_GAP", 0)
    monkeypatch.setattr(engine, "_SECONDS_PER_CALL", 0)
    monkeypatch.setattr(
        checkpoint.Saver, "save", lambda _, state, arrays: saved.append(state["step"])
    )
    linear().fit(X, Y, batch_size=8, checkpoint=tmp_path / "run")
    assert saved == [1, 2, 3, 4, 5, 6]


def interrupt(model, history):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"resume": False}, FileExistsError, "unfinished run"),
        ({"epochs": 4}, ValueError, "epochs: 3 then, 4 now"),
        ({"optimizer": Adam(0.5)}, ValueError, r"optimizer: Adam\(0.001\) then, Adam\(0.5\) now"),
        ({"x": X[::-1]}, ValueError, "training samples"),
        ({"y": Y[::-1]}, ValueError, "training labels"),
        ({"checkpoint": Checkpoint("run", settings={"size": 9})}, ValueError, "size: None then, 9"),
    ],
)
def test_another_run_is_refused_and_destroys_nothing(
    tmp_path, monkeypatch, changes, error, message
):
    monkeypatch.chdir(tmp_path)
    arguments = {"x": X, "y": Y, "epochs": 3, "batch_size": 8, "checkpoint": "run", "resume": True}
    with pytest.raises(KeyboardInterrupt):
        linear().fit(**arguments, callbacks=[interrupt])
    before = Path("run").read_bytes()
    with pytest.raises(error, match=message):
        linear().fit(**arguments | changes)
    assert Path("run").read_bytes() == before
    with pytest.raises(ValueError, match="it is a checkpoint"):
        convolt.load("run")


def test_a_refusal_counts_the_rows_of_all_turns(tmp_path):
    arguments = {"epochs": 3, "checkpoint": tmp_path / "run", "resume": True}
    with pytest.raises(KeyboardInterrupt):
        linear().fit(X, Y, rows=[range(9)], callbacks=[interrupt], **arguments)
    with pytest.raises(ValueError, match=r"(?s)(?=.*\b9 rows)(?=.*\b8 rows)"):
        linear().fit(X, Y, rows=[range(8)], **arguments)


def test_a_kept_checkpoint_gives_the_finished_model_at_once(unbroken, tmp_path, monkeypatch):
    kept = Checkpoint(tmp_path / "run", keep=True)
    train(kept)
    monkeypatch.setattr(Stepper, "run", None)
    assert same_weights(train(kept, resume=True).weights, unbroken.weights)


def test_a_path_that_cannot_be_written_is_found_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(Stepper, "run", None)
    for path in (tmp_path, tmp_path / "absent" / "run"):
        with pytest.raises(OSError, match="cannot write"):
            train(path)
