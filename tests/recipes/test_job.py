import numpy as np
import pytest

import convolt
from convolt import Conv, Dense, GlobalAvgPool, Model
from convolt.data import from_arrays
from convolt.recipes import Job, Options, claimed
from convolt.training.loop import Run

from toy import arrows


def from_scratch():
    return arrows(), {"epochs": 3}


def with_a_rare_class():
    x, y = arrows()
    rows = np.r_[np.flatnonzero(y == 0), np.flatnonzero(y == 1)[:10]]
    return (x[rows], y[rows]), {"epochs": 3}


def in_folds():
    return arrows(), {"epochs": 3, "folds": 2}


def from_an_earlier_model():
    layers = [Conv(8, 16, stride=16), Conv(8, 3, activation="relu"), GlobalAvgPool(), Dense(3)]
    return arrows(side=80), {"epochs": 3, "start": Model(layers, (80, 80, 1))}


@pytest.fixture
def interrupt(monkeypatch):
    """Train until Ctrl-C comes in the second epoch."""

    train_epoch = Run._train_epoch

    def interrupted(run, advance):
        if len(run.position.history) == 1:
            raise KeyboardInterrupt
        train_epoch(run, advance)

    def train(*arguments, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Run, "_train_epoch", interrupted)
            convolt.train(*arguments, **options)

    return train


@pytest.mark.parametrize("task", [from_scratch, with_a_rare_class, in_folds, from_an_earlier_model])
def test_a_resumed_run_ends_with_the_same_bits(task, interrupt, tmp_path, capsys):
    data, options = task()
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    convolt.train(data, whole, **options)
    interrupt(data, broken, **options)
    assert not broken.exists()
    convolt.train(data, broken, resume=True, progress=True, **options)
    assert capsys.readouterr().err.count("epoch 1/3") == options.get("folds", 0)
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
    assert saved.temperature == pytest.approx(
        saved.calibrate(held.pictures, held.labels, groups=held.groups), 1e-3
    )


def test_pictures_that_an_earlier_model_learned_from_are_not_scored():
    earlier = convolt.train(arrows(), epochs=1, validation=0)
    assert Job(arrows(), None, Options(start=earlier)).held is None
    both = [np.concatenate(pair) for pair in zip(arrows(), arrows(20, seed=1), strict=True)]
    model, scored = Job(both, None, Options(start=earlier, epochs=1, folds=2)).run()
    assert len(scored.part) == 20
    assert model.experience.fingerprints.contains(both[0]).all()


def test_a_resumed_run_holds_back_what_it_held_back_before(interrupt, tmp_path, monkeypatch):
    convolt.train(arrows(), tmp_path / "whole", epochs=2)
    interrupt(arrows(), tmp_path / "broken", epochs=2)
    monkeypatch.setattr("convolt.data.dataset.hold_out", None)
    convolt.train(arrows(), tmp_path / "broken", epochs=2, resume=True)
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()


def test_strangers_are_unfamiliar_until_the_weights_change(tmp_path):
    convolt.train(arrows(400), tmp_path / "model", epochs=2)
    model, (x, y) = convolt.load(tmp_path / "model"), arrows(200, seed=1)
    assert model.unfamiliar(x).mean() < 0.06
    assert model.unfamiliar(np.concatenate([255 - x, 0 * x])).mean() > 0.95
    model.fit(x, y)
    with pytest.raises(ValueError, match="does not know"):
        model.unfamiliar(x)


def test_a_second_run_with_one_output_is_refused(tmp_path):
    with claimed(tmp_path / "model"), pytest.raises(OSError, match="another run"):
        convolt.train(arrows(), tmp_path / "model")


def test_measurements_are_never_trained_on_as_classes():
    x, _ = arrows()
    model = convolt.train((x, y := x.mean(axis=(1, 2, 3)) * 100), epochs=15)
    assert model.evaluate(x, y).r2 > 0.6


def test_with_no_validation_every_picture_is_learned_from():
    job = Job(arrows(), None, Options(validation=0, epochs=1))
    assert len(job.data.train) == 96
    assert job.run()[0].history.keys() == ["loss", "accuracy"]


def test_one_picture_a_class_is_enough_to_train_on():
    x, y = arrows(2)
    job = Job((x.repeat(5, axis=0), y.repeat(5)), None, Options(augment=False))
    assert "Nothing is held back" in str(job.data.findings[-1])
    assert job.run()[0].evaluate(x, y).accuracy == 1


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
