import numpy as np
import pytest

from convolt.data import split


def test_sorted_classes_are_split_in_proportion(noise):
    labels = np.repeat(["a", "b", "c"], [100, 50, 10])
    train, held = split(noise(160, 4, 4), labels, 0.2)
    assert np.unique(labels[held], return_counts=True)[1].tolist() == [20, 10, 2]
    assert sorted([*train, *held]) == list(range(160))


def test_the_seed_decides(noise):
    pictures = noise(100, 4, 4)
    first, again, other = (split(pictures, None, 0.1, seed)[1].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("seed", range(20))
def test_identical_pictures_stay_together_and_every_class_trains(noise, seed):
    rng = np.random.default_rng(seed)
    originals = rng.integers(0, 40, 80)
    labels = rng.integers(0, 12, 40)[originals]
    labels[:3] = [12, 13, 14]  # Classes of one picture, which may be another class's too.
    train, held = split(noise(40, 4, 4)[originals], labels, rng.uniform(0.05, 0.95), seed)
    assert len(held)
    assert not set(originals[train]) & set(originals[held])
    assert set(labels[train]) == set(labels)


def test_many_small_classes_give_the_fraction_overall(noise):
    assert len(split(noise(300, 4, 4), np.arange(300) // 3, 0.1)[1]) == 30


def test_impossible_splits_are_explained(noise):
    with pytest.raises(ValueError, match="two different pictures"):
        split(noise(2, 4, 4), np.arange(2), 0.5)
    with pytest.raises(ValueError, match="validation fraction"):
        split(noise(9, 4, 4), None, 1)
