import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from convolt import Conv, Dense
from convolt.sklearn import Classifier

X, Y = (array[:400] for array in load_digits(return_X_y=True))
NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


@parametrize_with_checks([Classifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_pipeline_cross_validates_on_flattened_pictures():
    pipeline = make_pipeline(StandardScaler(), Classifier(input_shape=(8, 8, 1), epochs=8))
    assert cross_val_score(pipeline, X, Y, cv=2).mean() > 0.8


def test_a_grid_search_runs_in_two_processes():
    search = GridSearchCV(Classifier(epochs=8), {"learning_rate": [1e-7, 1e-2]}, cv=2, n_jobs=2)
    assert search.fit(X, Y).best_params_ == {"learning_rate": 1e-2}


def test_pixels_and_names_reach_a_model_that_stands_alone():
    pictures = (X * 15).astype("uint8").reshape(-1, 8, 8)
    classifier = Classifier(epochs=8).fit(pictures, NAMES[Y])
    assert classifier.score(pictures, NAMES[Y]) > 0.95
    assert classifier.model_.predict(pictures).tolist() == classifier.predict(pictures).tolist()


@pytest.mark.parametrize("dtype", ["int64", "uint8", "float32"])
def test_the_type_of_the_features_does_not_change_the_answers(dtype):
    classifier = Classifier(epochs=8, random_state=0).fit(X.astype(dtype), Y)
    for given in ("int64", "float64"):
        assert classifier.score(X.astype(given), Y) > 0.9


@pytest.mark.parametrize("layers", [[Conv(2, 3)], [Conv(2, 3), Dense(10)]])
def test_layers_end_in_one_head(layers):
    classifier = Classifier(layers, (8, 8, 1), epochs=1).fit(X, Y)
    assert classifier.model_.layers == (Conv(2, 3), Dense(10))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"input_shape": (7, 7, 1)}, r"input_shape.*\(64,\)"), ({"layers": "vg"}, "vgg")],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        Classifier(**settings).fit(X, Y)


@pytest.mark.parametrize(
    "settings", [{}, {"layers": [Conv(8, 3)], "input_shape": (8, 8, 1)}], ids=["recipe", "layers"]
)
def test_paths_and_groups_are_taken(settings, tmp_path):
    rows = np.flatnonzero(Y < 3)
    paths, labels = [tmp_path / f"{row}.png" for row in rows], np.array(["9", "10", "a"])[Y[rows]]
    for row, path in zip(rows, paths, strict=True):
        Image.fromarray((X[row] * 15).astype("uint8").reshape(8, 8)).save(path)
    classifier = Classifier(**settings).fit(paths, labels, groups=rows // 20)
    assert classifier.score(np.array(paths, str), labels) > 0.9
    assert ("validation" in classifier.model_.notes) == (not settings)
