import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import convolt
from convolt.data import PixelFormat, from_arrays, load_dataset
from convolt.recipes import segmentation
from convolt.recipes.segmentation_crops import crops
from convolt.recipes.segmentation_probes import symmetries
from convolt.report.scoring import score
from convolt.training.loop import Run

from toy import same_weights

OPTIONS = {"scratch": True, "size": 16, "epochs": 4, "lr": 0.01, "precision": "float32"}


def spots(count, seed=0, size=(40, 48)):
    """Bright discs on noise."""
    rng, (row, column) = np.random.default_rng(seed), np.indices(size)
    top, left = rng.random((2, count, 1, 1)) * np.reshape(size, (2, 1, 1, 1))
    masks = np.hypot(row - top, column - left) < 9
    return np.uint8(rng.integers(0, 120, masks.shape) + 100 * masks), np.uint8(255 * masks)


@pytest.fixture(autouse=True)
def short_epochs(monkeypatch):
    monkeypatch.setattr(segmentation, "_CROPS_IN_AN_EPOCH", 96)


def test_it_learns_from_files_resumes_exactly_and_remembers_them(tmp_path, monkeypatch):
    for kind, arrays in zip(("images", "masks"), spots(12), strict=True):
        (tmp_path / kind).mkdir()
        for number, array in enumerate(arrays):
            Image.fromarray(array[: 28 + number]).save(tmp_path / kind / f"{number}.png")
    model = convolt.train(tmp_path, validation=0.25, **OPTIONS)
    x, y = spots(2, seed=1, size=(30, 30))
    assert np.mean(model.predict(list(x)) == y) > 0.95
    again = score(model, tmp_path).evaluation
    assert (again.count, again.mean_iou) == (3, model.notes["validation"]["mean_iou"])

    def stop(run, shown):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "_end_epoch", stop)
        convolt.train(tmp_path, tmp_path / "model", validation=0.25, **OPTIONS)
    (tmp_path / "model.checkpoint").stat()
    resumed = convolt.train(tmp_path, tmp_path / "model", resume=True, validation=0.25, **OPTIONS)
    assert same_weights(resumed.weights, model.weights)


def test_folds_of_groups_score_every_picture():
    data = from_arrays(*spots(8), groups=np.arange(8) // 2)
    scores = convolt.train(data, folds=2, **OPTIONS).notes["validation"]
    assert (scores["count"], scores["groups"], scores["mean_iou"] > 0.7) == (8, 4, True)


def test_crops_match_their_masks_and_find_what_is_rare():
    y = np.full((3, 200, 12), 255, np.uint8)
    y[:, 20:120], y[1, 190, 5] = 0, 1
    part = load_dataset(from_arrays(y, y), validation=0).train
    pictures, masks = crops(part.answers, (16, 16, 1), PixelFormat(), 120, 0)
    assert_array_equal(pictures[:, :, :12, 0], masks[:, :, :12])
    assert (masks[:, :, 12:] == 255).all()
    assert (masks != 255).any(axis=(1, 2)).all()
    assert 10 < (masks == 1).sum() < 35


ROW, COLUMN = np.indices((40, 48))


@pytest.mark.parametrize(
    ("pattern", "side", "expected"),
    [
        (0, True, (True, True, True)),
        (0, COLUMN < 20, (False, True, False)),
        (0, ROW < 16, (True, False, False)),
        (np.sin(ROW + COLUMN), True, (False, False, False)),
        (np.sin(ROW), True, (True, True, False)),
    ],
)
def test_no_change_is_made_that_a_class_depends_on(pattern, side, expected):
    masks = spots(40)[1] * side
    pictures = np.uint8(128 + 100 * pattern * (masks > 0) + spots(40, seed=1)[0] % 9)
    part = load_dataset(from_arrays(pictures, masks), validation=0).train
    assert symmetries(part.pictures, part.answers) == expected
