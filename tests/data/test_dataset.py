import cProfile
import shutil
from pathlib import Path

import numpy as np
import pytest

from convolt.data import (
    DEMO,
    ResizeRule,
    from_arrays,
    load_dataset,
    load_evaluation,
    open_dataset,
    pixel_statistics,
    read_image,
    read_pictures,
)

from needs import needs_links

SHAPE = (6, 8, 3)


def items(findings, kind):
    return [item for finding in findings if finding.kind == kind for item in finding.items]


def unit(pictures):
    return pictures / (np.iinfo(pictures.dtype).max if pictures.dtype.kind == "u" else 1)


def labels_of(part):
    return [part.classes[label] for label in part.labels]


def test_pictures_labels_and_names_stay_together_through_the_split(fill):
    data = load_dataset(fill("cat", "dog", count=10), validation=0.2)
    assert (data.train.counts.tolist(), data.validation.counts.tolist()) == ([8, 8], [2, 2])
    assert data.test is None
    for part in data.parts:
        assert np.array_equal(part.pictures, [read_image(name) for name in part.names])
        assert labels_of(part) == [Path(name).parent.name for name in part.names]


def test_a_class_missing_from_a_part_shifts_nothing(fill):
    root = fill("train/a", "train/b", "train/c", "val/c", "test/B", "test/c", "test/new")
    (root / "train/aa").mkdir()
    data = load_dataset(root)
    assert data.classes == ["a", "b", "c"]
    assert (labels_of(data.validation), labels_of(data.test)) == (list("cc"), list("bbcc"))
    assert items(data.findings, "classes") == ["a", "b", "new", "a"]
    assert items(data.findings, "ignored") == [str(root / "train/aa")]


def test_numbered_folders_are_in_order_of_value(fill):
    names = list(map(str, range(102)))
    assert load_dataset(fill(*names, count=1), validation=0).classes == names


def test_accents_match_however_they_are_spelt(fill):
    data = load_dataset(fill("train/caf\u00e9", "train/bar", "test/cafe\u0301"))
    assert labels_of(data.test) == ["caf\u00e9"] * 2


def test_capital_and_small_letters_can_be_two_classes(noise):
    data = load_dataset(from_arrays(noise(4, 5, 5), list("aAaA")), validation=0)
    assert labels_of(data.train) == list("aAaA")
    assert items(data.findings, "classes") == ["A and a"]


@needs_links
def test_unreadable_pictures_are_all_named_and_left_out(fill):
    root = fill("a", "b", "c", count=8)
    bad = [root / "a/1.png", *(root / "b").iterdir()]
    for path in bad:
        path.write_bytes(path.read_bytes()[:60])
    (root / "c/link.png").symlink_to("nowhere")
    for _ in ("decoded", "cached"):
        data = load_dataset(root, validation=0)
        assert (data.classes, data.train.counts.tolist()) == (["a", "c"], [7, 8])
        assert np.array_equal(data.train.pictures, read_pictures(data.train.names, SHAPE))
        assert all(str(path) in str(data.findings[0]) for path in [*bad, "link.png"])


def test_nothing_is_written_into_the_data(fill):
    root = fill("a", "b")
    before = {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}
    load_dataset(root)
    assert {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]} == before


def test_duplicates_across_parts_and_conflicts_are_reported(fill, save):
    root = fill("train/a", "train/b", "test/a")
    save("test/a/copy.bmp", read_image(root / "train/a/0.png"))
    shutil.copy(root / "train/a/1.png", root / "train/b/wrong.png")
    findings = load_dataset(root).findings
    assert items(findings, "duplicates") == [
        f"{root / 'train/a/0.png'} = {root / 'test/a/copy.bmp'}"
    ]
    conflict = f"{root / 'train/a/1.png'} (a) = {root / 'train/b/wrong.png'} (b)"
    assert items(findings, "conflicts") == [conflict]


def test_a_test_part_of_no_known_class_does_not_stop_training(fill):
    data = load_dataset(fill("train/a", "train/b", "test/unknown"))
    assert data.test is None
    assert "test part is left out" in str(data.findings[0])


def test_one_class_is_too_few(fill):
    with pytest.raises(ValueError, match=r"two classes or more.*'cat'"):
        load_dataset(fill("cat"))


def test_the_survey_sees_sizes_and_a_rare_class_in_colour(save, noise, tmp_path):
    for number in range(450):
        save(f"{'ac'[number % 2]}/{number}.png", noise(10, 20))
    save("b/0.png", noise(30, 30, 3))
    survey = open_dataset(tmp_path).survey()
    assert (survey.count, survey.classes, survey.shape) == (451, 3, (10, 20, 3))
    assert (survey.same_size, survey.white) == (False, 255)


def test_large_pictures_are_shrunk_by_default(noise):
    assert load_dataset(from_arrays(noise(4, 224, 896), [0, 0, 1, 1])).shape == (112, 448, 1)


def test_twelve_bits_normalise_like_their_eight_bit_copy(save, noise, tmp_path):
    for number in range(8):
        values = noise(6, 8, top=4095)
        save(f"deep/{number % 2}/{number}.png", values)
        save(f"shallow/{number % 2}/{number}.png", (values >> 4).astype(np.uint8))
    deep, shallow = (load_dataset(tmp_path / name, validation=0) for name in ("deep", "shallow"))
    assert (deep.pixels.white, deep.shape) == (4095, (6, 8, 1))

    def normalised(pictures, white):
        mean, deviation = pixel_statistics(pictures)
        return (pictures / white - mean) / deviation

    expected = normalised(shallow.train.pictures, 255)
    np.testing.assert_allclose(normalised(deep.train.pictures, 65535), expected, atol=0.02)
    assert (expected.mean(), expected.std()) == pytest.approx((0, 1))
    copies = read_pictures(shallow.train.names, deep.shape, deep.rule, pixels=deep.pixels)
    copies = np.rint(unit(copies) * 65535)
    np.testing.assert_allclose(copies.astype(int), deep.train.pictures, atol=16)


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_copies_look_alike_to_a_model_of_eight_bit_pictures(white, noise, save):
    x, y = noise(4, 6, 8), [0, 0, 1, 1]
    data = load_dataset(from_arrays(x, y), validation=0)
    copies = np.rint(x * (white / 255)).astype(np.uint16)
    part, _ = load_evaluation(
        from_arrays(copies, y), data.shape, data.rule, data.classes, pixels=data.pixels
    )
    np.testing.assert_allclose(unit(part.pictures) * 255, data.train.pictures, atol=0.1)
    from_file = read_pictures(
        save("copy.png", copies[0]), data.shape, data.rule, pixels=data.pixels
    )
    np.testing.assert_array_equal(from_file, part.pictures[:1])


def test_a_model_that_learns_dark_pictures_takes_their_deep_copies_as_dark(noise):
    x, y = np.concatenate([noise(2, 6, 8, top=15), noise(2, 6, 8)]), [0, 0, 1, 1]
    copies = x.astype(np.uint16) * 257
    data = load_dataset(from_arrays(x, y, test=(copies, y)), validation=0)
    assert np.allclose(unit(data.test.pictures), unit(data.train.pictures))


def test_a_deep_file_among_shallow_ones_keeps_its_precision(save, tmp_path):
    save("a/0.png", np.uint8([[255, 1]]))
    save("b/0.png", np.uint16([[65535, 3]]))
    pictures = load_dataset(tmp_path, validation=0).train.pictures
    assert pictures.ravel().tolist() == [65535, 257, 65535, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "must be a path"),
        ([([[0]], [0])], r"from_arrays\(x, y\)"),
        ([DEMO, 32], r"\(height, width, channels\), not 32"),
        ([DEMO, None, "pad"], "must be a ResizeRule"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(*arguments)


def test_a_huge_shape_is_refused():
    with pytest.raises(ValueError, match="4096×4096"):
        load_dataset(from_arrays(np.zeros((4, 2, 2), np.uint8), [0, 1, 0, 1]), (4097, 4096, 1))


def test_progress_counts_every_part(fill):
    calls = []
    load_dataset(fill("train/a", "train/b", "test/a"), progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert (calls[0], calls[-1]) == ((0, 6), (6, 6))


@pytest.mark.parametrize(
    ("folders", "name"),
    [
        (["train/a", "val/a", "test/b"], "test"),
        (["train/a", "val/b"], "validation"),
        (["b"], "all"),
    ],
)
def test_evaluation_decodes_one_part_for_the_models_classes(fill, cache, folders, name):
    part, _ = load_evaluation(fill(*folders), (4, 5, 1), ResizeRule(), ["c", "b", "a"])
    assert (part.name, part.labels.tolist(), part.pictures.shape) == (name, [1, 1], (2, 4, 5, 1))
    assert len(list(cache.glob("pictures/*.pixels"))) == 1


def test_evaluation_matches_numbers_with_folders_named_by_them(fill):
    part, _ = load_evaluation(fill("02", "10", count=1), SHAPE, ResizeRule(), np.arange(11))
    assert part.labels.tolist() == [2, 10]


def test_evaluation_says_when_it_takes_numbers_for_named_classes(noise):
    source = from_arrays(noise(2, 3, 3), [2, 0])
    part, findings = load_evaluation(source, SHAPE, ResizeRule(), ["x", "y", "z"])
    assert (labels_of(part), part.pictures.shape) == (["z", "x"], (2, *SHAPE))
    assert list(findings[0].items) == ["0 = x", "2 = z"]


def test_evaluation_on_other_classes_names_both(fill):
    with pytest.raises(ValueError, match=r"\(cat, dog\).*\(x, y\)"):
        load_evaluation(fill("cat", "dog"), SHAPE, ResizeRule(), ["x", "y"])


def test_ten_times_the_pictures_and_classes_take_ten_times_the_work(fill, tmp_path):
    def calls(name, classes):
        fill(
            *(f"{name}/{part}/{number}" for part in ("train", "test") for number in range(classes))
        )
        with cProfile.Profile() as profile:
            load_dataset(tmp_path / name, workers=1)
        return sum(entry.callcount for entry in profile.getstats())

    calls("imports", 2)
    assert calls("large", 100) < 10.5 * calls("small", 10)


def test_the_demo_sample_is_balanced_and_clean():
    data = load_dataset(DEMO, validation=0)
    assert (data.train.counts.tolist(), data.test.counts.tolist()) == ([600] * 10, [100] * 10)
    assert (data.shape, data.classes[9], data.findings) == ((28, 28, 1), "Ankle boot", [])
    assert "Zalando" in DEMO.with_name("LICENSE").read_text("utf-8")
    numbered, _ = load_evaluation(DEMO, data.shape, data.rule, range(10))
    assert np.array_equal(numbered.labels, data.test.labels)


@pytest.mark.parametrize(
    ("task", "y"),
    [("multilabel", np.arange(80).reshape(40, 2) % 3 > 0), ("regression", np.arange(40) / 7)],
)
def test_other_targets_stay_with_their_pictures(noise, task, y):
    x = noise(40, 6, 8, 3)
    data = load_dataset(from_arrays(x, y), validation=0.2)
    assert (data.task, len(data.validation)) == (task, 8)
    assert np.array_equal(data.validation.pictures, x[data.held])
    assert np.array_equal(data.validation.targets, y.reshape(40, -1)[data.held])
    part, _ = load_evaluation(from_arrays(x, y), SHAPE, data.rule, data.classes, task=task)
    assert np.array_equal(part.targets, y.reshape(40, -1))


def test_groups_stay_whole_and_a_split_can_be_repeated_and_undone(noise):
    groups = np.arange(60) // 3
    whole = load_dataset(from_arrays(noise(60, 6, 8), groups % 2, groups=groups), validation=0)
    data = whole.holding_out(0.2, seed=1)
    assert set(np.bincount(groups[data.held])) == {0, 3}
    assert "20 named groups" in data.split
    assert np.array_equal(np.bincount(data.validation.groups), [3] * (len(data.held) // 3))
    assert whole.holding_out(0.5, held=data.held).validation.names == data.validation.names
    joined = data.train.joined(data.validation)
    order = [whole.train.names.index(name) for name in joined.names]
    assert np.array_equal(joined.pictures, whole.train.pictures[order])
    assert np.array_equal(joined.targets, groups[order] % 2)
    assert len(set(zip(joined.groups, groups[order], strict=True))) == 20
