"""`load` on ONNX files: what it takes for granted, what it refuses, and Convolt's own exports."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import convolt
from convolt import nn
from convolt.interchange.onnx.operators import OPERATORS
from convolt.interchange.onnx.reading import FOLDED

from needs import needs_links
from onnx_files import answers, classifier, written

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8)
FLOATS = (PIXELS / 255).astype("f")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def first(x):
    return np.moveaxis(x, -1, 1).astype("f")


def test_an_imported_model_is_an_ordinary_one(path):
    model = convolt.load(classifier(path, "1,3,8,8"))
    np.testing.assert_allclose(model(FLOATS)[3:4], answers(path, first(FLOATS[3:4])), rtol=1e-4)
    assert [str(x).partition("(")[0] for x in model.layers] == [
        *("Conv", "BatchNorm", "GlobalAvgPool", "Dense")
    ]
    assert "conv1" in model.profile(2)
    tuned = model.with_head(["a", "b"])
    tuned.freeze("conv1")
    history = tuned.fit(FLOATS, list("ababa"), epochs=3, optimizer=nn.SGD(0.1))
    assert history["loss"][-1] < history["loss"][0]
    same = {name for name, x in tuned.weights.items() if np.array_equal(x, model.weights[name])}
    assert same == {"conv1.kernel"}


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.predict(PIXELS),
        lambda model: model.predict(Image.fromarray(PIXELS[0])),
        lambda model: model.fit(PIXELS, [0, 1, 2, 3, 0], augment=convolt.Augmentation(flip=True)),
    ],
)
@pytest.mark.parametrize("copy", [None, "save", "export"])
def test_pixels_are_refused_until_their_preparation_is_known(path, use, copy):
    model = convolt.load(classifier(path))
    if copy:
        getattr(model, copy)(path)
        model = convolt.load(path)
    with pytest.raises(ValueError, match="does not say how pictures are prepared"):
        use(model)
    model.normalization = "imagenet"
    use(model)


@pytest.mark.parametrize(
    ("normalization", "prepared"),
    [
        ("imagenet", (FLOATS - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)),
        ("inception", PIXELS / 127.5 - 1),
        ("caffe", PIXELS[..., ::-1] - np.array([103.939, 116.779, 123.68])),
        ("0-255", PIXELS),
        (nn.Normalization(0.25, 2), (FLOATS - 0.25) / 2),
    ],
)
def test_conventions(path, normalization, prepared):
    found = convolt.load(classifier(path), normalization=normalization)(PIXELS)
    np.testing.assert_allclose(found, answers(path, first(prepared)), rtol=1e-3)


@pytest.mark.parametrize(
    ("last", "task"), [("Softmax", "classification"), ("Sigmoid", "multilabel")]
)
def test_probabilities_are_those_of_the_file(path, last, task):
    model = convolt.load(classifier(path, last=last), classes=list("abcd"))
    assert (model.task.name, model.classes.tolist()) == (task, list("abcd"))
    np.testing.assert_allclose(model.predict_proba(FLOATS), answers(path, first(FLOATS)), rtol=1e-4)


def test_probabilities_that_are_worked_on_get_no_second_softmax(path):
    body = "e = Exp(x)  s = ReduceSum(e, one)  a = Div(e, s)  b = Softmax(a)  y = Mean(a, b)"
    x = FLOATS[:, 0, 0]
    wanted = answers(written(path, body, "N,3", one=[1]), x)
    np.testing.assert_allclose(convolt.load(path).predict(x), wanted, rtol=1e-5)
    model = convolt.load(path, task="classification")
    np.testing.assert_allclose(model.predict_proba(x), wanted, rtol=1e-5)


def test_unsupported_operators_are_all_named_unless_the_output_needs_none(path):
    written(path, "a = Relu(x)  b = Sin(a)  c = my.Thing(b)  d = Sin(c)  y = NonZero(d)", "N,3")
    with pytest.raises(ValueError, match=r"operators NonZero, Sin \(2 times\), my.Thing$"):
        convolt.load(path)
    assert convolt.load(path, outputs="a").layers == (nn.Activation("relu"),)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu<leak=0.5>(x)", "in its Relu 'y'.*leak"),
        ("y = Add(x, missing)", "'missing'"),
        ("c = ConstantOfShape(huge)  y = Add(x, c)", "grow past the limit"),
        ("c = Range(0.0, 1000000000000.0, 1.0)  y = Add(x, c)", "grow past the limit"),
        ("y = Expand(x, huge)", "for one sample"),
        ('y = Resize(x, "", far)', "not of 1 to 65,536"),
        ("y = Reshape(x, huge)", "cannot reshape"),
    ],
)
def test_a_wrong_or_huge_graph_is_refused(path, body, message):
    written(path, body, "N,1", huge=[1, 10**12], far=np.array([1, 1e12], "f"))
    with pytest.raises((ValueError, MemoryError), match=message):
        convolt.load(path)


def test_an_old_opset_is_refused(path):
    with pytest.raises(ValueError, match="opset 9 is older than 11"):
        convolt.load(written(path, "y = Relu(x)", opset=9))


def test_a_damaged_file_is_refused_or_read(path):
    whole, rng, refused = classifier(path).read_bytes(), np.random.default_rng(0), 0
    for number in range(300):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(len(whole), size=2)] = rng.integers(256, size=2)
        path.write_bytes(damaged.tobytes() if number % 10 else whole[: number * 4])
        try:
            convolt.load(path)
        except ValueError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 100


@pytest.fixture
def external(tmp_path):
    """A file whose weights lie beside it, and a function that says where they lie instead."""
    path = tmp_path / "inner" / "model.onnx"
    path.parent.mkdir()
    model = onnx.load(classifier(path))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)

    def moved(location):
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = str(location)
        path.write_bytes(model.SerializeToString())
        return path

    return moved


def test_external_weights_come_only_from_the_files_folder(external, tmp_path):
    path = external("weights")
    np.testing.assert_allclose(convolt.load(path)(FLOATS), answers(path, first(FLOATS)), rtol=1e-4)
    (tmp_path / "weights").write_bytes(data := path.with_name("weights").read_bytes())
    path.with_name("short").write_bytes(data[:-1])
    for location, message in [
        ("../weights", "outside its folder"),
        (tmp_path / "weights", "outside its folder"),
        ("other", "is missing"),
        ("short", "cut off"),
    ]:
        with pytest.raises(ValueError, match=message):
            convolt.load(external(location))


@needs_links
def test_a_link_does_not_lead_out_of_the_folder(external, tmp_path):
    path = external("link")
    path.with_name("link").symlink_to(path.with_name("weights").rename(tmp_path / "weights"))
    with pytest.raises(ValueError, match="outside its folder"):
        convolt.load(path)


@pytest.fixture
def own(path):
    body = nn.Residual([nn.Conv(3, 3), nn.BatchNorm(activation="silu"), nn.SqueezeExcite(2)])
    rule = convolt.ResizeRule("crop", keep=0.9)
    model = convolt.Model([body, nn.Dense(2)], (8, 8, 3), normalization="imagenet", resize=rule)
    model.fit(PIXELS, list("ababa"))
    model.temperature, model.notes["from"] = 2.0, "a test"
    model.export(path)
    return model


def test_an_export_comes_back_whole(own, path, tmp_path):
    own.save(tmp_path / "before")
    convolt.load(path).save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    with pytest.raises(ValueError, match="says how its pictures are prepared"):
        convolt.load(path, normalization="imagenet")


def test_an_export_holds_its_kernels_once(path):
    model = convolt.Model([nn.Conv(64, 5), nn.Conv(64, 3), nn.Dense(10)], (8, 8, 3))
    model.export(path)
    assert path.stat().st_size < 1.05 * 4 * model.summary().parameters


def test_an_export_that_was_edited_is_read_from_its_graph(own, path):
    proto = onnx.load(path)
    bias = proto.graph.initializer[-2]
    bias.raw_data = (onnx.numpy_helper.to_array(bias) + np.float32([1, 0])).tobytes()
    onnx.save(proto, path)
    model = convolt.load(path)
    np.testing.assert_allclose(model.predict_proba(PIXELS), answers(path, FLOATS), rtol=1e-4)
    assert abs(model.predict_proba(PIXELS) - own.predict_proba(PIXELS)).max() > 0.01
    assert (model.classes.tolist(), model.resize) == (["a", "b"], own.resize)


def test_an_export_needs_none_of_the_users_classes(path, python):
    @dataclass(frozen=True)
    class Cube(nn.Layer):
        def forward(self, x, scope):
            return x**3

    convolt.Model([Cube()], (2,), loss="mse").export(path)
    assert (
        python(f"import convolt; print(convolt.load({str(path)!r})([[2.0, 3]]))") == "[[ 8. 27.]]"
    )


def test_the_docs_list_the_operators():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text("utf-8")
    rows = re.findall(
        r"^\|.*?\|(.*?)\|", page.partition("## Operators")[2].partition("\n## ")[0], re.M
    )
    *general, constant = (re.findall(r"`(\w+)`", row) for row in rows)
    assert {name for row in general for name in row} == OPERATORS.keys()
    assert set(constant) == FOLDED - OPERATORS.keys()


def test_heads_whose_scores_are_added_are_all_renewed(path):
    body = """
        a = Conv(x, w)  b = Relu(a)  low = Conv(b, u)  c = Conv(b, v)  d = Relu(c)
        high = Conv(d, t)  y = Add(low, high)
    """
    shapes = {"w": (4, 3, 1, 1), "u": (4, 4, 1, 1), "v": (4, 4, 1, 1), "t": (4, 4, 1, 1)}
    model = convolt.load(written(path, body, **shapes))
    tuned = model.with_head(2)
    assert tuned(FLOATS).shape == (5, 8, 8, 2)
    assert sum(np.array_equal(x, model.weights[name]) for name, x in tuned.weights.items()) == 2


@pytest.mark.parametrize(("last", "added"), [("HardSwish(a)", 1), ("Add(a, a)", 1), ("Relu(a)", 0)])
def test_a_backbone_gains_a_head_and_loses_no_layer(path, last, added):
    body = f"a = Conv(x, w)  b = {last}  c = GlobalAveragePool(b)  y = Flatten(c)"
    model = convolt.load(written(path, body, w=(64, 3, 1, 1)))
    np.testing.assert_allclose(model(FLOATS), answers(path, first(FLOATS)), 1e-4, 1e-6)
    assert (model.classes is None) == added
    shapes = [x.shape for x in model.with_head(2).weights.values()]
    assert shapes == ([(1, 1, 3, 64), (64, 2), (2,)] if added else [(1, 1, 3, 2)])
