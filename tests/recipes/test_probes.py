"""No default augmentation may harm classes that differ by just what it changes."""

import numpy as np
import pytest

from convolt import Augmentation, Conv, Dense, GlobalAvgPool, Model
from convolt.data import DEMO, from_arrays, load_dataset
from convolt.recipes import Job, Options
from convolt.recipes.probes import Probe
from convolt.tasks import task_of

from toy import arrows, dots, stripes

COUNT, SIDE = 128, 72
Y = np.arange(COUNT) % 2


def discs(side, radius=0.2, light=150, tint=(1, 1, 1)):
    """Discs near the middle, in noise. Each argument is one value, or one for each picture."""
    rng, places = np.random.default_rng(0), np.mgrid[:side, :side] / side
    centres = rng.uniform(0.4, 0.6, (COUNT, 2, 1, 1))
    inside = np.linalg.norm(places - centres, axis=1) < np.reshape(radius, (-1, 1, 1))
    lit = inside[..., None] * np.reshape(light, (-1, 1, 1, 1)) * np.reshape(tint, (-1, 1, 1, 3))
    return (rng.integers(0, 20, (COUNT, side, side, 3)) + lit).astype(np.uint8), Y


def lines(side, angles):
    """Fine stripes, at one of two angles."""
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:side, :side]
    angle, phase = np.radians(angles)[Y, None, None], rng.uniform(0, 7, (COUNT, 1, 1))
    waves = np.sin(1.5 * (rows * np.cos(angle) + columns * np.sin(angle)) + phase)
    return coloured(rng.normal(120 + 50 * waves, 10).astype(np.uint8)[..., None], Y)


def coloured(x, y):
    return x.repeat(3, axis=3), y


def upright(x, y):
    return x.transpose(0, 2, 1, 3), y


ACROSS, DOWN = (True, "horizontal", "both"), ("vertical", "both")
CASES = {
    "mirror image": (lambda s: coloured(*arrows(COUNT, s)), lambda a: a.flip in ACROSS or a.turn),
    "up or down": (
        lambda s: upright(*coloured(*arrows(COUNT, s))),
        lambda a: a.flip in DOWN or a.turn,
    ),
    "slant": (lambda s: lines(s, [45, -45]), lambda a: a.flip or a.turn),
    "direction": (lambda s: lines(s, [0, 90]), lambda a: a.turn),
    "size": (lambda s: discs(s, radius=0.2 + 0.03 * Y), lambda a: a.scale),
    "position": (lambda s: coloured(*dots(COUNT, s)), lambda a: a.shift or a.flip in ACROSS),
    "brightness": (lambda s: discs(s, light=150 + 25 * Y), lambda a: a.brightness),
    "colour": (lambda s: discs(s, tint=1 + np.outer(Y, [0.03, 0, -0.03])), lambda a: a.colour),
}


@pytest.fixture(scope="module")
def earlier():
    layers = [Conv(16, 4, stride=4, activation="relu"), Conv(32, 3, stride=2, activation="relu")]
    return Model([*layers, GlobalAvgPool(), Dense(3)], (SIDE, SIDE, 3))


def probe(x, y):
    train = load_dataset(from_arrays(x, y), validation=0).train
    return Probe.of_patches(train, task_of(train.answers))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tuned", [False, True], ids=["from scratch", "fine-tuned"])
def test_what_tells_classes_apart_is_not_changed(case, tuned, earlier):
    make, harms = CASES[case]
    options = Options(start=earlier if tuned else None, scratch=not tuned, validation=0)
    assert not harms(Job(make(SIDE if tuned else 16), None, options).recipe.augment)


def test_what_does_not_tell_them_apart_is_changed(earlier):
    data = discs(SIDE, tint=np.where(Y[:, None], [1, 0.3, 0.3], [0.3, 0.3, 1]))
    augment = Job(data, None, Options(start=earlier, validation=0)).recipe.augment
    assert (augment.flip, augment.turn) == ("both", True)
    assert all((augment.shift, augment.scale, augment.brightness, augment.colour))


def test_a_measurement_is_never_zoomed_or_cut(earlier):
    light = np.linspace(100.5, 200, COUNT)
    data = discs(SIDE, light=light)[0], light
    augment = Job(data, None, Options(start=earlier, validation=0)).recipe.augment
    assert augment.flip
    assert not (augment.shift or augment.scale or augment.brightness)


def test_one_pair_of_arrows_among_harmless_classes_is_enough():
    (x, y), (bands, heights) = arrows(400, 6), stripes(600)
    assert probe(bands, heights).harmless(Augmentation(flip=True)).flip is True
    both = probe(np.concatenate([x, bands]), np.append(y, heights + 2))
    assert not both.harmless(Augmentation(flip=True))


def test_classes_that_the_probe_cannot_tell_apart_are_not_mirrored():
    x, y = stripes(600)
    assert not probe(x, np.random.default_rng(1).permutation(y)).harmless(Augmentation(flip=True))


def test_garments_may_be_shifted_and_are_harder_than_bands():
    train = load_dataset(DEMO, validation=0).train
    garments = probe(train.pictures, train.labels)
    assert garments.harmless(Augmentation(shift=1, flip=True)) == Augmentation(shift=1)
    assert probe(*stripes(600)).unexplained < 0.1 < 0.25 < garments.unexplained < 0.45
