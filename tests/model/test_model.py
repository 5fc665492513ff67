import copy
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import convolt
from convolt import Adam, Conv, Dense, MaxPool, Model, Normalization, Residual, ResizeRule
from convolt.data.fingerprints import Fingerprints
from convolt.graph import Program, gradients, reduce_sum
from convolt.model.experience import Experience

from toy import SHAPE, convnet, linear, same_weights, stripes

X, Y = stripes()


@pytest.fixture(scope="module")
def trained():
    model = convnet()
    model.fit(
        X, np.array(["top", "middle", "bottom"])[Y], epochs=8, batch_size=8, optimizer=Adam(0.02)
    )
    return model


def test_import_is_light():
    code = "import sys, convolt; convolt.__version__; assert 'numpy' not in sys.modules\n"
    code += "import convolt.report.predictions; assert 'convolt.data.layouts' not in sys.modules\n"
    code += "convolt.Model\n"
    code += "assert not {'rich.console', 'matplotlib', 'jax', 'mpi4py'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    with pytest.raises(AttributeError, match="Did you mean 'MaxPool'"):
        convolt.MaxPool2D  # noqa: B018


def test_outputs_are_those_of_the_weights_on_scaled_and_normalised_pixels():
    model = linear(normalization=Normalization(0.5, 0.25))
    kernel, bias = model.weights.values()
    expected = ((X / 255 - 0.5) / 0.25).reshape(len(X), -1) @ kernel + bias
    for x in (X, X.astype(np.uint16) * 257, X / 255):
        assert_allclose(model(x), expected, atol=1e-5)


def test_outputs_do_not_depend_on_how_many_are_asked_for(trained):
    many = trained(np.tile(X, (7, 1, 1, 1)))
    for count in (1, 3, 48):
        assert_allclose(trained(X[:count]), many[288 : 288 + count], atol=1e-5)
    assert trained.predict(X[:0]).shape == (0,)
    assert trained.predict_proba(X[:0]).shape == (0, 3)


def test_labels_come_back_as_they_were_given(trained):
    assert trained.classes.tolist() == ["bottom", "middle", "top"]
    assert_array_equal(trained.predict(X), np.array(["top", "middle", "bottom"])[Y])
    assert trained.evaluate(X, 2 - Y).accuracy == 1
    with pytest.raises(ValueError, match="'left' is not among"):
        trained.evaluate(X[:1], ["left"])


def test_evaluation_has_the_loss_of_the_probabilities(trained):
    probabilities = trained.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    expected = -np.log(probabilities[np.arange(len(X)), Y]).mean()
    assert trained.evaluate(X, Y).loss == pytest.approx(expected, rel=1e-4)


def test_files_folders_images_and_arrays_get_the_same_answer(trained, tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    for path, picture in zip(paths, X, strict=False):
        Image.fromarray(picture[..., 0]).resize((15, 12)).save(path)
    expected = trained.predict_proba(tmp_path)
    images = [Image.open(path).copy() for path in paths]
    arrays = [convolt.read_image(path) for path in paths]
    for several in (paths, iter(paths), np.array(paths, str), images, arrays):
        assert_array_equal(trained.predict_proba(several), expected)
    for one in (paths[0], str(paths[0]), images[0], arrays[0]):
        assert_allclose(trained.predict_proba(one), expected[:1], atol=1e-6)
    with pytest.raises(ValueError, match=r"\(3, 12, 15, 3\)"):
        trained.predict(np.stack(arrays))
    for_photos = copy.deepcopy(trained)
    for_photos.resize = ResizeRule()
    assert_array_equal(for_photos.predict_proba(np.stack(arrays)), expected)


@pytest.mark.parametrize("mode", ["L", "RGBA"])
def test_a_model_with_a_rule_resizes_any_array_of_a_picture(mode):
    image = Image.fromarray(X[0, ..., 0]).resize((15, 12)).convert(mode)
    model, array = linear(resize=ResizeRule()), np.array(image)
    for x in (array, [array], np.atleast_3d(array)[None]):
        assert_array_equal(model.inputs(x), model.inputs(image))
    with pytest.raises(ValueError, match="has shape"):
        linear().inputs(array)
    with pytest.raises(ValueError, match="reshape"):
        model.inputs(X.reshape(48, 36))


def test_probabilities_of_more_rows_than_a_block():
    model = Model([Dense(1000)], (2,))
    x = np.random.default_rng(0).normal(size=(1500, 2))
    powers = np.exp(model(x))
    assert_allclose(model.predict_proba(x), powers / powers.sum(1, keepdims=True), rtol=1e-5)


def test_eight_bit_pixels_reach_a_twelve_bit_model_on_its_scale():
    model = linear()
    model.fit(X.astype(np.uint16) * 16, Y)
    assert_allclose(model(X), model(np.rint(X * (4095 / 255)).astype(np.uint16)), atol=1e-6)


def test_training_mode_and_gradients_change_nothing(trained):
    before = trained.state.engine.read()
    outputs = trained(X, training=True)
    loss, slopes = trained.gradients(X, Y)
    assert same_weights(before, trained.state.engine.read())
    assert not np.allclose(outputs, trained(X))
    powers = np.exp(outputs)
    probabilities = powers / powers.sum(axis=1, keepdims=True)
    assert loss == pytest.approx(-np.log(probabilities[np.arange(len(X)), Y]).mean(), rel=1e-4)
    assert_allclose(slopes["dense1.bias"], (probabilities - np.eye(3)[Y]).mean(axis=0), atol=1e-5)
    assert list(slopes) == [x for x in trained.weights if not x.endswith(("mean", "variance"))]


def test_activations_and_features(trained):
    activations = trained.activations(X[:3])
    assert list(activations) == ["conv1", "batch_norm1", "max_pool1", "dropout1", "dense1"]
    assert_allclose(activations["dense1"], trained(X[:3]), atol=1e-5)
    assert_allclose(trained.embed(X[:3]), activations["max_pool1"].reshape(3, -1), atol=1e-5)


def test_a_traced_program_runs_on_the_weights():
    model = linear()
    trace = model.trace()
    program = Program({"slope": gradients(trace.output, [trace.input])[0]})
    slope = model.run(program, {"x": np.zeros((1, *SHAPE), np.float32)})["slope"]
    assert_allclose(slope.ravel(), model.weights["dense1.kernel"].sum(axis=1), atol=1e-6)


def test_outputs_without_rows_come_once_for_each_batch():
    model = linear()
    program = Program({"total": reduce_sum(model.trace().input)})
    totals = model.run(program, {"x": np.ones((300, *SHAPE), np.float32)})["total"]
    assert totals.tolist() == [128 * 36, 128 * 36, 44 * 36]


def test_weights_are_read_only_and_follow_the_seed():
    weights = linear().weights
    with pytest.raises(ValueError, match="read-only"):
        weights["dense1.bias"][0] = 1
    with pytest.raises(TypeError, match="set_weights"):
        weights["dense1.bias"] = np.ones(3)
    assert same_weights(pickle.loads(pickle.dumps(weights)), linear().weights)
    assert not same_weights(weights, linear(seed=1).weights)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("dense1.kernal", np.zeros((36, 3)), "Did you mean 'dense1.kernel'"),
        ("dense1.kernel", np.zeros((3, 36)), r"dense1.kernel' must be \(36, 3\), not \(3, 36\)"),
        ("dense1.kernel", np.full((36, 3), np.nan), "NaN"),
        ("dense1.kernel", np.full((36, 3), 1j), "complex"),
    ],
)
def test_one_wrong_weight_means_that_none_is_set(name, array, message):
    model = linear()
    with pytest.raises(ValueError, match=message):
        model.set_weights({"dense1.bias": [1, 2, 3], name: array})
    assert same_weights(model.weights, linear().weights)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": (None, 6, 6, 1)}, "input_shape"),
        ({"input_shape": (6, 0, 1)}, "input_shape"),
        ({"loss": "crosentropy"}, "Did you mean 'cross_entropy'"),
        ({"classes": ["a", "a", "b"]}, "3 different"),
        ({"classes": ["a", "b"]}, "3 different"),
        ({"classes": ["a", None, "b"]}, "3 different"),
        ({"layers": [Dense]}, "not the class Dense"),
        ({"normalization": (0, 1)}, "like Normalization"),
        ({"resize": "crop"}, "like ResizeRule"),
        ({"threads": 0}, "threads"),
        ({"normalization": Normalization((0, 0, 0))}, "1 channels"),
    ],
)
def test_wrong_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Model(**{"layers": [Dense(3)], "input_shape": SHAPE, **options})


def test_a_wrong_device_is_not_blamed_on_the_file(tmp_path):
    linear().save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"^device must be"):
        convolt.load(tmp_path / "model", device="cuda")


def test_weights_that_cannot_fit_are_refused():
    with pytest.raises(MemoryError, match="GiB"):
        Model([Dense(10**7)], (1000, 1000, 3))


def test_a_model_may_end_in_any_layer():
    model = Model([MaxPool(3)], SHAPE)
    assert_allclose(model(X[:1]), X[:1].reshape(1, 2, 3, 2, 3, 1).max(axis=(2, 4)) / 255, 1e-6)
    assert model.classes is None
    with pytest.raises(ValueError, match="no probabilities"):
        model.predict_proba(X[:1])


def test_summary_counts_parameters_and_multiply_adds():
    minimal = Model([Conv(8, 5, activation="relu"), MaxPool(2), Dense(10)], (28, 28, 1))
    summary = minimal.summary()
    assert summary.parameters == 15_898
    assert [row.multiply_adds for row in summary.rows] == [28 * 28 * 8 * 25, 0, 14 * 14 * 8 * 10]
    assert all(text in summary for text in ("15,898", "14×14×8", "activation='relu'"))
    assert "<td" in minimal._repr_html_()
    depthwise = Model([Residual([Conv(4, 3, groups=4, bias=False)])], (5, 5, 4)).summary()
    assert (depthwise.parameters, depthwise.multiply_adds) == (36, 900)


def test_profile_names_layers_and_changes_nothing():
    model = convnet()
    profile = model.profile(batch_size=8)
    assert {"conv1", "dense1"} <= {kernel.layer for kernel in profile.kernels}
    assert "GFLOP/s" in profile
    assert same_weights(model.weights, convnet().weights)


def test_a_profile_fits_a_screen_unless_it_is_detailed():
    model = Model([*(Conv(4, 3, activation="relu") for _ in range(12)), Dense(2)], (6, 6, 4))
    short, long = (model.profile(batch_size=2, detailed=x) for x in (False, True))
    assert len(short.splitlines()) <= 24
    assert len(long.cells) == len(long.kernels) + 1
    shares = [float(row[3].rstrip("%")) for row in short.cells if row[0] == "all"]
    assert sum(shares) == pytest.approx(100, abs=0.6)


def test_a_new_head_keeps_the_rest(trained):
    other = trained.with_head(["cat", "dog"])
    assert other.classes.tolist() == ["cat", "dog"]
    assert other.weights["dense1.kernel"].shape == (36, 2)
    assert_array_equal(other.embed(X[:3]), trained.embed(X[:3]))


def test_slices_make_up_the_whole():
    model = convnet(normalization=Normalization(0.5, 0.25), seed=3)
    model.set_weights({"dense1.bias": [1, 2, 3]})
    trunk, tail = model.slice(0, 3), model.slice(3)
    assert_allclose(tail(trunk(X[:1])), model(X[:1]), atol=1e-5)
    assert list(tail.weights) == ["dense1.kernel", "dense1.bias"]


def test_calibration_softens_an_overconfident_model_and_keeps_its_labels(trained):
    model, noisy = copy.deepcopy(trained), np.where(np.arange(len(Y)) % 3, 2 - Y, Y)
    assert model.calibrate(X, noisy) > 1
    powers = np.exp(model(X) / model.temperature)
    assert_allclose(model.predict_proba(X), powers / powers.sum(1, keepdims=True), atol=1e-5)
    assert_array_equal(model.predict(X), trained.predict(X))


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: x.to("cpu")]
)
def test_a_copy_trains_on_alone_and_alike(clone):
    model = convnet()
    model.fit(X, Y, batch_size=8)
    other, before = clone(model), model.weights
    other.fit(X, Y, batch_size=8)
    assert same_weights(model.weights, before)
    model.fit(X, Y, batch_size=8)
    assert same_weights(model.weights, other.weights)


def test_threads_can_share_a_model(trained):
    batches = [X[start : start + 1 + start % 7] for start in range(40)]
    expected = [trained(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        for result, wanted in zip(pool.map(trained, batches), expected, strict=True):
            assert_array_equal(result, wanted)


def test_threads_that_fit_one_model_take_turns():
    model, alone, inside = linear(), linear(), threading.Event()

    def first():
        model.fit(X, Y, epochs=200, optimizer=Adam(), callbacks=[lambda *_: inside.set()])

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(first)
        assert inside.wait(60)
        model.fit(X, Y, optimizer="sgd")
        other.result()
    alone.fit(X, Y, epochs=200, optimizer=Adam())
    alone.fit(X, Y, optimizer="sgd")
    assert same_weights(model.weights, alone.weights)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["spawn"] + ["fork"] * (sys.platform != "win32"))
def test_other_processes_can_use_a_model(trained, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_array_equal(pool.apply_async(trained, [X]).get(120), trained(X))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_fork_does_not_inherit_another_threads_lock(trained):
    with ThreadPoolExecutor(1) as other:
        other.submit(trained.state.engine.lock.acquire).result()
        child = multiprocessing.get_context("fork").Process(target=trained, args=[X], daemon=True)
        child.start()
        other.submit(trained.state.engine.lock.release).result()
    child.join(120)
    assert child.exitcode == 0


def test_a_record_of_training_pictures_grows_with_each_fit():
    model, x = linear(), np.random.default_rng(0).integers(0, 256, (30, *SHAPE), np.uint8)
    model.experience = Experience(Fingerprints.of(x[:10]))
    model.fit(x, np.arange(30) % 3, rows=range(10, 20))
    assert model.experience.fingerprints.contains(x).tolist() == [True] * 20 + [False] * 10
