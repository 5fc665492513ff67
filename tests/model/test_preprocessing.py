import numpy as np
import pytest
from numpy.testing import assert_array_equal

from toy import SHAPE, linear, stripes

pd = pytest.importorskip("pandas")
X, Y = stripes()
FLOATS = np.float32(X / 255)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=0)[::2],
        lambda x: x.astype(x.dtype.newbyteorder(">")),
        lambda x: x[..., 0],
        unaligned,
        list,
        lambda x: pd.Series(list(x)),
    ],
)
@pytest.mark.parametrize("x", [X, X.astype(np.uint16), FLOATS])
def test_every_layout_gives_the_same_table(form, x):
    table = linear().inputs(form(x))
    assert_array_equal(table, x, strict=True)
    assert table.flags.c_contiguous
    assert table.flags.aligned


@pytest.mark.parametrize("x", [X / 255, FLOATS.tolist()])
def test_other_numbers_become_float32(x):
    assert_array_equal(linear().inputs(x), FLOATS, strict=True)


def test_memory_maps_are_read_in_place_or_converted_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("convolt.data.memory._LARGEST_IN_MEMORY", 0)
    np.save(tmp_path / "pixels.npy", X)
    np.save(tmp_path / "doubles.npy", X / 255)
    pixels, doubles = (np.load(tmp_path / f"{x}.npy", mmap_mode="r") for x in ("pixels", "doubles"))
    assert np.shares_memory(linear().inputs(pixels), pixels)
    converted = linear().inputs(doubles)
    assert isinstance(converted, np.memmap)
    assert_array_equal(converted, FLOATS)


def with_value(value):
    x = X / 255
    x[17, 2, 3] = value
    return x


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.transpose(0, 3, 1, 2), "NCHW"),
        (X[:, 1:], r"\(48, 5, 6, 1\), but the model takes \(N, 6, 6, 1\)"),
        (X.reshape(48, 36), "reshape"),
        (X[0], r"x\[None\]"),
        (with_value(np.nan), "sample 17 of x holds NaN"),
        (with_value(-np.inf), "sample 17"),
        (with_value(1e300), "sample 17"),
        (np.ma.masked_invalid(with_value(np.nan)), "masked"),
        (X.astype(np.int64), "may or may not be pixels"),
        (X * 1j, "complex"),
        ([FLOATS[0], FLOATS[1, 1:]], "differ in shape"),
        ([X[0], FLOATS[1]], "mixes float32 and uint8"),
        (pd.Series([X[0], X[1].astype(np.uint16)]), "mixes uint16 and uint8"),
        (None, "real numbers"),
    ],
)
def test_wrong_input_is_refused_with_its_cause(x, message):
    with pytest.raises(ValueError, match=message):
        linear()(x)


@pytest.mark.parametrize(
    ("learned", "given", "message"),
    [
        (X, np.float32(X), "divide by 255"),
        (FLOATS, np.float32(X), "divide by 255"),
        (np.float32(X), X, "trained on much larger floats"),
    ],
)
def test_another_scale_than_in_training_is_refused(learned, given, message):
    model = linear()
    with pytest.raises(ValueError, match=message):
        model.fit(learned, Y, validation=(given, Y))
    model.fit(learned, Y, batch_size=8)
    with pytest.raises(ValueError, match=message):
        model.predict(given)


def test_outliers_are_not_another_scale():
    model, spiked = linear(), with_value(1000)
    model.fit(FLOATS, Y, batch_size=8)
    kernel, bias = model.weights.values()
    np.testing.assert_allclose(model(spiked), spiked.reshape(48, -1) @ kernel + bias, atol=1e-3)
    sparse = np.zeros((48, *SHAPE), np.float32)
    sparse[:, 0, 0] = 200
    with pytest.raises(ValueError, match="divide by 255"):
        model(sparse)


def test_labels_may_be_a_pandas_column():
    model = linear()
    model.fit(X, pd.Series(Y, index=range(100, 148)).map({0: "a", 1: "b", 2: "c"}), batch_size=8)
    assert model.classes.tolist() == ["a", "b", "c"]
    assert model.pixels
    assert model.predict(np.zeros((0, *SHAPE), np.uint8)).shape == (0,)
