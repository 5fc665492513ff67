import onnx
import pytest
from PIL import Image


def test_explain_draws_the_heat_map_and_the_features(convolt, colours, paint, tmp_path):
    heat, features = tmp_path / "heat.png", tmp_path / "features.jpg"
    arguments = "-o", heat, "--features", features, "--label", "=$x^$"
    assert convolt("explain", colours, paint("a.png", "lime"), *arguments).status == 0
    with Image.open(heat) as first, Image.open(features) as second:
        assert (first.format, second.format) == ("PNG", "JPEG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--label", "dog"], "the label must be one of"),
        (["--layer", "conv"], "Did you mean 'conv1'"),
        (["-o", "heat.doc"], "'doc' is not supported"),
        (["-o", "a.png"], "a.png is an input"),
        (["--features", "heat.png"], "a file each"),
    ],
)
def test_explain_refuses_and_writes_nothing(
    convolt, colours, paint, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    picture = paint("a.png", "red")
    before = {picture: picture.read_bytes()}
    status, _, err = convolt("explain", colours, picture, "-o", "heat.png", *arguments)
    assert status == 1 and message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_export(convolt, colours, tmp_path):
    assert convolt("export", colours, tmp_path / "model.onnx").status == 0
    assert onnx.load(tmp_path / "model.onnx").graph.output[0].name == "probabilities"


def test_export_does_not_replace_the_model(convolt, colours):
    before = colours.read_bytes()
    assert convolt("export", colours, colours).status == 1
    assert colours.read_bytes() == before


def test_summary_of_a_file_or_an_architecture(convolt, colours):
    assert "input 8×8×3, 24 parameters" in convolt("summary", colours).out
    assert "input 28×28×1, 15,898 parameters" in convolt("summary", "minimal").out
    assert "input 8×16×1, 2,778 parameters" in convolt("summary", "minimal", "--size", "8x16").out
    assert convolt("summary", colours, "--size", 16).status == 1


def test_profile(convolt):
    status, out, _ = convolt("profile", "minimal", "--size", 8, "--batch-size", 2, "--threads", 1)
    assert status == 0
    assert "conv1" in out and "GFLOP/s" in out and "a step of 2 samples" in out
