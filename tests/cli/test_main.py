import os
import subprocess
import sys
import warnings

import pytest

import convolt as library
from convolt.cli import options

COMMAND = [sys.executable, "-m", "convolt"]


def imports_of(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "convolt", *arguments]
    log = subprocess.run(command, capture_output=True, errors="replace", check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


def test_help_loads_no_numerical_library():
    imported = imports_of("--help")
    assert "typer" in imported
    assert not imported & {"numpy", "llvmlite", "PIL", "matplotlib"}


def test_predict_loads_only_what_it_needs(colours, paint):
    imported = imports_of("predict", colours, paint("a.png", "red"))
    assert "numpy" in imported
    assert not imported & {"matplotlib", "jinja2", "huggingface_hub", "pooch", "jax", "onnx"}


def test_version(convolt):
    assert convolt("--version") == (0, f"convolt {library.__version__}\n", "")


@pytest.mark.parametrize("command", [["summary"], ["predict", "x.png"], ["evaluate", "data"]])
def test_a_damaged_or_missing_model_is_named(convolt, tmp_path, command):
    path = tmp_path / "[bold]model.safetensors"
    for expected in ("no model file", "cannot load"):
        status, out, err = convolt(command[0], path, *command[1:])
        assert (status, out) == (1, "")
        assert expected in err and str(path) in err
        path.write_text("not a model")


def test_a_misspelt_name_gets_a_suggestion(convolt):
    assert "Did you mean 'resnet18'" in convolt("predict", "resnet-18", "x.png").err
    assert "Did you mean 'convnet'" in convolt("summary", "covnet").err


def test_a_file_comes_before_a_pretrained_name(colours, classes, tmp_path, monkeypatch):
    monkeypatch.setattr("convolt.zoo.pretrained", lambda name, **_: f"pretrained {name}")
    monkeypatch.chdir(tmp_path)
    assert options.open_model("ResNet18") == "pretrained resnet18"
    (tmp_path / "resnet18").write_bytes(colours.read_bytes())
    assert options.open_model("resnet18").classes.tolist() == classes


def test_ctrl_c_ends_quietly(convolt, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(options, "open_network", interrupt)
    status, out, err = convolt("summary", "minimal")
    assert (status, out, err.strip()) == (130, "", "")


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_plain_line(convolt, monkeypatch):
    monkeypatch.setattr(
        options, "parse_size", lambda _: warnings.warn("odd", stacklevel=1) or (8, 8)
    )
    assert convolt("summary", "minimal", "--size", 8).err == "Warning: odd\n"


@pytest.mark.parametrize("command", ["predict", "summary"])
def test_a_closed_pipe_ends_quietly(colours, paint, command):
    arguments = [command, colours] + [paint("a.png", "red")] * (command == "predict")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.parametrize(("text", "size"), [("64", (64, 64)), ("48x96", (48, 96)), ("3X5", (3, 5))])
def test_sizes(text, size):
    assert options.parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-4", "8x", "8x0", "8x8x3", "big"])
def test_bad_sizes(text):
    with pytest.raises(ValueError, match="--size must be N or HxW"):
        options.parse_size(text)


def test_both_streams_are_utf8_whatever_the_system_prefers():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*COMMAND, "summary", "猫×"], env=environment, capture_output=True)
    assert "猫×".encode() in done.stderr
