import numpy as np
import pytest
from scenes import grainy, pixels, resaved, scenes

from convolt.data import DEMO, load_dataset
from convolt.data.fingerprints import Fingerprints


def test_pictures_are_known_after_saving_again_and_new_ones_are_not():
    x = scenes(300)
    known = Fingerprints(Fingerprints.of(x).array)
    assert known.array.shape == (300, 8)
    assert known.contains(x).all()
    assert known.contains(grainy(x, 0.6)).all()
    assert known.contains(x.astype(np.float32) / 255).all()
    assert known.contains(resaved(x, 95)).mean() > 0.9
    assert not known.contains(scenes(1000, 1)).any()
    assert not known.contains(pixels(x * 0.8)).any()


def test_new_clothes_are_not_claimed():
    data = load_dataset(DEMO, validation=0)
    assert not Fingerprints.of(data.train.pictures).contains(data.test.pictures).any()


def test_new_parts_under_a_fixed_camera_are_not_claimed():
    x = scenes(1).repeat(400, axis=0)
    x[np.arange(400), np.arange(400) // 20, np.arange(400) % 20] = 0  # One speck on each.
    x = np.random.default_rng(0).permutation(grainy(x, 1))
    assert Fingerprints.of(x[:200]).contains(x).tolist() == [True] * 200 + [False] * 200


@pytest.mark.filterwarnings("error")
def test_what_no_sketch_tells_apart_is_known_exactly():
    x = np.zeros((10, 32, 32, 1), np.float32)
    x[2:4], x[4:6, ::2, ::2], x[6:8, 0, 0], x[8:, 0, 0] = 0.5, 1, np.nan, 1e30
    x[1::2, 5, 5] += 1e-3
    x[5, 5, 5], x[9] = 1e-7, 1e30
    known = Fingerprints.of(np.concatenate([x[::2], x[4:5] + np.float32(1e-7)]))
    assert known.contains(x).tolist() == [True, False] * 5


def test_rows_that_are_no_pictures():
    rows = np.arange(12.0).reshape(6, 2)
    assert Fingerprints.of(rows[:2]).contains(rows).tolist() == [True] * 2 + [False] * 4


def test_fine_tuning_adds_to_them():
    x = scenes(30)
    nothing, first = Fingerprints.of(x[:0]), Fingerprints.of(x[:10])
    assert not nothing.contains(x).any()
    assert first.contains(x[:0]).shape == (0,)
    both = nothing | first | first | Fingerprints.of(x[10:20])
    assert len(both) == 20
    assert both.contains(x).tolist() == [True] * 20 + [False] * 10


def test_the_saved_format_stays_readable():
    i, j = np.mgrid[:32, :40]
    picture = np.stack([i * j % 251, 5 * i + j, (i - 9) ** 2 // 3], axis=-1).astype(np.uint8)[None]
    saved = np.frombuffer(bytes.fromhex("f36dfed733b07e7b"), np.uint8).reshape(1, 8)
    assert Fingerprints(saved).contains(grainy(picture, 0.5)).all()


@pytest.mark.parametrize("array", [np.zeros((3, 8)), np.zeros(8, "u1"), np.zeros((3, 4), "u1")])
def test_a_malformed_array_is_refused(array):
    with pytest.raises(ValueError, match="rows of 8 bytes"):
        Fingerprints(array)


@pytest.mark.filterwarnings("error")
def test_arbitrary_bytes_claim_nothing(noise):
    assert not Fingerprints(noise(5000, 8)).contains(scenes(50)).any()
