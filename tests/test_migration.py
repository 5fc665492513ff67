"""Files that the first release wrote give the answers that it gave."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import convolt

FOLDER = Path(__file__).with_name("version-1")
OLD = runpy.run_path(str(FOLDER / "runs.py"))
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
X, Y = OLD["X"], OLD["Y"]


@pytest.mark.parametrize("name", OLD["MODELS"])
def test_a_model_gives_the_same_answers_also_when_saved_again(name, tmp_path):
    model = convolt.load(FOLDER / f"{name}.safetensors")
    model.save(tmp_path / "again")
    for one in (model, convolt.load(tmp_path / "again")):
        assert_allclose(OLD["answers"](one, OLD["MODELS"][name]), EXPECTED[name], atol=1e-5)


def test_a_model_keeps_its_labels_scale_history_and_frozen_layers():
    model = convolt.load(FOLDER / "classifier.safetensors")
    assert_array_equal(model.predict(X), np.array(["top", "middle", "bottom"])[Y])
    assert_allclose(model(X[:1]), [[-5.61485, 4.83315, -2.82525]], atol=1e-4)
    deep = convolt.load(FOLDER / "twelve-bit.safetensors")
    assert_allclose(OLD["answers"](deep, X), EXPECTED["twelve-bit on bytes"], atol=1e-5)
    with pytest.raises(ValueError, match="much larger floats"):
        convolt.load(FOLDER / "large-floats.safetensors").predict(X)
    spare = convolt.load(FOLDER / "spare-frozen.safetensors")
    assert (spare.classes.tolist(), spare.state.frozen) == (["no", "yes"], {"conv1"})
    assert (spare.temperature, spare.history.keys()) == (2.5, ["loss", "accuracy"])


@pytest.mark.parametrize("run", OLD["RUNS"], ids=lambda run: run.__name__)
def test_a_run_goes_on_with_the_rows_that_it_held_back(run, tmp_path):
    shutil.copy(FOLDER / f"{run.__name__}.checkpoint", tmp_path / "model.checkpoint")
    history, expected = run(tmp_path / "model").history, EXPECTED[run.__name__]
    assert history[0] == expected[0]  # To the last bit, since it was not computed again.
    # The first release's `train` counted label smoothing in the loss, and changed the last scores.
    names = ["accuracy"] if run.__name__ == "train" else history.keys()
    for name in names:
        assert_allclose(history[name], [scores[name] for scores in expected], rtol=1e-3)
