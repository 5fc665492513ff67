import numpy as np
import pytest

from convolt import graph
from convolt.backends import open_device
from convolt.data import Augmentation
from convolt.nn import unit_pixels

from reference import ReferenceDevice


def augmented(augmentation, pictures, epoch=0, seed=0, order=None, device=None):
    order = np.arange(len(pictures)) if order is None else order
    key = graph.fold_in(graph.constant(seed, "int32"), graph.row_numbers())
    pixels = graph.rows("x", pictures.shape[1:], pictures.dtype.name)
    result = augmentation.draw(pixels, key, graph.constant(epoch, "int32")).picture(pixels)
    executable = (device or ReferenceDevice()).compile(graph.Program({"y": result}), 64)
    return executable.run({"x": pictures}, order)["y"]


@pytest.fixture
def places():
    """Pictures of 11×15 whose two channels hold each pixel's row and column."""
    return np.stack([np.dstack(np.indices((11, 15), np.float32))] * 400)


def test_off_adds_nothing():
    pixels = graph.rows("x", (4, 4, 1))
    draw = Augmentation().draw(pixels, graph.row_numbers(), graph.constant(0, "int32"))
    assert draw.picture(pixels) is pixels
    assert not Augmentation()


@pytest.mark.parametrize(
    ("settings", "gathers"), [({"brightness": 0.1}, 0), ({"flip": True}, 1), ({"shift": 1}, 2)]
)
def test_only_what_moves_pixels_gathers_them(noise, settings, gathers):
    program = Augmentation(**settings).preview(noise(1, 4, 4, 1))
    assert sum(isinstance(node.op, graph.shapes.Gather) for node in program.nodes) == gathers


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_white_is_one(dtype):
    white = np.full((1, 2, 2, 1), np.iinfo(dtype).max, dtype)
    np.testing.assert_allclose(augmented(Augmentation(), white), 1, rtol=1e-6)
    assert unit_pixels(graph.rows("x", (2,), dtype)).dtype == "float32"


@pytest.mark.parametrize("shift", [2, 0.15])
def test_shift_moves_by_every_offset_and_repeats_edges(places, shift):
    result = augmented(Augmentation(shift=shift), places)
    offsets = result[:, 5, 7] - (5, 7)
    assert set(map(tuple, offsets)) == {(y, x) for y in range(-2, 3) for x in range(-2, 3)}
    assert np.array_equal(result, (places + offsets[:, None, None]).clip(0, (10, 14)))


@pytest.mark.parametrize(("flip", "axis"), [(True, 2), ("vertical", 1)])
def test_flips_alternate_by_epoch(places, flip, axis):
    epochs = [augmented(Augmentation(flip=flip), places, epoch) for epoch in range(3)]
    mirrored = (epochs[0] == np.flip(places, axis)).all(axis=(1, 2, 3))
    assert 160 < mirrored.sum() < 240
    assert np.array_equal(epochs[0][~mirrored], places[~mirrored])
    assert np.array_equal(epochs[1], np.flip(epochs[0], axis))
    assert np.array_equal(epochs[2], epochs[0])


def test_both_flips_show_all_four_ways_in_four_epochs(places):
    corners = [augmented(Augmentation(flip="both"), places, epoch)[:, 0, 0] for epoch in range(4)]
    assert all(len(set(map(tuple, own))) == 4 for own in np.stack(corners, axis=1))


def test_scale_zooms_about_the_centre(places):
    result = augmented(Augmentation(scale=0.3), places)
    assert (result[:, 5, 7] == (5, 7)).all()
    assert set(result[:, 5, 11, 1] - 7) == {3, 4, 5, 6}  # From 4 / 1.3 to 4 / 0.7.
    assert np.array_equal(result[:, 8, 7, 0] - 5, result[:, 5, 10, 1] - 7)


def test_brightness_is_one_factor_for_each_picture():
    result = augmented(Augmentation(brightness=0.2), np.ones((400, 2, 2, 3), np.float32))
    assert not np.ptp(result, axis=(1, 2, 3)).any()
    assert 0.8 <= result.min() < 0.81
    assert 1.19 < result.max() <= 1.2


def test_cutout_is_a_square_that_may_overhang():
    cut = augmented(Augmentation(cutout=3), np.ones((400, 9, 9, 1), np.float32)) == 0
    assert set(cut.sum(axis=(1, 2, 3))) == {4, 6, 9}
    assert cut.any(axis=0).all()


def test_draws_depend_on_seed_epoch_and_sample_only(noise):
    everything, pictures = Augmentation(2, True, 0.2, 0.2, 3), noise(100, 8, 8, 3)
    first, order = augmented(everything, pictures), np.arange(100)[::-3]
    assert np.array_equal(augmented(everything, pictures, order=order), first[order])
    for other in ({"epoch": 2}, {"seed": 1}):
        assert (augmented(everything, pictures, **other) != first).any(axis=(1, 2, 3)).all()


def test_generated_code_draws_the_same_pictures(noise):
    everything, pictures = Augmentation(2, "both", 0.2, 0.2, 3), noise(100, 9, 7, 3)
    compiled = augmented(everything, pictures, epoch=3, device=open_device("cpu"))
    np.testing.assert_allclose(compiled, augmented(everything, pictures, epoch=3), atol=1e-6)


def test_it_prints_readably():
    assert str(Augmentation()) == "none"
    text = "shift ±2 px, flip horizontal, brightness ±20%, cutout 25%"
    assert str(Augmentation(shift=2, flip=True, brightness=0.2, cutout=0.25)) == text


@pytest.mark.parametrize(
    ("name", "value"), [("shift", -1), ("flip", "up"), ("scale", 1), ("cutout", float("nan"))]
)
def test_a_wrong_setting_is_named(name, value):
    with pytest.raises(ValueError, match=f"Augmentation: {name}"):
        Augmentation(**{name: value})


def test_quarter_turns_and_a_flip_show_all_eight_poses_in_eight_epochs(places):
    square, augmentation = places[:20, :, :11].copy(), Augmentation(turn=True, flip=True)
    shown = np.stack([augmented(augmentation, square, epoch) for epoch in range(8)], axis=1)
    poses = {np.rot90(x, k).tobytes() for x in (square[0], square[0, ::-1]) for k in range(4)}
    assert all({x.tobytes() for x in np.float32(own)} == poses for own in shown)


def test_quarter_turns_need_square_pictures(places):
    with pytest.raises(ValueError, match="square pictures, not 11×15"):
        augmented(Augmentation(turn=True), places)


@pytest.mark.parametrize("degrees", [20, 180])
def test_rotation_keeps_distances_from_the_centre_and_fills_its_range(degrees):
    rows, columns = np.indices((41, 61), np.float32) - np.reshape([20, 30], (2, 1, 1))
    result = augmented(Augmentation(rotate=degrees), np.float32([np.dstack([rows, columns])] * 200))
    radii, inside = np.hypot(rows, columns), np.hypot(rows, columns) < 20
    assert abs(np.linalg.norm(result, axis=3) - radii)[:, inside].max() < 0.71
    angles = np.degrees(np.arctan2(*result[:, 20, 49].T))
    np.testing.assert_allclose([-angles.min(), angles.max()], degrees, rtol=0.1)


def test_contrast_keeps_the_mean(places):
    result = augmented(Augmentation(contrast=0.5), places)
    np.testing.assert_allclose(result.mean(axis=(1, 2, 3)), places.mean(), rtol=1e-5)
    factors = result.std(axis=(1, 2, 3)) / places.std()
    np.testing.assert_allclose([factors.min(), factors.max()], [0.5, 1.5], atol=0.02)


def test_colour_gives_each_channel_its_own_factor():
    factors = augmented(Augmentation(colour=0.2), np.ones((400, 1, 1, 3), np.float32))[:, 0, 0]
    np.testing.assert_allclose([factors.min(), factors.max()], [0.8, 1.2], atol=0.01)
    assert abs(np.corrcoef(factors.T) - np.eye(3)).max() < 0.2


def test_generated_code_rotates_alike(noise):
    augmentation = Augmentation(1, True, 0.1, rotate=30, turn=True, contrast=0.3, colour=0.1)
    pictures = noise(70, 9, 9, 3)
    compiled = augmented(augmentation, pictures, device=open_device("cpu"))
    assert np.isclose(compiled, augmented(augmentation, pictures), atol=1e-2).mean() > 0.99
