import numpy as np
import pytest

from convolt.data import DEMO, from_arrays, load_dataset
from convolt.recipes.probes import mirroring_is_harmless, neighbour_error, shifting_is_harmless

from toy import arrows, dots, stripes


def part(x, y):
    return load_dataset(from_arrays(x, y), validation=0).train


def test_bands_at_different_heights_may_be_mirrored():
    assert mirroring_is_harmless(part(*stripes(120)))


def test_bands_at_different_sides_may_not():
    x, y = stripes(120)
    assert not mirroring_is_harmless(part(x.transpose(0, 2, 1, 3), y))


@pytest.mark.parametrize("side", [9, 16, 50])
def test_arrows_may_not_be_mirrored(side):
    assert not mirroring_is_harmless(part(*arrows(400, side)))


def test_one_pair_of_arrows_among_harmless_classes_is_enough():
    (x, y), (bands, heights) = arrows(400, 6), stripes(600)
    assert not mirroring_is_harmless(part(np.concatenate([x, bands]), np.append(y, heights + 2)))


def test_classes_that_the_probe_cannot_tell_apart_get_the_benefit_of_the_doubt():
    x, y = stripes(600)
    assert not mirroring_is_harmless(part(x, np.random.default_rng(1).permutation(y)))


@pytest.mark.parametrize(("other_slope", "harmless"), [(-1, False), (1, True)])
def test_fine_textures_that_lean_opposite_ways_may_not_be_mirrored(other_slope, harmless):
    (rows, columns), random = np.mgrid[:32, :32], np.random.default_rng(0)
    y = np.arange(400) % 2
    slope, light = np.where(y, other_slope, 1), random.normal(100 + 40 * y, 10)
    pitch, phase = random.uniform(1.3, 1.8, len(y)), random.uniform(0, 7, len(y))
    x = (light + 40 * np.sin(pitch * (rows[..., None] + slope * columns[..., None]) + phase)).T
    assert mirroring_is_harmless(part(x.astype(np.uint8), y)) == harmless


def test_a_few_pictures_prove_nothing():
    assert not mirroring_is_harmless(part(*stripes(9)))


@pytest.mark.parametrize("side", [16, 100])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_classes_that_differ_by_a_small_move_may_not_be_shifted(side, axes):
    x, y = dots(side=side)
    assert not shifting_is_harmless(part(x.transpose(axes), y))


def test_a_thousand_places_may_not_be_shifted():
    x = 255 * np.eye(1024, dtype=np.uint8).reshape(-1, 32, 32, 1)
    assert not shifting_is_harmless(part(x, np.arange(1024)))


def test_shapes_may_be_shifted():
    assert shifting_is_harmless(part(*arrows()))
    assert shifting_is_harmless(load_dataset(DEMO).train)


def test_neighbour_error_rises_with_difficulty():
    x, y = stripes(300)
    assert neighbour_error(part(x, y)) == 0
    assert 0.2 < neighbour_error(load_dataset(DEMO).train) < 0.35
    assert neighbour_error(part(x, np.random.default_rng(1).permutation(y))) > 0.55
