"""Networks that are no list: skip connections, shared layers, several inputs and outputs."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import convolt
from convolt import (
    SGD,
    Adam,
    Add,
    Augmentation,
    BatchNorm,
    Block,
    Concatenate,
    Conv,
    Dense,
    EarlyStopping,
    GlobalAvgPool,
    Input,
    Model,
    Normalization,
    Residual,
)

from toy import SHAPE, same_weights, stripes

X, Y = stripes()
EXTRA = np.float32(np.random.default_rng(0).normal(size=(len(X), 2)))
NAMES, SIZES = np.array(["top", "middle", "bottom"])[Y], np.float32(Y + EXTRA[:, 0])


def skipping():
    x = Input(SHAPE)
    first = Conv(4, 3, activation="relu")(x)
    return Model(x, Dense(3)(first + Conv(4, 3)(first)))


def twins():
    a, b = Input(SHAPE), Input(SHAPE)
    shared = Block([Conv(4, 3), BatchNorm(activation="relu"), GlobalAvgPool()], name="trunk")
    return Model([a, b], Dense(1)(shared(a) - shared(b)), loss="mse")


def two_heads(**options):
    picture, extra = Input(SHAPE, name="picture"), Input((2,), name="extra")
    features = Concatenate()([Dense(8, activation="tanh")(picture), extra])
    outputs = {"band": Dense(3)(features), "size": Dense(1)(features)}
    return Model(inputs=[picture, extra], outputs=outputs, loss={"size": "mse"}, **options)


def test_a_skip_connection_learns_as_the_same_list_does():
    graph, listed = (
        skipping(),
        Model([Conv(4, 3, activation="relu"), Residual([Conv(4, 3)]), Dense(3)], SHAPE),
    )
    listed.set_weights(dict(zip(listed.weights, graph.weights.values(), strict=True)))
    for model in (graph, listed):
        model.fit(X, Y, batch_size=8, optimizer=SGD(0.1), augment=Augmentation(shift=1))
    assert_allclose(graph(X), listed(X), atol=1e-5)
    assert "Add() of conv1, conv2" in graph.summary()


def test_a_shared_layer_has_one_set_of_weights_and_the_gradients_of_both_uses():
    a, b, shared = Input((2,)), Input((2,)), Dense(1, bias=False)
    model = Model([a, b], shared(a) + 2 * shared(b), loss="mse")
    (kernel,), x = model.weights.values(), [EXTRA, EXTRA[::-1].copy()]
    both = x[0] + 2 * x[1]
    assert_allclose(model(x), both @ kernel, atol=1e-5)
    (slope,) = model.gradients(x, SIZES)[1].values()
    assert_allclose(slope, 2 * both.T @ (both @ kernel - SIZES[:, None]) / len(both), rtol=1e-4)
    assert model.summary().parameters == 2


def test_a_shared_batch_norm_averages_what_both_uses_saw():
    model, other = twins(), X // 2
    model.fit([X, other], SIZES, batch_size=len(X), optimizer=SGD(0))
    seen = model.activations([X, other])
    means = [seen[f"{name}.conv1"].mean(axis=(0, 1, 2)) for name in ("trunk", "trunk-2")]
    assert_allclose(model.weights["trunk.batch_norm1.mean"], np.mean(means, axis=0), atol=1e-5)


def test_freezing_either_use_freezes_a_shared_layer():
    model = twins()
    before = model.weights
    model.freeze("trunk-2")
    model.fit([X, X[::-1]], SIZES)
    changed = [name for name, old in before.items() if not np.array_equal(old, model.weights[name])]
    assert changed == ["dense1.kernel", "dense1.bias"]


def test_several_inputs_and_outputs_go_by_place_or_by_name():
    model = two_heads(loss_weights={"size": 0.5})
    history = model.fit(
        {"extra": EXTRA, "picture": X},
        [NAMES, SIZES],
        epochs=40,
        batch_size=8,
        optimizer=Adam(0.02),
        validation=0.2,
        class_weights={"band": "balanced"},
        callbacks=[EarlyStopping(40, monitor="validation_size_loss")],
    )
    assert history.keys()[:4] == ["loss", "band_loss", "band_accuracy", "size_loss"]
    last = history[-1]
    assert last["loss"] == pytest.approx(last["band_loss"] + last["size_loss"] / 2)
    band, size = predicted = model.predict([X, EXTRA])
    assert predicted["size"] is size
    assert_array_equal(band, NAMES)
    scores = model.evaluate([X, EXTRA], {"band": NAMES, "size": SIZES})
    assert scores["band"].accuracy == 1
    assert scores["size"].mean_absolute_error == pytest.approx(abs(size[:, 0] - SIZES).mean())
    assert scores["size"].mean_absolute_error < 0.2


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (skipping, [X]),
        (twins, [X, X[::-1]]),
        (lambda: two_heads(normalization={"extra": Normalization(1, 2)}), [X, EXTRA]),
    ],
)
def test_it_is_saved_copied_and_exported(build, x, tmp_path):
    runtime, model = pytest.importorskip("onnxruntime"), build()
    given, several = x if len(x) > 1 else x[0], len(model.description.outputs) > 1
    model.save(tmp_path / "model")
    expected = (model.predict if build is twins else model.predict_proba)(given)
    for other in (convolt.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (other.description, other.summary()) == (model.description, model.summary())
        assert same_weights(other.weights, model.weights)
    model.export(tmp_path / "model.onnx")
    floats = (np.float32(one / 255) if one.dtype == np.uint8 else one for one in x)
    feeds = dict(zip(model.description.inputs, floats, strict=True))
    found = runtime.InferenceSession(tmp_path / "model.onnx").run(None, feeds)
    for one, wanted in zip(found, expected if several else [expected], strict=True):
        assert_allclose(one, wanted, atol=1e-5)


@pytest.mark.parametrize("cut", ["conv2", "add1", "dense1", -1])
def test_what_crosses_a_cut_goes_from_the_trunk_to_the_tail(cut):
    model = skipping()
    assert_allclose(model.slice(cut)(model.slice(0, cut)(X)), model(X), atol=1e-5)


def test_a_new_head_is_for_the_first_output():
    model = two_heads()
    other = model.with_head(["a", "b"])
    assert (other.output_shape, other.classes["band"].tolist()) == (((2,), (1,)), ["a", "b"])
    assert_array_equal(other([X, EXTRA])["size"], model([X, EXTRA])["size"])


def test_an_input_that_crosses_a_cut_is_normalised_once():
    x = Input((2,))
    model = Model(x, Dense(2)(x) + x, normalization=Normalization(1, 2))
    assert_allclose(model.slice(1)(model.slice(0, 1)(EXTRA)), model(EXTRA), atol=1e-5)


def test_a_new_head_renews_all_that_it_feeds():
    x = Input((2,))
    scores = BatchNorm()(Dense(3)(Dense(4)(x)))
    model = Model(x, {"band": scores, "twice": 2 * scores}, task={"twice": "regression"})
    model.freeze()
    other = model.with_head(5)
    assert other.weights["batch_norm1.mean"].shape == (5,)
    assert other.state.frozen == {"dense1"}
    assert [(x.name, x.shape) for x in other.task] == [
        ("classification", (5,)),
        ("regression", (5,)),
    ]


def test_a_new_head_keeps_a_task_that_was_chosen():
    model = Model([Dense(2)], (2,), task="regression", loss="bce")
    assert model.with_head(3).task.name == "regression"


def test_a_dict_changes_only_the_settings_that_it_names():
    model = two_heads(normalization=Normalization(1, 2))
    model.normalization = {"picture": None}
    assert model.normalization == (None, Normalization(1, 2))
    model.temperature = {"band": 2}
    assert model.temperature == (2, 1)
    with pytest.raises(ValueError, match="'size' is regression, which has no temperature"):
        model.temperature = 2


def test_calibration_is_for_those_outputs_that_have_classes():
    band, size = two_heads().calibrate([X, EXTRA], [Y, SIZES])
    assert band != size == 1


def test_the_validation_split_goes_by_the_pictures_and_not_by_a_small_input():
    flag, picture = Input((1,)), Input(SHAPE)
    model = Model([flag, picture], Dense(1)(Concatenate()([flag, Dense(2)(picture)])), loss="mse")
    x = np.random.default_rng(0).integers(0, 256, X.shape, np.uint8)
    flags = np.float32(np.arange(len(x)) % 2)
    history = model.fit([flags, x], flags * 1000, validation=0.5, optimizer=SGD(0))
    assert 0.2 < history["validation_loss"][0] / history["loss"][0] < 5  # Both flags on each side.


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("change", [{"flip": "both"}, {"shift": 8}, {"scale": 0.3}])
def test_masks_move_with_their_pictures(change, stride):
    blocks = np.random.default_rng(0).integers(0, 2, (32, 3, 3, 1))
    x, masks = (np.float32(np.kron(blocks, np.ones((1, n, n, 1)))) for n in (8, 8 // stride))
    model = Model([Conv(1, 1, stride=stride, init="identity")], x.shape[1:], loss="mse")
    history = model.fit(x, masks, epochs=2, optimizer=SGD(0), augment=Augmentation(**change))
    assert max(history["loss"]) <= (0 if stride == 1 else 0.1)  # Half a pixel cannot be matched.


def test_brightness_and_cutout_leave_masks_alone():
    x = np.ones((8, *SHAPE), np.float32)
    model = Model([Conv(1, 1, init="zeros")], SHAPE, loss="mse")
    augment = Augmentation(brightness=0.5, cutout=4)
    assert model.fit(x, x, optimizer=SGD(0), augment=augment)["loss"] == [1]


def test_an_input_cannot_take_the_name_of_an_exported_output(tmp_path):
    pytest.importorskip("onnx")
    x = Input((2,), name="output")
    with pytest.raises(ValueError, match="an output named 'output'"):
        Model(x, Dense(2)(x), loss="mse").export(tmp_path / "model.onnx")


def test_rows_may_be_any_view_of_an_array(tmp_path):
    one, other, rows = skipping(), skipping(), np.arange(len(X))[::2]
    one.fit(X, Y, rows=rows, checkpoint=tmp_path / "run")
    other.fit(X, Y, rows=rows.tolist())
    assert same_weights(one.weights, other.weights)


def shared_on_two_shapes(x):
    layer = Dense(2)
    return Model(x, layer(layer(x)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: Dense(2)(X), "a convolt.Input"),
        (lambda x: Dense(2)([x, x]), "join them with Add or Concatenate"),
        (lambda x: Add()(x), "call it on a list"),
        (lambda x: Conv(2, 3)(x) + Conv(3, 3)(x), r"\(N, 6, 6, 2\) and \(N, 6, 6, 3\)"),
        (lambda x: Model(x, Dense(2)(Input(SHAPE))), "the Inputs that the outputs come from"),
        (lambda x: Model([x, Input((2,))], Dense(2)(x)), "and no others"),
        (lambda x: Model(x, Dense(2, name="a")(Dense(2, name="a")(x))), "two layers are named"),
        (lambda x: Model(x), "Model: outputs must be"),
        (lambda x: Model([x, x], Dense(2)(x)), "once each"),
        (lambda x: Model(x, {"a": x, "validation": x}), "would pass for validation scores"),
        (lambda x: skipping()(x), "put its layers in a Block"),
        (lambda x: skipping().evaluate(X, Y, groups=["a", None] * 24), "sample 1 is missing"),
        (shared_on_two_shapes, r"shared.*\(36, 2\) in one use and \(2, 2\)"),
        (lambda x: two_heads(classes={"bnad": None}), "Did you mean 'band'"),
        (lambda x: two_heads()(X), "an entry for each of picture, extra"),
        (lambda x: two_heads()([X, EXTRA[1:]]), "picture has 48, extra has 47"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build(Input(SHAPE))
