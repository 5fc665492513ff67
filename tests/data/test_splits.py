import numpy as np
import pytest

from convolt.data import split
from convolt.data.splits import TooFewPictures, folds, hold_out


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
    with pytest.raises(TooFewPictures):
        split(noise(0, 9, 9), None, 0.5)
    with pytest.raises(ValueError, match="labels' shape"):
        split(noise(9, 4, 4), np.arange(8), 0.5)


def test_a_subset_of_rows_is_split_with_its_mirrored_copies(noise):
    x = noise(100, 12, 12)
    rows = np.r_[0:50, 100:150, 0:5]
    train, held = split(np.concatenate([x, x[:, ::-1]]), np.arange(200) % 2, 0.2, rows=rows)
    assert sorted([*train, *held]) == sorted(rows)
    assert 18 <= len(held) <= 24
    assert not set(train % 100) & set(held % 100)


def patients(seed, count=150):
    """Groups of very unequal sizes. A fifth of the pictures differ in class from their group."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(count), rng.lognormal(1, 1.3, count).clip(1, 99).astype(int))
    usual, other = (rng.choice(3, size, p=[0.6, 0.3, 0.1]) for size in (count, len(groups)))
    return groups, np.where(rng.random(len(groups)) < 0.2, other, usual[groups])


@pytest.mark.parametrize("seed", range(20))
def test_unequal_groups_that_span_classes_give_about_the_shares(seed):
    groups, labels = patients(seed)
    train, held = hold_out(groups, labels, 0.2, seed)
    assert not set(groups[train]) & set(groups[held])
    assert len(set(groups[held])) >= 10
    assert len(held) / len(groups) == pytest.approx(0.2, abs=0.04)
    assert np.bincount(labels[held]) / np.bincount(labels) == pytest.approx([0.2] * 3, abs=0.08)


@pytest.mark.parametrize("seed", range(4))
def test_two_strays_beside_large_groups_are_not_all_that_is_held_back(seed):
    groups = np.repeat(np.arange(7), [30, 20, 16, 14, 14, 1, 1])
    assert 10 <= len(hold_out(groups, np.arange(96) % 2, 0.1, seed)[1]) <= 32


def test_a_giant_group_trains():
    groups = np.r_[np.zeros(600, int), 1:401]
    assert all(len(hold_out(groups, None, 0.1, seed)[1]) == 100 for seed in range(20))


def test_groups_of_usual_sizes_have_like_chances():
    groups = np.repeat(np.arange(60), np.tile([10, 30], 30))
    held = [np.unique(groups[hold_out(groups, None, 0.2, seed)[1]]) for seed in range(100)]
    assert np.mean(np.concatenate(held) % 2) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("videos", "held_videos"), [(4, 2), (6, 2), (30, 6), (60, 10), (200, 20)])
def test_more_is_held_back_where_groups_are_few(videos, held_videos):
    groups = np.repeat(np.arange(videos), 50)
    held = hold_out(groups, groups % 2, 0.1)[1]
    assert np.bincount(groups[held] % 2).tolist() == [held_videos * 25] * 2


@pytest.mark.parametrize("seed", range(10))
def test_folds_hold_each_group_once_and_are_alike(seed):
    groups, labels = patients(seed, 300)
    parts = folds(groups, labels, 4, seed)
    assert sorted(np.concatenate(parts)) == list(range(len(groups)))
    assert sum(len(set(groups[rows])) for rows in parts) == 300
    for rows in parts:
        assert np.bincount(labels[rows]) / np.bincount(labels) == pytest.approx(
            [0.25] * 3, abs=0.08
        )


@pytest.mark.parametrize("seed", range(20))
def test_every_class_trains_however_groups_span_them(seed):
    groups, labels = np.random.default_rng(seed).integers(0, [[25], [14]], (2, 50))
    for held in [hold_out(groups, labels, 0.6, seed)[1], *folds(groups, labels, 3, seed)]:
        assert len(held)
        assert set(np.delete(labels, held)) == set(labels)


def test_the_seed_decides_the_folds():
    first, again, other = (folds(np.arange(40), None, 2, seed)[0].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_impossible_folds_are_explained():
    with pytest.raises(TooFewPictures, match="5 folds need as many groups"):
        folds(np.arange(40) % 4, None, 5)
    with pytest.raises(TooFewPictures, match="there are 2"):
        folds(np.arange(4), np.array([0, 0, 1, 2]), 3)
    with pytest.raises(ValueError, match="number of folds"):
        folds(np.arange(40), None, 1)
