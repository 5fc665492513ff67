import numpy as np
import pytest

from convolt.data import from_arrays, load_dataset, open_dataset

LABELS = np.array([3, 1, 3, 2])


@pytest.fixture
def pictures(noise):
    """Smooth enough for the order of colours in a flat row to show."""
    return noise(4, 6, 6, 3, top=9) + np.uint8([0, 100, 200])


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(np.int64),
        lambda x: x.astype(">f8"),
        lambda x: x.tolist(),
        np.asfortranarray,
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: x.reshape(4, -1),
        lambda x: x.transpose(0, 3, 1, 2).reshape(4, -1),
    ],
)
def test_pixels_in_any_usual_form(pictures, form):
    loaded = load_dataset(from_arrays(form(pictures), LABELS), validation=0).train.pictures
    assert (loaded.dtype, loaded.flags.c_contiguous) == (np.uint8, True)
    assert np.array_equal(loaded, pictures)


@pytest.mark.parametrize("form", [lambda x: x / 255, lambda x: x - 100.0, lambda x: x > 50])
def test_other_numbers_are_taken_as_they_are(pictures, form):
    loaded = load_dataset(from_arrays(form(pictures), LABELS), validation=0).train.pictures
    assert loaded.dtype == np.float32
    np.testing.assert_allclose(loaded, form(pictures), rtol=1e-6)


def test_parts_share_one_scale(pictures):
    deep = pictures * 16.0
    data = load_dataset(from_arrays(deep, LABELS, test=(deep // 2, LABELS)), validation=0)
    assert np.array_equal(data.train.pictures // 2, data.test.pictures)


@pytest.mark.parametrize(
    "y", [LABELS * 1.0, LABELS[:, None], np.eye(4)[LABELS], LABELS.astype("O")]
)
def test_labels_in_any_usual_form(pictures, y):
    data = load_dataset(from_arrays(pictures, y), validation=0)
    assert (data.classes, data.train.labels.tolist()) == ([1, 2, 3], [2, 0, 2, 1])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones((2, 3, 3)), [0], "2 pictures"),
        (np.full((1, 3, 3), np.nan), [0], "NaN"),
        (np.ones((1, 3, 3)), [np.nan], "sample 0 of x is NaN"),
        (np.ones((2, 3, 3)), ["a", None], "missing"),
        (np.ones((1, 10)), [0], "no square"),
        (np.ones((0, 3, 3)), [], "must hold pictures"),
    ],
)
def test_faults_name_their_cause(x, y, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(from_arrays(x, y))


@pytest.mark.parametrize(
    ("keys", "parts"),
    [
        ("x y", ["all"]),
        ("arr_0 arr_1", ["all"]),
        ("X_train Y_train xTest yTest", ["train", "test"]),
        ("train_images train_labels val_images val_labels", ["train", "validation"]),
        ("images labels x_test y_test", ["train", "test"]),
        ("x_train y_train x_test", ["train"]),
    ],
)
def test_npz_keys(tmp_path, pictures, keys, parts):
    arrays = dict(zip(keys.split(), [pictures, LABELS] * 2, strict=False))
    np.savez(tmp_path / "a.npz", **arrays, classes=list("wxyz"))
    assert list(open_dataset(tmp_path).parts) == parts
    data = load_dataset(tmp_path / "a.npz", validation=0)
    assert data.classes == list("xyz")
    assert np.array_equal(data.train.pictures, pictures)


def test_npz_faults_name_the_file(tmp_path, pictures):
    path = tmp_path / "a.npz"
    np.savez(path, foo=pictures)
    with pytest.raises(ValueError, match=r"a\.npz must hold.*foo"):
        open_dataset(path)
    np.savez(path, x=pictures, y=LABELS.astype(object))
    with pytest.raises(ValueError, match=r"a\.npz.*pickle"):
        open_dataset(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"cannot read.*a\.npz"):
        open_dataset(path)


def test_an_archive_for_each_part_and_names_run_together(tmp_path, noise):
    np.savez(tmp_path / "train.npz", x=noise(4, 5, 5), y=[0, 1, 0, 1], classes=["a", "b"])
    np.savez(tmp_path / "test.npz", xtest=noise(2, 5, 5), ytest=[1, 1])
    data = load_dataset(tmp_path, validation=0)
    assert (data.classes, len(data.train), data.test.labels.tolist()) == (["a", "b"], 4, [1, 1])


def test_arrays_of_several_sizes_are_refused_by_name():
    pictures = [np.zeros((side, 8), np.uint8) for side in (8, 9)]
    with pytest.raises(ValueError, match="differ in size"):
        from_arrays(pictures, pictures)
