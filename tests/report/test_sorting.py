from convolt.report.sorting import Sorter
from convolt.tasks.predictions import Ranked


def sort(tmp_path, answers, classes=None):
    """Sort one new file for each (label, unsure, unfamiliar), all of one name."""
    sorter = Sorter(tmp_path / "sorted", classes or [label for label, *_ in answers])
    for number, (label, unsure, unfamiliar) in enumerate(answers):
        source = tmp_path / f"source{number}" / "a.jpg"
        source.parent.mkdir(exist_ok=True)
        source.write_bytes(b"picture")
        sorter.copy(Ranked(str(source), unfamiliar, [(label, 1.0)], unsure))
    return sorted(path.parent.name for path in (tmp_path / "sorted").glob("*/*.jpg"))


def test_the_unsure_and_the_unfamiliar_lie_apart(tmp_path):
    answers = [("cat", False, False), ("cat", True, False), ("cat", True, True), (7, False, None)]
    assert sort(tmp_path, answers, ["cat", 7]) == ["7", "cat", "unfamiliar", "unsure"]
    assert len(list(tmp_path.glob("source*/a.jpg"))) == 4


def test_each_label_gets_a_folder_of_its_own_inside(tmp_path):
    labels = ["../up", "a/b", "a:b", "Unsure", "NUL", ""]
    found = sort(tmp_path, [(label, False, False) for label in labels])
    assert found == ["Unsure (2)", "_", "_._up", "_NUL", "a_b", "a_b (2)"]


def test_nothing_is_overwritten_and_a_second_run_adds_nothing(tmp_path):
    (mine := tmp_path / "sorted" / "cat" / "a.jpg").parent.mkdir(parents=True)
    mine.write_bytes(b"mine")
    for _ in range(2):
        assert sort(tmp_path, [("cat", False, False)] * 2, ["cat"]) == ["cat"] * 3
    assert mine.read_bytes() == b"mine"
