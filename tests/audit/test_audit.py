import numpy as np
import pytest

from convolt import Conv, Dense, GlobalAvgPool, Model
from convolt.audit import audit, features
from convolt.data import DEMO, from_arrays, load_dataset


@pytest.fixture(scope="module")
def clothes():
    """Trousers, sneakers and bags: 150 of each."""
    part = load_dataset(DEMO, validation=0).train
    rows = np.sort(np.concatenate([np.flatnonzero(part.labels == c)[:150] for c in (1, 7, 8)]))
    return np.array(part.pictures[rows]), np.array(part.targets[rows])


@pytest.fixture(autouse=True)
def few_filters(monkeypatch):
    monkeypatch.setattr(features, "_FILTERS_ALONE", 16)


def rows(result, kind):
    return [result.names.index(one.path) for one in result.problems if one.problem == kind]


def spoiled(labels, count=20):
    wrong, classes = np.arange(count) * 11, np.unique(labels)
    labels = labels.copy()
    labels[wrong] = classes[np.searchsorted(classes, labels[wrong]) - 1]
    return labels, wrong


FORMS = {
    "grey": lambda x: x,
    "12 bits": lambda x: x.astype(np.uint16) * 16,
    "floats in the last of five channels": lambda x: np.pad(x * 9.5 - 99, [(0, 0)] * 3 + [(4, 0)]),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_wrong_labels_come_first_with_the_right_one(clothes, form):
    pictures, truth = clothes
    labels, wrong = spoiled(truth)
    result = audit((form(pictures), labels), scratch=True)
    assert len(set(rows(result, "label")[:22]) & set(wrong)) >= 19
    first, row = result.problems[0], rows(result, "label")[0]
    assert (first.label, first.suggested) == (labels[row], truth[row])
    chances = [one.chance for one in result.problems if one.problem == "label"]
    assert chances == sorted(chances, reverse=True)


def test_clean_data_gets_a_short_list_and_a_rare_class_is_not_doubted(clothes):
    pictures, labels = clothes
    kept = (labels != labels[0]) | (np.cumsum(labels == labels[0]) <= 8)
    result = audit((pictures[kept], labels[kept]), scratch=True)
    assert len(rows(result, "label")) <= 5
    assert len(result.problems) <= 0.05 * kept.sum()
    assert sum(one.label == labels[0] for one in result.problems) <= 2


def test_copies_do_not_vouch_for_a_wrong_label(clothes):
    pictures, truth = clothes
    labels, wrong = spoiled(truth, 2)
    order = np.r_[np.arange(len(labels)), wrong.repeat(4)]
    result = audit((pictures[order], labels[order]), scratch=True)
    assert set(rows(result, "label")) >= {*wrong, *range(len(labels), len(order))}


def test_duplicates_rank_by_their_harm_across_all_parts(clothes):
    x, y = clothes
    other = y[y != y[2]][0]
    train = np.concatenate([x[:300], x[:1]]), np.append(y[:300], y[0])
    test = np.concatenate([x[300:], x[1:3]]), np.append(y[300:], [y[1], other])
    result = audit(from_arrays(*train, test=test), scratch=True)
    found = [one for one in result.problems if one.problem == "duplicate"]
    assert [(one.part, result.names.index(one.copy_of)) for one in found] == [
        ("test", 2),
        ("test", 1),
        ("train", 0),
    ]
    first = result.problems[0]
    assert (first.path, first.problem, first.suggested) == (found[0].path, "label", y[2])


def test_strangers_are_found_though_they_resemble_each_other(clothes):
    pictures, labels = clothes[0].copy(), clothes[1]
    pictures[:6] = np.random.default_rng(0).integers(0, 256, (6, 28, 28, 1))
    pictures[6], pictures[7] = 255, 255 - pictures[7]
    found = rows(audit((pictures, labels), scratch=True), "stranger")
    assert set(found[:15]) >= set(range(8))


def test_a_class_of_one_group_is_named_and_not_judged(clothes):
    pictures, labels = clothes
    test = pictures[:1, ::-1] // 2, np.array(["only in test"])
    result = audit(from_arrays(pictures, labels, test=test), scratch=True)
    assert len(result.names) == len(labels) + 1
    assert len(labels) not in rows(result, "label")
    assert ["only in test"] in [f.items for f in result.findings if "not judged" in f.summary]


def test_what_too_few_pictures_leave_unchecked_is_said():
    pictures = np.random.default_rng(0).integers(0, 256, (2, 3, 1, 2), np.uint8)
    result = audit((pictures, [0, 1]), scratch=True)
    assert not result.problems
    said = " ".join(result.method)
    assert "Labels are not judged" in said
    assert "Strangers are not looked for" in said


@pytest.mark.parametrize(
    ("task", "targets", "label"),
    [("regression", np.arange(61) / 4, "15"), ("multilabel", np.eye(2)[np.arange(61) // 60], "1")],
)
def test_other_tasks_get_what_applies(clothes, task, targets, label):
    result = audit((clothes[0][np.arange(61) % 60], targets), task=task, scratch=True)
    (copy,) = [one for one in result.problems if one.problem != "stranger"]
    assert (copy.problem, copy.label) == ("duplicate", label)
    assert "labelled 0" in copy.reason
    assert f"for classification, not {task}" in " ".join(result.method)


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_the_backbone_gets_large_colour_pictures(clothes, monkeypatch, channels):
    def pretrained(name, weights, input_shape, **options):
        assert (weights, input_shape) == ("mine", (160, 160, 3))
        return Model([Conv(8, 8, stride=8), GlobalAvgPool(), Dense(2)], input_shape, **options)

    monkeypatch.setattr(features, "pretrained", pretrained)
    labels, wrong = spoiled(clothes[1][:120], 3)
    result = audit((clothes[0][:120].repeat(channels, axis=3), labels), weights="mine")
    assert set(rows(result, "label")[:4]) >= set(wrong)
    assert "pretrained on ImageNet" in " ".join(result.method)


def test_without_a_network_it_warns_and_goes_on(clothes, monkeypatch):
    def pretrained(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(features, "pretrained", pretrained)
    labels, wrong = spoiled(clothes[1])
    with pytest.warns(UserWarning, match=r"(?s)no route.*--weights FILE and --scratch"):
        result = audit((clothes[0], labels))
    assert rows(result, "label")[0] in wrong
    assert "could not be had" in " ".join(result.method)


def test_scratch_and_weights_exclude_each_other():
    with pytest.raises(ValueError, match="not both"):
        audit(DEMO, scratch=True, weights="mine")
