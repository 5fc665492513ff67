import numpy as np
import pytest
from scenes import grainy, pixels, resaved, rescaled, scenes

from convolt.data.copies import copy_pairs, duplicate_findings
from convolt.data.pairs import components


def told(parts, labels=None):
    names = [f"{part}{i}" for part, pictures in parts.items() for i in range(len(pictures))]
    return {found.summary: list(found.items) for found in duplicate_findings(parts, names, labels)}


def test_true_copies_are_paired_and_other_exposures_are_not():
    x = scenes(100)
    copies = [x[:1], resaved(x[1:2], 75), rescaled(x[2:3], 24), x[3:4, :, ::-1]]
    others = [np.rot90(x[4:5], 1, (1, 2)), pixels(x[5:6] * 0.6), pixels(x[6:7] / 2 + x[7:8] / 2)]
    pairs = copy_pairs(np.concatenate([x, *copies, *others]))
    assert pairs.tolist() == [[i, 100 + i] for i in range(5)]


def test_two_pictures_can_be_copies():
    x = scenes(2)
    assert copy_pairs(np.stack([x[0], x[0, ::-1]])).tolist() == [[0, 1]]
    assert copy_pairs(x).shape == copy_pairs(x[:1]).shape == (0, 2)


def test_parts_under_a_fixed_camera_are_no_copies():
    assert not len(copy_pairs(grainy(scenes(1).repeat(100, axis=0), 2)))


def test_duplicates_and_look_alikes_across_parts_are_told_once():
    train, test = scenes(50), scenes(20, 1)
    train[1], test[0], test[1], test[3] = train[0], train[0], train[7, ::-1], test[2, ::-1]
    assert told({"train": train, "test": test}) == {
        "Duplicates: identical pictures in both the train and test parts": ["train0 = test0"],
        "Look-alikes in both the train and test parts, which may flatter a score": [
            "train7 ~ test1"
        ],
    }


def test_parts_that_share_their_scenes_are_told():
    train = scenes(100)
    (items,) = told({"train": train, "test": grainy(train[:30], 50)}).values()
    assert sorted(items) == sorted(f"train{i} ~ test{i}" for i in range(30))
    assert not told({"train": train, "validation": scenes(30, 1), "test": scenes(30, 2)})


def test_a_few_look_alikes_in_large_parts_are_not_worth_telling():
    train, test = (scenes(1010, seed, (12, 12, 1)) for seed in (0, 1))
    test[:3] = train[:3, ::-1]
    assert not told({"train": train, "test": test})
    test[:20] = train[:20, ::-1]
    assert [len(items) for items in told({"train": train, "test": test}).values()] == [20]


def test_conflicting_labels_are_told():
    x = scenes(3)[[0, 1, 2, 0, 1]]
    assert told({"all": x}, "abbaa") == {
        "Duplicates with conflicting labels": ["all1 (b) = all4 (a)"]
    }
    assert not told({"all": x})


@pytest.mark.parametrize("seed", range(5))
def test_components_are_what_pairs_reach(seed):
    pairs = np.random.default_rng(seed).integers(0, 60, (40, 2))
    reach = np.eye(60, dtype=bool)
    reach[*pairs.T] = reach[*pairs.T[::-1]] = True
    assert components(60, pairs).tolist() == np.linalg.matrix_power(reach, 64).argmax(1).tolist()
