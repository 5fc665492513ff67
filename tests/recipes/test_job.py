import numpy as np
import pytest

import convolt
from convolt import Conv, Dense, GlobalAvgPool, Model
from convolt.data import from_arrays
from convolt.recipes import Job, Options
from convolt.training import progress

from toy import arrows


def from_scratch():
    return arrows(), {"epochs": 3}


def with_a_rare_class():
    x, y = arrows()
    rows = np.r_[np.flatnonzero(y == 0), np.flatnonzero(y == 1)[:10]]
    return (x[rows], y[rows]), {"epochs": 3}


def from_an_earlier_model():
    layers = [Conv(8, 16, stride=16), Conv(8, 3, activation="relu"), GlobalAvgPool(), Dense(3)]
    return arrows(side=80), {"epochs": 3, "start": Model(layers, (80, 80, 1))}


@pytest.fixture
def interrupt(monkeypatch):
    """Train until Ctrl-C comes in the second epoch."""

    def advance(self, steps, epoch, loss):
        if epoch == 2:
            raise KeyboardInterrupt

    def train(*arguments, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(progress.Progress, "advance", advance)
            convolt.train(*arguments, **options)

    return train


@pytest.mark.parametrize("task", [from_scratch, with_a_rare_class, from_an_earlier_model])
def test_a_resumed_run_ends_with_the_same_bits(task, interrupt, tmp_path, capsys):
    data, options = task()
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    convolt.train(data, whole, **options)
    interrupt(data, broken, **options)
    assert not broken.exists()
    convolt.train(data, broken, resume=True, progress=True, **options)
    assert "epoch 1/3" not in capsys.readouterr().err
    assert broken.read_bytes() == whole.read_bytes()
    assert sorted(tmp_path.iterdir()) == [broken, whole]


@pytest.mark.parametrize("task", [from_scratch, from_an_earlier_model])
def test_an_unfinished_run_is_neither_lost_nor_mixed_with_another(task, interrupt, tmp_path):
    (x, y), options = task()
    path = tmp_path / "model"
    interrupt((x, y), path, **options)
    with pytest.raises(FileExistsError, match="--resume"):
        convolt.train((x, y), path, **options)
    for change, named in [({"seed": 1}, "seed"), ({"lr": 0.5}, "lr"), ({"augment": False}, "augm")]:
        with pytest.raises(ValueError, match=f"cannot resume.*{named}"):
            convolt.train((x, y), path, resume=True, **options, **change)
    with pytest.raises(ValueError, match=r"cannot resume.*training samples"):
        convolt.train((255 - x, y), path, resume=True, **options)


def test_the_test_part_has_no_say_in_the_model(tmp_path):
    for seed in (1, 2):
        data = from_arrays(*arrows(), test=arrows(20 * seed, seed=seed))
        convolt.train(data, tmp_path / str(seed), epochs=1)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


@pytest.mark.parametrize("task", [from_scratch, from_an_earlier_model])
def test_probabilities_are_calibrated_on_the_validation_part(task, tmp_path):
    data, options = task()
    job = Job(data, tmp_path / "model", Options(**options))
    job.run()
    saved, held = convolt.load(tmp_path / "model"), job.data.validation
    assert saved.temperature != 1
    assert saved.temperature == pytest.approx(saved.calibrate(held.pictures, held.labels), 1e-3)


def test_with_no_validation_every_picture_is_learned_from():
    job = Job(arrows(), None, Options(validation=0, epochs=1))
    assert len(job.data.train) == 96
    assert job.run().history.keys() == ["loss", "accuracy"]


def test_one_picture_a_class_is_enough_to_train_on():
    x, y = arrows(2)
    job = Job((x.repeat(5, axis=0), y.repeat(5)), None, Options(augment=False))
    assert "Nothing is held back" in str(job.data.findings[-1])
    assert job.run().evaluate(x, y).accuracy == 1


def test_large_data_holds_back_less_than_a_tenth():
    x = np.random.default_rng(0).integers(0, 256, (40_000, 3, 3, 1), np.uint8)
    assert len(Job((x, np.arange(len(x)) % 2), None, Options()).data.validation) == 1000


def test_the_output_is_checked_before_the_data_is_read(tmp_path):
    with pytest.raises(OSError, match="cannot write"):
        convolt.train(tmp_path / "no data", tmp_path / "missing" / "model")


@pytest.mark.parametrize("data", [arrows()[0], (*arrows(), None), None])
def test_data_of_another_kind_is_told_of_pairs(data):
    with pytest.raises(TypeError, match=r"a pair \(pictures, labels\)"):
        convolt.train(data)


def test_it_is_quiet_unless_watched(capsys):
    convolt.train(arrows(), epochs=1)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "resnet81"}, "resnet18"),
        ({"epoch": 3}, "epochs"),
        ({"epochs": 0}, "epochs must be"),
        ({"size": 4097}, "size must be at most"),
        ({"validation": 1}, "validation must be"),
        ({"augment": "flip"}, "augment must be"),
        ({"start": "model", "scratch": True}, "scratch cannot"),
        ({"weights": "file", "arch": "vgg"}, "weights are for"),
        ({"device": "tpu"}, "device must be"),
        ({"resume": True}, "resume needs"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        convolt.train(arrows(), **options)
