import numpy as np
import pytest

from convolt.data import DEMO, load_dataset
from convolt.data.appearance import appearance, negatives, value_range
from convolt.data.familiarity import FEWEST, Familiarity, sample_rows


def embed(pictures, width=128):
    """A random layer stands in for a network."""
    rows = pictures.reshape(len(pictures), -1).astype(np.float32)
    rows /= np.iinfo(pictures.dtype).max if pictures.dtype.kind == "u" else 1
    weights = np.random.default_rng(0).standard_normal((rows.shape[1], width), np.float32)
    return np.maximum(rows @ weights, 0)


def learn(pictures, width=128):
    return Familiarity.of(embed(pictures, width), pictures)


def share(familiarity, pictures, width=128):
    return familiarity.unfamiliar(embed(pictures, width), pictures).mean()


@pytest.fixture(scope="module")
def clothes():
    return np.array(load_dataset(DEMO, validation=0).train.pictures[:2000])


@pytest.fixture(scope="module")
def familiarity(clothes):
    return learn(clothes[:600])


FORMS = {
    "uint8": lambda x: x,
    "12 bits in 16": lambda x: x.astype(np.uint16) * 16,
    "floats far from 0": lambda x: x.astype(np.float32) * 3 - 1000,
    "two channels": lambda x: np.concatenate([x, x.swapaxes(1, 2)], axis=3),
    "five channels": lambda x: np.concatenate([x, x // 2, x, x[:, ::-1], x // 3], axis=3),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_own_pictures_are_familiar_and_others_are_not(clothes, form):
    familiarity = learn(form(clothes[:600]))
    assert share(familiarity, form(clothes[600:])) <= 0.03
    noise = np.random.default_rng(0).integers(0, 256, (20, 28, 28, 1), np.uint8)
    blank = np.stack([np.full((28, 28, 1), value, np.uint8) for value in (0, 128, 255)])
    for strangers in (noise, blank, 255 - clothes[600:700]):
        assert share(familiarity, form(strangers)) >= 0.95


def test_features_tell_what_pixels_do_not(clothes, familiarity):
    others = np.random.default_rng(0).permutation(embed(clothes[600:700]), axis=1)
    assert familiarity.unfamiliar(others, clothes[600:700]).mean() > 0.9


def test_features_of_negatives_tell_them_where_pixels_cannot():
    random = np.random.default_rng(0)
    pictures = random.integers(0, 256, (500, 12, 12, 1), np.uint8)
    own, inverted = 1 + random.random((2, 500, 64), np.float32)
    inverted[:, :8] += 0.7
    found = [
        Familiarity.of(own[:300], pictures[:300], negative_features=given)
        .unfamiliar(inverted[300:], 255 - pictures[300:])
        .mean()
        for given in (None, inverted[:300])
    ]
    assert found[0] + 0.2 < found[1]


def test_held_back_pictures_correct_for_learning_by_heart(clothes):
    random = np.random.default_rng(0)
    features = np.eye(128, dtype=np.float32)[np.arange(1000) % 4]
    features += random.random((1000, 128)) * np.where(np.arange(1000) < 300, 0.01, 0.04)[:, None]
    x = clothes[:1000]
    alone = Familiarity.of(features[:300], x[:300])
    corrected = Familiarity.of(features[:300], x[:300], None, features[300:310], x[300:310])
    assert alone.unfamiliar(features[310:], x[310:]).mean() > 0.5
    assert corrected.unfamiliar(features[310:], x[310:]).mean() < 0.05


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 3), (5, 5, 4), (70, 33, 3)])
@pytest.mark.parametrize("width", [1, 3, 5000])
@pytest.mark.parametrize("varied", [False, True])
def test_any_shape_survives_its_file(shape, width, varied):
    pictures = np.random.default_rng(0).integers(0, 256, (FEWEST, *shape), np.uint8) * varied
    features = np.random.default_rng(0).standard_normal((FEWEST, width), np.float32) * varied
    first = Familiarity.of(features, pictures, negative_features=features[::-1])
    second = Familiarity.from_arrays(first.arrays(), width, shape)
    assert np.array_equal(
        first.strangeness(-features, ~pictures), second.strangeness(-features, ~pictures)
    )
    assert second.unfamiliar(features, pictures).mean() < 0.3
    assert second.unfamiliar(features[:0], pictures[:0]).shape == (0,)


def test_too_few_pictures_give_no_record(clothes):
    assert learn(clothes[: FEWEST - 1]) is None


def test_a_picture_with_a_nan_is_unfamiliar(clothes, familiarity):
    pictures = clothes[:2] / np.float32(255)
    pictures[1, 9, 9] = np.nan
    assert familiarity.unfamiliar(embed(pictures), pictures).tolist() == [False, True]


def test_the_record_is_small(clothes):
    features = np.random.default_rng(0).standard_normal((400, 8192), np.float32)
    arrays = Familiarity.of(features, clothes[:400], np.arange(400)).arrays()
    assert sum(array.nbytes for array in arrays.values()) < 750_000


def test_a_lone_picture_is_not_kept(clothes):
    pictures = clothes[:100] // 4
    pictures[0] = 255  # It would make a cluster of its own, whose centre would be its thumbnail.
    features = embed(pictures)
    record = Familiarity.of(features, pictures, np.arange(100))
    assert record.layout_centres[:, :16].max() < 0.4
    assert record.basis.shape[1] <= 25


DAMAGE = {
    "lacks 'basis'": lambda arrays: arrays.pop("basis"),
    "unknown array 'extra'": lambda arrays: arrays.update(extra=arrays["span"]),
    "'basis'.*shape": lambda arrays: arrays.update(basis=arrays["basis"][1:]),
    "'usual'.*float32": lambda arrays: arrays.update(usual=arrays["usual"].astype(int)),
    "'limits'.*finite": lambda arrays: arrays.update(limits=arrays["limits"] * np.nan),
    "not positive": lambda arrays: arrays.update(spread=arrays["spread"] * 0),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_record_is_refused(familiarity, message):
    arrays = familiarity.arrays()
    DAMAGE[message](arrays)
    with pytest.raises(ValueError, match=message):
        Familiarity.from_arrays(arrays, 128, (28, 28, 1))


def test_the_sample_takes_rare_classes_whole():
    strata = np.repeat([0, 1, 2], [5000, 3, 40])
    rows = sample_rows(len(strata), strata, 100)
    assert np.bincount(strata[np.unique(rows)]).tolist() == [57, 3, 40]


def test_a_reversed_span_describes_the_negatives(clothes):
    pictures = clothes[:10] // 2 + 20
    span = value_range(pictures)
    direct, reversed_ = appearance(negatives(pictures), span), appearance(pictures, span[::-1])
    np.testing.assert_allclose(direct.look, reversed_.look, atol=0.05)
    np.testing.assert_allclose(direct.layout, reversed_.layout, atol=1e-3)
