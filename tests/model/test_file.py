import copy
import errno
import json
import math
import os
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import convolt
from convolt import Normalization, ResizeRule
from convolt.archive import write_archive

from toy import convnet, linear, same_weights, stripes

OLD = Path(__file__).parents[1] / "version-1" / "classifier.safetensors"
X, Y = stripes()


@pytest.fixture(scope="module", params=["version 1", "present"])
def file(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("file") / "model"
    convolt.load(OLD).save(path)
    return OLD if request.param == "version 1" else path


def description(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["convolt"])


def test_everything_about_a_model_is_saved(tmp_path):
    model = convnet(
        seed=5,
        classes=["猫", "b", "a"],
        resize=ResizeRule("pad"),
        normalization=Normalization(0.4, 2),
    )
    model.freeze("conv1")
    model.fit(X, Y, batch_size=8)
    model.temperature, model.notes = 1.5, {"by": "me"}
    model.save(tmp_path / "one")
    loaded = convolt.load(tmp_path / "one")
    for name in (
        "layers",
        "resize",
        "normalization",
        "history",
        "notes",
        "pixels",
    ):
        assert getattr(loaded, name) == getattr(model, name)
    assert (loaded.state.seed, loaded.state.frozen) == (5, {"conv1"})
    assert_array_equal(loaded.classes, model.classes)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    loaded.save(tmp_path / "two")
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()


def test_loaded_statistics_count_as_settled():
    model = convolt.load(OLD)
    before, seen = model.weights["batch_norm1.mean"], model.activations(X[:4])["conv1"]
    model.fit(X[:4], Y[:4], batch_size=4)
    expected = 0.9 * before + 0.1 * seen.mean(axis=(0, 1, 2))
    assert_allclose(model.weights["batch_norm1.mean"], expected, atol=1e-5)


def nested(depth):
    layers = []
    for _ in range(depth):
        layers = [{"type": "Block", "settings": {"layers": layers}}]
    return layers


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer"),
        ({"format": "checkpoint"}, "it is a checkpoint"),
        ({"layers": [{"type": "custom.Mine", "settings": {}}]}, "'Mine'"),
        ({"layers": [{"type": "os.system", "settings": {}}]}, "has no 'os.system'"),
        ({"layers": nested(100)}, "nested"),
        ({"input_shape": [60, 60, 1]}, "shape of 'dense1.kernel'"),
        ({"classes": ["x", "y", "z"]}, "checksum"),
        ({"history": 3}, "cannot load"),
    ],
)
def test_an_altered_description_is_refused(tmp_path, change, message):
    metadata = {"convolt": json.dumps(description(OLD) | change)}
    save_file(load_file(OLD), tmp_path / "model", metadata)
    with pytest.raises(ValueError, match=message):
        convolt.load(tmp_path / "model")


def test_a_changed_or_missing_byte_never_gives_another_model(file, tmp_path):
    whole, rng, path = file.read_bytes(), np.random.default_rng(0), tmp_path / "model"
    for place in rng.integers(0, len(whole), 150):
        flipped = whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="cannot load"):
                convolt.load(path)


def places(node):
    """Every (container, key) in a JSON value."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def test_any_description_gives_a_sound_model_or_a_clear_error(file, tmp_path):
    odd = [None, True, 0, -1, 2, 2**31, 10**30, 0.5, math.nan, math.inf, "", "relu", [], {}, [[1]]]
    rng, weights, refused = random.Random(0), load_file(file), 0
    cases = int(os.environ.get("CONVOLT_FUZZ_CASES", 300))
    for _ in range(cases):
        saved = description(file)
        del saved["checksum"]
        for _ in range(rng.randint(1, 3)):
            (node, key), (other, its_key) = rng.sample(list(places(saved)), 2)
            node[key] = copy.deepcopy(rng.choice([*odd, *[other[its_key]] * 5]))
        write_archive(tmp_path / "model", "model", saved, weights)
        try:
            model = convolt.load(tmp_path / "model")
        except (ValueError, MemoryError):
            refused += 1
        else:
            assert same_weights(model.weights, weights)
            spare = (model.task.labels or ()).count(None)
            assert len(model.classes) + spare == model.summary().rows[-1].output_shape[0] == 3
    assert 0 < refused < cases


def test_foreign_and_missing_files_are_named(tmp_path):
    save_file({"weight": np.zeros(3)}, tmp_path / "foreign")
    with pytest.raises(ValueError, match=r"foreign .* Convolt did not write it"):
        convolt.load(tmp_path / "foreign")
    with pytest.raises(FileNotFoundError, match="absent"):
        convolt.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"cannot write .*absent"):
        linear().save(tmp_path / "absent" / "model")


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    linear().save(tmp_path / "model")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="No space"):
        linear(seed=1).save(tmp_path / "model")
    assert same_weights(convolt.load(tmp_path / "model").weights, linear().weights)
    assert len(list(tmp_path.iterdir())) == 1


def test_onnx_gives_calibrated_probabilities_and_names_the_classes(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = convolt.load(OLD)
    model.temperature = 3
    model.export(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(["probabilities"], {"x": np.float32(X / 255)})
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == model.classes.tolist()
    assert json.loads(metadata["resize"]) == vars(model.resize) | {"white": 65535}


def test_export_names_the_classes_whatever_they_are(tmp_path):
    names = ["caf\udce9", "猫"]  # The first is what Python makes of a folder named in Latin-1.
    linear(classes=[*names, None]).export(tmp_path / "model.onnx")
    exported = onnx.load(tmp_path / "model.onnx")
    assert json.loads({x.key: x.value for x in exported.metadata_props}["classes"]) == names
    assert exported.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 2
