"""Commands on another library's ONNX file."""

import json

import numpy as np
import pytest
from PIL import Image

from convolt import load

from onnx_files import answers, classifier, written

SAID = "--normalization", "0.5/0.25", "--size", 8


@pytest.fixture
def path(tmp_path):
    return classifier(tmp_path / "model.onnx", "N,3,H,W", last="Softmax")


@pytest.fixture
def data(paint, tmp_path):
    for number in range(12):
        colour = (20 * number, 0, 200) if number % 2 else (0, 200, 20 * number)
        paint(f"data/{'ab'[number % 2]}/{number}.png", colour)
    return tmp_path / "data"


def test_predict_gives_the_files_probabilities(convolt, path, paint, tmp_path):
    (names := tmp_path / "names.txt").write_text("a\nb\nc\nd\n")
    outcome = convolt("predict", path, paint("a.png", "red"), *SAID, "--classes", names, "--json")
    wanted = answers(path, np.broadcast_to(np.float32([2, -2, -2])[:, None, None], (1, 3, 8, 8)))
    (row,) = json.loads(outcome.out)
    assert row["label"] == "abcd"[wanted.argmax()]
    assert row["probability"] == pytest.approx(wanted.max(), abs=1e-4)


@pytest.mark.parametrize("command", ["predict", "evaluate", "explain", "export", "train"])
def test_each_command_asks_how_pictures_are_prepared(convolt, path, data, tmp_path, command):
    (names := tmp_path / "names.txt").write_text("a\nb\nc\nd\n")
    arguments = {
        "predict": [path, data],
        "evaluate": [path, data, "--classes", names],
        "explain": [path, data / "a" / "0.png", "-o", tmp_path / "heat.png"],
        "export": [path, tmp_path / "again.onnx"],
        "train": [data, "--from", path, "-o", tmp_path / "tuned", "--epochs", 1],
    }[command]
    refused = convolt(command, *arguments, "--size", 8)
    assert refused.status and "--normalization imagenet" in " ".join(refused.err.split())
    assert convolt(command, *arguments, *SAID).status == 0
    if command == "train":
        tuned = load(tmp_path / "tuned")
        assert (tuned.classes.tolist(), tuned.normalization.std) == (["a", "b"], (0.25,))


def test_train_takes_no_normalization_without_a_file(convolt, data, tmp_path):
    outcome = convolt("train", data, "-o", tmp_path / "m", "--normalization", "imagenet")
    assert "--normalization is for --from FILE.onnx" in outcome.err


def test_a_segmenter_of_one_size_learns_and_draws_masks_of_any_size(convolt, tmp_path):
    body = """
        a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)  b = Relu(a)  c = Conv(b, v)
        y = Resize<mode="linear">(c, "", twice)
    """
    weights = {"w": (6, 3, 3, 3), "v": (5, 6, 1, 1), "twice": np.float32([1, 1, 2, 2])}
    path, tuned = written(tmp_path / "m.onnx", body, "1,3,32,32", **weights), tmp_path / "tuned"
    for folder in ("images", "masks"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for number in range(6):
        mask = np.zeros((40 + 9 * number, 70), np.uint8)
        mask[10 : 20 + number] = 255
        Image.fromarray(mask).save(tmp_path / "data" / "masks" / f"{number}.png")
        Image.fromarray(mask).convert("RGB").save(tmp_path / "data" / "images" / f"{number}.png")
    said = "--normalization", "imagenet", "--epochs", 1
    assert convolt("train", tmp_path / "data", "--from", path, "-o", tuned, *said).status == 0
    picture = tmp_path / "data" / "images" / "1.png"
    assert convolt("predict", tuned, picture, "-o", tmp_path / "out").status == 0
    assert Image.open(tmp_path / "out" / "1.png").size == (70, 49)
