import numpy as np
import pytest
from scenes import grainy, pixels, resaved, scenes

from convolt.data import neighbours, split
from convolt.data.groups import find_groups


def together(numbers, truth):
    """The share of the true groups that are whole."""
    return np.mean([len(set(numbers[truth == group])) == 1 for group in set(truth)])


def count(groups):
    return groups.numbers.max() + 1


def videos(number, frames):
    """Each drifts from one scene to another, so its two ends have nothing in common."""
    first, last = (scenes(number, seed)[:, None] - 128.0 for seed in (1, 2))
    angle = np.linspace(0, np.pi / 2, frames)[:, None, None, None]
    moving = 128 + first * np.cos(angle) + last * np.sin(angle)
    return grainy(moving.reshape(-1, 32, 32, 3), 3), np.repeat(np.arange(number), frames)


def test_independent_pictures_stay_apart(noise):
    assert count(find_groups(scenes(600))) > 590
    groups = find_groups(noise(300, 12, 12, 3), None, np.arange(300) % 3)
    assert count(groups) == 300
    assert groups.description == "at random, having found no groups"


ALTERATIONS = {
    "mirrored": lambda x: x[:, :, ::-1],
    "upside down": lambda x: x[:, ::-1],
    "turned": lambda x: np.rot90(x, 1, (1, 2)),
    "transposed": lambda x: x.swapaxes(1, 2),
    "shifted": lambda x: np.pad(x, [(0, 0), (1, 0), (1, 0), (0, 0)], "edge")[:, :-1, :-1],
    "darker": lambda x: pixels(x * 0.4),
    "recompressed": lambda x: resaved(x, 40),
}


@pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)
def test_a_few_altered_copies_are_found_even_in_another_class(alter):
    x = scenes(200)
    groups = find_groups(np.concatenate([x, alter(x[:20])]), None, np.arange(220) >= 100)
    assert groups.numbers[200:].tolist() == groups.numbers[:20].tolist()
    assert groups.description == "keeping look-alikes together (200 groups in all)"


@pytest.mark.parametrize("copies", [2, 5, 9, 14, 50])
def test_groups_of_any_size_are_found(copies):
    truth = np.repeat(np.arange(24), copies)
    groups = find_groups(grainy(scenes(24)[truth], 25), None, truth % 2)
    assert together(groups.numbers, truth) == 1
    assert count(groups) >= 20


@pytest.mark.parametrize("frames", [8, 60])
def test_a_drifting_video_is_one_group(frames):
    x, truth = videos(20, frames)
    groups = find_groups(x, None, truth % 2)
    assert together(groups.numbers, truth) >= 0.9
    assert count(groups) >= 15


def test_many_pictures_are_grouped_without_comparing_every_two(monkeypatch):
    compared = []

    def counting(a, b, distances=neighbours.distances):
        compared.append(len(a) * len(b))
        return distances(a, b)

    monkeypatch.setattr(neighbours, "distances", counting)
    monkeypatch.setattr(neighbours, "_PAIRS_AT_ONCE", 0)
    x = scenes(2000, shape=(16, 16, 1))
    x = grainy(np.concatenate([x, x[:, ::-1], x.swapaxes(1, 2)]), 5)
    truth = np.tile(np.arange(2000), 3)
    groups = find_groups(x, None, truth % 7)
    assert together(groups.numbers, truth) > 0.97
    assert count(groups) > 1400
    assert sum(compared) < len(x) ** 2 / 5
    assert find_groups(x, None, truth % 7).numbers.tolist() == groups.numbers.tolist()


@pytest.mark.parametrize("templates", [1, 3])
def test_parts_under_a_fixed_camera_can_still_be_split(templates):
    labels = np.arange(300) % 3
    x = grainy(scenes(templates)[labels % templates], 4)
    x[3] = x[0, ::-1]
    assert find_groups(x, None, labels).numbers[3] == 0
    assert np.bincount(labels[split(x, labels, 0.1)[1]]) == pytest.approx([10] * 3, abs=2)


@pytest.mark.parametrize(
    ("shape", "dtype", "white"),
    [((9, 40, 1), "u1", 255), ((20, 20, 2), "u2", 4095), ((16, 16, 13), "f4", 1e-4)],
)
def test_any_shape_and_type(shape, dtype, white):
    x = (scenes(50, shape=shape) * (white / 255)).astype(dtype)
    numbers = find_groups(np.concatenate([x, x[:5, ::-1]])).numbers
    assert numbers.tolist() == [*range(50), *range(5)]


@pytest.mark.filterwarnings("error")
def test_blank_and_broken_pictures_join_only_their_equals():
    x = scenes(30).astype(np.float32)
    x[:3], x[3], x[4, 0, 0], x[5, 0, 0] = 7, 9, np.nan, np.inf
    assert find_groups(x).numbers.tolist() == [0, 0, *range(28)]


@pytest.mark.parametrize("length", range(6))
def test_a_handful(length):
    assert find_groups(scenes(6)[:length]).numbers.tolist() == list(range(length))


def test_of_rows_that_are_no_pictures_only_identical_ones_are_joined():
    rows = np.array([[1, 2], [1, 2.001], [1, 2], [2, 1]])
    assert find_groups(rows).numbers.tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize("size", [2, 12])
def test_named_groups_stay_whole_and_copies_join_them(size):
    named = np.repeat(np.arange(20), size)
    x = scenes(len(named))
    assert find_groups(x, named, named % 2).description == "keeping 20 named groups whole"
    x[-1] = resaved(x[:1, ::-1], 90)
    groups = find_groups(x, named, named % 2)
    assert groups.numbers.tolist() == (named % 19).tolist()
    assert groups.description.endswith("and look-alikes together (19 groups in all)")


def test_blank_frames_and_a_common_title_do_not_join_videos():
    named = np.repeat(np.arange(10), 12)
    x = scenes(120)
    x[::12], x[1:50:12] = x[0], 0
    assert count(find_groups(x, named)) == 10


def test_pictures_without_a_name_are_grouped_by_their_looks():
    x, truth = videos(20, 12)
    numbers = find_groups(x, np.where(truth < 8, truth, -1), truth % 2).numbers
    assert together(numbers, truth) == 1


def test_named_copies_of_unnamed_videos_frames():
    frames, truth = videos(20, 8)
    named = np.repeat(np.arange(len(frames)), 3)
    numbers = find_groups(grainy(frames[named], 3), named, truth[named] % 2).numbers
    assert together(numbers, truth[named]) >= 0.9


@pytest.mark.parametrize("named", [np.arange(120) // 40, np.arange(120) % 2, np.arange(120) // 20])
def test_names_too_few_to_split_by_are_passed_over_unless_chosen(named):
    x, labels, names = scenes(120), np.arange(120) // 40, len(set(named))
    groups = find_groups(x, named, labels)
    assert count(groups) == 120
    assert groups.description.endswith(f"; too few named groups ({names}) to split by")
    assert count(find_groups(x, named, labels, chosen=True)) == names


def test_a_class_of_one_scene_is_split_and_said_to_be():
    labels = np.arange(200) % 2
    groups = find_groups(grainy(scenes(2)[labels], 4), None, labels)
    assert count(groups) > 100
    assert groups.description.endswith("nearly all look alike, so other scenes may score less")


def test_a_rare_class_of_one_picture_and_its_copies_stays_whole():
    x = scenes(100)
    x[1], x[2] = x[0, ::-1], x[0, :, ::-1]
    assert find_groups(x, None, np.arange(100) < 3).numbers[:4].tolist() == [0, 0, 0, 1]


def test_a_rare_class_of_one_patient_keeps_its_name():
    named, labels = np.arange(110) // 10, np.repeat([0, 1, 2], [50, 50, 10])
    assert count(find_groups(scenes(110), named, labels)) == 11
