from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from convolt import Conv, Dense, GlobalAvgPool, Model
from convolt.cli import main

# Names that mean something to Rich, HTML, Matplotlib or a spreadsheet.
CLASSES = ["[red]:smile:", "=$x^$", "蓝&amp;"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def convolt(capsys):
    """Run the command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """The file of a model whose class is a picture's strongest colour: red, green or blue."""
    model = Model([Conv(3, 1), GlobalAvgPool(), Dense(3)], (8, 8, 3), classes=CLASSES)
    model.set_weights({"conv1.kernel": np.eye(3)[None, None], "dense1.kernel": 5 * np.eye(3)})
    path = tmp_path_factory.mktemp("model") / "colours.safetensors"
    model.save(path)
    return path


@pytest.fixture
def classes():
    return CLASSES


@pytest.fixture
def paint(tmp_path):
    """Save a picture of one colour below the test's folder."""

    def save(name, colour):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 10), colour).save(path, "png")
        return path

    return save
