import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure
from PIL import Image

from convolt import Conv, Dense, History, MaxPool, Model
from convolt.report import plots, tiles
from convolt.tasks.classification import ClassificationEvaluation

PICTURE = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)


@pytest.fixture(scope="module")
def model():
    return Model([Conv(4, 3), MaxPool(2), Dense(2)], (8, 8, 3), classes=["$x^$", "b"])


def evaluation_of(classes, truth, predicted):
    return ClassificationEvaluation(
        0.0, np.eye(len(classes))[predicted], np.array(truth), None, np.array(classes)
    )


def titles(figure):
    return [axes.get_title() for axes in figure.axes]


def test_learning_curves():
    figure = plots.learning_curves(History([{"loss": x, "validation_loss": 2 * x} for x in (3, 1)]))
    (axes,) = figure.axes
    assert isinstance(figure, Figure)
    assert [line.get_xydata().tolist() for line in axes.lines] == [
        [[1, 3], [2, 1]],
        [[1, 6], [2, 2]],
    ]
    with pytest.raises(ValueError, match="not been trained"):
        plots.learning_curves(None)


def test_confusion_has_true_classes_in_rows_and_names_as_text():
    figure = plots.confusion(evaluation_of(["$x^$", "b\udcff"], [0, 0, 0, 1], [1, 1, 0, 1]))
    cells = {text.get_position(): text.get_text() for text in figure.axes[0].texts}
    assert cells == {(0, 0): "1", (1, 0): "2", (1, 1): "1"}
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_curves_name_their_classes_as_text_with_their_areas():
    figure = plots.curves(evaluation_of(["$x^$", "b"], [0, 0, 0, 1], [1, 1, 0, 1]))
    assert [axes.get_title() for axes in figure.axes] == [
        "ROC curves",
        "Precision and recall",
        "Reliability",
    ]
    assert figure.axes[0].get_legend().get_texts()[0].get_text() == "$x^$: 0.667"
    assert figure.encoded("png")


def test_of_many_classes_the_most_confused_are_named():
    figure = plots.confusion(evaluation_of(range(200), [150, 150, 7], [199, 199, 7]))
    names = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert len(names) == 20 and names[:2] == ["150", "199"]


@pytest.mark.filterwarnings("error")
def test_chinese_names_have_glyphs():
    if not any(name.startswith("Noto Sans CJK") for name in font_manager.get_font_names()):
        pytest.skip("no Chinese font is installed")
    assert plots.confusion(evaluation_of(["猫", "狗"], [0, 1], [0, 1])).encoded("png")


def test_a_file_an_image_and_an_array_give_the_same_heat_map(model, tmp_path):
    image = Image.fromarray(PICTURE)
    image.save(tmp_path / "a.png")
    figures = [plots.heat_map(model, x, "$x^$") for x in (PICTURE, image, tmp_path / "a.png")]
    assert len({figure.encoded("png") for figure in figures}) == 1
    assert titles(figures[0])[1] == f"$x^$: {model.predict_proba(PICTURE)[0, 0]:.1%}"
    assert figures[0].axes[1].images[0].get_array().shape == (360, 600, 3)


def test_feature_maps(model):
    assert titles(plots.feature_maps(model, PICTURE)) == ["conv1: 8×8×4", "max_pool1: 4×4×4"]
    assert titles(plots.feature_maps(model, PICTURE, ["conv1"])) == ["conv1: 8×8×4"]


def test_filters_have_grey_for_zero():
    model = Model([Conv(1, (1, 3)), Dense(2)], (4, 4, 1))
    model.set_weights({"conv1.kernel": np.reshape([-2, 0, 1], (1, 3, 1, 1))})
    drawn = plots.filters(model).axes[0].images[0].get_array()
    assert drawn[0, :24:8].tolist() == [[0] * 3, [0.5] * 3, [0.75] * 3]


def test_gallery():
    assert titles(plots.gallery(np.stack([PICTURE] * 3), "abc", columns=2)) == ["a", "b", "c"]


@pytest.mark.parametrize("values", [np.uint8([0, 255]), np.uint16([0, 4095]), np.float32([-3, 9])])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_every_kind_of_picture_shows_from_black_to_white(values, channels):
    picture = values[None, :, None].repeat(channels, 2)
    assert tiles.as_rgb(picture).tolist() == [[[0] * 3, [1] * 3]]


def test_pyplot_is_left_alone():
    code = (
        "import sys, convolt; from convolt.report import plots;"
        "plots.learning_curves(convolt.History([{'loss': 1}])).encoded('png');"
        "print('matplotlib.pyplot' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_teaching_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "how_a_cnn_works.py"))
    assert "answer: Ankle boot" in capsys.readouterr().out
    assert (tmp_path / "stages.png").read_bytes().startswith(b"\x89PNG")
