from dataclasses import replace

import numpy as np
import pytest

import convolt
from convolt.data import DEMO
from convolt.recipes import Job, Options
from convolt.zoo import ARCHITECTURES

from toy import arrows, dots, stripes

GARMENTS = "Coat", "Pullover"


def recipe_for(shape, classes=2, count=20, **options):
    x = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    return Job((x, np.arange(count) % classes), None, Options(**options)).recipe


def test_left_and_right_arrows_are_learned():
    model = convolt.train(arrows(), epochs=12)
    assert model.evaluate(*arrows(seed=1)).accuracy > 0.95


def test_a_rare_class_is_not_ignored():
    x, y = arrows(400)
    rows = np.append(np.flatnonzero(y == 0), np.flatnonzero(y == 1)[:6])
    model = convolt.train((x[rows], y[rows]), epochs=12)
    assert model.evaluate(*arrows(seed=1)).recall.min() > 0.7


def test_a_rare_class_that_resembles_another_is_found():
    data = convolt.load_dataset(DEMO, validation=0).train
    coats, pullovers = (
        np.flatnonzero(data.labels == data.classes.index(name)) for name in GARMENTS
    )
    rows, others = np.r_[coats[:10], pullovers[:200]], np.r_[coats[300:], pullovers[300:]]
    recalls = []
    for weighted in (True, False):
        job = Job((data.pictures[rows], data.labels[rows]), None, Options(size=14, epochs=6))
        job.recipe = job.recipe if weighted else replace(job.recipe, class_weights=None)
        model, scored = job.run()
        recalls.append(model.evaluate(data.pictures[others], data.labels[others]).recall.min())
        assert model.history["validation_accuracy"][-1] == scored.evaluation.accuracy
    assert recalls[0] > recalls[1] + 0.1


@pytest.mark.parametrize("epochs", [1, 10])
def test_a_class_of_one_picture_takes_over_no_other(epochs):
    x, y = stripes(900)
    rows = np.append(np.flatnonzero(y != 2), y.argmax())
    model = convolt.train((x[rows], y[rows]), epochs=epochs)
    assert model.evaluate(*stripes(seed=1)).recall[:2].min() > 0.9


def test_classes_one_pixel_apart_are_learned():
    assert convolt.train(dots(), epochs=12).evaluate(*dots(seed=1)).accuracy > 0.95


def test_twelve_bits_in_sixteen_train_as_eight_do():
    (x, y), (test_x, test_y) = arrows(), arrows(seed=1)
    model = convolt.train((x.astype(np.uint16) * 16, y), epochs=12)
    assert model.evaluate(test_x.astype(np.uint16) * 16, test_y).accuracy > 0.95
    assert model.evaluate(test_x, test_y).accuracy > 0.95


def test_floats_are_taken_on_their_own_scale():
    x, y = stripes()
    x = x * np.float32(10.5) - 1000
    assert convolt.train((x, y), epochs=10).evaluate(x, y).accuracy == 1


def test_a_model_of_standardised_floats_refuses_pixels():
    x, y = stripes()
    model = convolt.train(((x - x.mean()) / x.std(), y), epochs=1)
    with pytest.raises(ValueError, match="pass floats"):
        model.predict(x)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 3), (5, 3, 1), (20, 64, 3), (64, 64, 5)])
def test_small_pictures_keep_their_shape(shape):
    model = recipe_for(shape).model
    assert (model.input_shape, model.output_shape) == (shape, (2,))


def test_large_pictures_shrink_and_keep_their_proportions():
    assert recipe_for((200, 450, 3), scratch=True).model.input_shape == (40, 96, 3)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_takes_tiny_pictures(arch):
    assert recipe_for((5, 5, 1), 3, arch=arch, scratch=True).model.output_shape == (3,)


def test_fewer_pictures_get_more_epochs_and_smaller_batches():
    few, many = (recipe_for((4, 4, 1), count=count) for count in (300, 20_000))
    assert few.epochs > 3 * many.epochs
    assert few.batch_size < many.batch_size


def test_the_user_overrules_the_recipe():
    recipe = recipe_for((32, 32, 3), size=(8, 12), epochs=7, batch_size=5, lr=0.5, augment=False)
    assert recipe.model.input_shape == (8, 12, 3)
    assert (recipe.epochs, recipe.batch_size, recipe.lr) == (7, 5, 0.5)
    assert not recipe.augment
