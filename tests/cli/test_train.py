import json
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
from PIL import Image
from rich.cells import cell_len

from convolt import load
from convolt.cli.train import _parse_augment

from toy import arrows

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))


@pytest.fixture
def data(tmp_path, monkeypatch, classes):
    monkeypatch.setenv("CONVOLT_CACHE", str(tmp_path / "cache"))
    for part, (x, y) in {"train": arrows(), "test": arrows(20, seed=1)}.items():
        for number, (picture, label) in enumerate(zip(x, y, strict=True)):
            folder = tmp_path / "data" / part / classes[label + 1]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture[..., 0]).save(folder / f"{number}.png")
    return tmp_path / "data"


def test_it_says_what_it_found_and_chose_and_ends_with_the_result(convolt, data, classes, tmp_path):
    (data / "train" / classes[1] / "broken.png").write_bytes(b"no picture")
    model = tmp_path / "model.safetensors"
    status, out, err = convolt("train", data, "-o", model, "--epochs", 12)
    assert status == 0
    assert re.search(rf"{re.escape(classes[1])} +49 +10\n", err)
    assert "10 of 96 pictures are held back" in err
    assert len({cell_len(line) for line in err.splitlines()[1:4]}) == 1
    assert err.index("broken.png") < err.index("Augmentation: shift") < err.index("epoch 12/12")
    assert re.fullmatch(rf"Validation accuracy [\d.]+% .*\n.*{re.escape(str(model))}\n", out)
    assert json.loads(convolt("evaluate", model, data, "--json").out)["accuracy"] >= 0.95


def test_options_reach_the_model(convolt, data, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    options = ["--arch", "minimal", "--size", "8x12", "--seed", 3, "--threads", 1, "--no-augment"]
    err = convolt("train", data, "-o", first, "--epochs", 2, "--batch-size", 8, *options).err
    assert "Augmentation: none" in err
    assert "batches of 8" in err
    model = load(first)
    assert (model.input_shape, model.state.seed, len(model.history)) == ((8, 12, 1), 3, 2)
    out = convolt("train", data, "-o", second, "--from", first, "--validation", 0).out
    assert out.startswith("No pictures were held back")
    assert list(load(second).weights) == list(model.weights)


def test_json_and_the_report_are_of_held_back_pictures(convolt, data, tmp_path):
    model, report = tmp_path / "model", tmp_path / "report.html"
    arguments = data / "train", "-o", model, "--epochs", 2, "--json"
    found = json.loads(convolt("train", *arguments, "--report", report).out)
    held = found["validation"]
    assert (found["model"], held["count"]) == (str(model), 10)
    assert "10 of 96 pictures are held back" in report.read_text("utf-8")

    status, out, err = convolt("evaluate", model, data / "train", "--json")
    assert (status, json.loads(out)["confusion"]) == (0, held["confusion"])
    assert "Left out: 86 of the 96" in err
    out = convolt("evaluate", model, data / "train", "--json", "--include-trained").out
    assert json.loads(out)["count"] == 96

    assert json.loads(convolt("train", *arguments, "--folds", 2).out)["validation"]["count"] == 96
    assert "trained on all 96 pictures" in convolt("evaluate", model, data / "train").err
    assert (
        "needs pictures that are held back"
        in convolt("train", *arguments, "--report", report, "--validation", 0).err
    )


def test_a_threshold_is_checked_before_training_and_decides_predictions(
    convolt, data, classes, tmp_path
):
    train = "train", data, "-o", tmp_path / "model", "--epochs", 1, "--positive", classes[1]
    refused = convolt(*train, "--recall", 0.95)
    assert (refused.status, "needs 19" in refused.err, "epoch" in refused.err) == (1, True, False)
    scores = json.loads(convolt(*train, "--recall", 0.95, "--folds", 2, "--json").out)["validation"]
    assert scores["recall"][scores["classes"].index(classes[1])] == 47 / 48
    model = load(tmp_path / "model")
    rows = json.loads(convolt("predict", tmp_path / "model", data / "test", "--json").out)
    assert [row["label"] for row in rows] == model.predict(data / "test").tolist()


def test_a_preview_alone_trains_nothing(convolt, data, tmp_path):
    picture = tmp_path / "preview.png"
    status, out, err = convolt("train", data, "--preview", picture, "--augment", "flip, cutout=4")
    assert (status, out) == (0, "")
    assert "Augmentation: flip horizontal, cutout 4 px\n" in err
    with Image.open(picture) as image:
        assert image.width > image.height


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "-o model"),
        (["-o", "missing/model"], "cannot write"),
        (["-o", "model", "--augment", "shfit=2"], "'shift'"),
        (["-o", "model", "--augment", "shift"], "shift=0.1"),
        (["-o", "model", "--preview", "./model"], "a file each"),
        (["-o", "model", "--arch", "vg"], "'vgg'"),
    ],
)
def test_mistakes_are_named_before_any_work(convolt, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, _, err = convolt("train", "no-data", *arguments)
    assert status == 1
    assert message in err


@pytest.mark.parametrize(
    ("start", "message"), [("resnet18", "--arch resnet18?"), ("gone", "Error: gone: No such file")]
)
def test_a_missing_earlier_model_is_named(convolt, data, tmp_path, start, message):
    assert message in convolt("train", data, "-o", tmp_path / "model", "--from", start).err


@pytest.mark.parametrize(("text", "flip"), [("flip=True", True), ("flip=false", False)])
def test_flips_may_be_true_or_false(text, flip):
    assert _parse_augment(text).flip is flip


@pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec, from the mpich package")
def test_under_mpi_one_rank_speaks_and_writes(data, tmp_path):
    command = [sys.executable, "-m", "convolt", "train", data, "-o", tmp_path / "model"]
    command = [MPIEXEC, "-n", "2", *command, "--epochs", "1", "--arch", "minimal"]
    job = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert job.stderr.count("pictures for") == job.stdout.count("Saved") == 1
    assert len(load(tmp_path / "model").history) == 1


def test_the_demo_learns_and_saves(convolt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = convolt("demo")
    assert status == 0
    assert float(re.search(r"Held-out accuracy ([\d.]+)%", out)[1]) > 86
    assert "Sneaker" in load("convolt-demo.safetensors").classes
