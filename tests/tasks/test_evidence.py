import numpy as np
import pytest

from convolt.tasks import cells
from convolt.tasks.evidence import of_array, of_columns
from convolt.tasks.targets import Labels, Measurements, Tags, kind_of

AGES = np.random.default_rng(0).integers(20, 90, 160)


def read(column, heading="answer", kind=None):
    return of_columns({heading: list(map(str, column))}, kind)[0]


@pytest.mark.parametrize(
    ("heading", "column", "kind"),
    [
        ("label", ["red fox", "grey fox", "grey wolf", "wolf"], Labels),
        ("label", ["red shirt", "red hat", "blue shirt", "blue hat", "tan hat"], Labels),
        ("label", ["tench, Tinca tinca", "crane", "cat"], Labels),
        ("label", ["['a']", "['b']"], Labels),
        ("label", range(100), Labels),
        ("label", list(range(1000, 1300, 10)) * 5, Labels),
        ("grade", [0, 1, 2, 3, 4] * 4, Labels),
        ("class", AGES, Labels),
        ("class", [1.5, 2.5], Labels),
        ("zoom", ["10x", "40x"] * 3, Labels),
        ("nuclei", AGES, Measurements),
        ("age", [1, 2, 3], Measurements),
        ("label", [0.5, 1, 2], Measurements),
        ("label", ["a", "b", "a b", "b a"], Tags),
        ("label", ["a|b", "b|c"], Tags),
        ("label", ["big cat, dog", "dog", "big cat"], Tags),
        ("label", ["['a', 'b']", "['c']"], Tags),
        ("label", ["0 2", "1", "2", "0", "1 2"], Tags),
    ],
)
def test_a_columns_kind(heading, column, kind):
    assert type(read(column, heading)) is kind


@pytest.mark.parametrize(
    ("heading", "column", "other"),
    [
        ("label", AGES, "classification"),
        ("code", range(50), "classification"),
        ("label", ["1", "2", "1,2"], "multilabel"),
    ],
)
def test_two_readings_are_both_named_and_both_work(heading, column, other):
    with pytest.raises(ValueError, match="--task regression") as error:
        read(column, heading)
    assert f"--task {other}" in str(error.value)
    for task in ("regression", other):
        assert read(column, heading, kind_of(task)).task == task


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,5", "2", "−0,25"], [1.5, 2, -0.25]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1 234", "1'000'000", "1.5e3"], [1234, 10**6, 1500]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["12 kg", "1.5kg"], [12, 1.5]),
        (["$1,200,000", "$5"], [1_200_000, 5]),
    ],
)
def test_numbers_as_people_write_them(texts, values):
    assert list(cells.numbers(texts).values()) == values


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["950", "1.234"], "1.234 could be thousands or fractions"),
        (["1,234", "2,500"], "thousands or fractions"),
        (["1.5", "2", "(3.5)"], r"holds \(3.5\)"),
        (["1.5", "2,5"], "both decimal points and decimal commas"),
        ([*(AGES + 0.5), "about 40"], "about 40"),
        (["1.5 kg", "300 g", "2.5 kg"], "in one unit"),
    ],
)
def test_doubtful_numbers_are_refused(column, message):
    with pytest.raises(ValueError, match=message):
        read(column, "weight")


def test_words_that_may_be_lists_are_not_guessed():
    column = ["apple", "pie", "apple pie", "ice cream", "hot dog"]
    with pytest.raises(ValueError, match="--task classification or --task multilabel"):
        read(column)
    assert (len(read(column, kind=Labels).classes), len(read(column, kind=Tags).classes)) == (5, 6)


def test_several_columns():
    targets, kept = of_columns({"a": ["1", "1", "0", ""], "b": ["no", "yes", "no", "no"]})
    assert (targets.values[kept].tolist(), targets.names) == ([[1, 0], [1, 1], [0, 0]], ["a", "b"])
    targets, kept = of_columns({"a": ["1.5", "NA"], "b": ["2", "3"]})
    assert targets.values[kept].tolist() == [[1.5, 2]]
    with pytest.raises(ValueError, match="suits --task multilabel"):
        of_columns({"a": ["1"], "b": ["1"]}, Labels)


@pytest.mark.parametrize(
    ("y", "asked", "kind"),
    [
        ([[1, 0], [0, 1]], None, Labels),
        ([[1, 0], [0, 1]], Tags, Tags),
        ([[1, 1], [0, 1]], None, Tags),
        ([[1, 2], [0, 1]], None, Measurements),
        ([0.5, 1], None, Measurements),
        ([3, 4], None, Labels),
        ([3, 4], Measurements, Measurements),
    ],
)
def test_an_arrays_kind(y, asked, kind):
    assert type(of_array("x", y, 2, asked)) is kind


def test_columns_are_matched_with_a_models_by_name():
    tags = Tags(np.uint8([[1, 0, 1], [0, 1, 0]]), ["B", "new", "a"]).matched(["a", "b", "c"])
    assert (tags.targets.values.tolist(), tags.findings[0].items) == (
        [[1, 1, 0], [0, 0, 0]],
        ["new"],
    )
    sizes = Measurements(np.array([[1.0, 2.0]]), ["width", "height"])
    assert sizes.matched(["height", "width"]).targets.values.tolist() == [[2, 1]]
    with pytest.raises(ValueError, match="predicts age, mass"):
        sizes.matched(["age", "mass"])


def test_a_pictures_stratum_is_its_rarest_label():
    strata = Tags(np.uint8([[1, 0], [1, 1], [1, 0], [0, 0]]), ["a", "b"]).strata
    assert strata.tolist() == [0, 1, 0, 2]
