import html
import json

import numpy as np
import pytest

from convolt import Dense, Model


@pytest.fixture
def data(paint, classes, tmp_path):
    """The test part has no red class, and one of its two green pictures is in fact blue."""
    red, green, blue = (name.replace(":", "") for name in classes)
    paint(f"data/train/{red}/wrong.png", "blue")
    paint(f"data/test/{green}/right.png", "lime")
    paint(f"data/test/{green}/mislabelled.png", "navy")
    paint(f"data/test/{blue}/right.png", "blue")
    return tmp_path / "data"


def test_json_scores_the_test_part_by_name(convolt, colours, classes, data):
    status, out, err = convolt("evaluate", colours, data, "--json")
    scores = json.loads(out)
    assert (status, scores["count"], scores["classes"]) == (0, 3, classes)
    assert scores["accuracy"] == pytest.approx(2 / 3)
    assert scores["confusion"] == [[0, 0, 0], [0, 1, 1], [0, 0, 1]]
    assert classes[0] in err


def test_the_table_has_each_class_and_the_interval(convolt, colours, classes, data):
    lines = convolt("evaluate", colours, data / "test").out.splitlines()
    assert [[x for x in line.split() if x[0] != "("] for line in lines[:4]] == [
        ["class", "count", "precision", "recall", "F1"],
        [classes[0], "0", "0.000", "0.000", "0.000"],
        [classes[1], "2", "1.000", "0.500", "0.667"],
        [classes[2], "1", "0.500", "1.000", "0.667"],
    ]
    assert "66.67% (95% interval 20.77% to 93.85%; one fixed answer gets 66.67%)" in lines[4]


def test_the_report_names_mistakes_but_not_where_the_data_is(convolt, colours, data, tmp_path):
    status, out, _ = convolt("evaluate", colours, data, "--json", "--report", tmp_path / "r.html")
    assert (status, json.loads(out)["count"]) == (0, 3)
    page = html.unescape((tmp_path / "r.html").read_text("utf-8"))
    assert "mislabelled.png" in page
    assert tmp_path.name not in page


def test_pictures_that_are_left_out_are_noted(convolt, colours, data, paint, tmp_path):
    paint("data/test/stranger/a.png", "white")
    _, out, err = convolt("evaluate", colours, data / "test", "--json", "--report", tmp_path / "r")
    note = "left out of test: classes not trained on"
    assert "stranger" in err and note in out and note in (tmp_path / "r").read_text("utf-8")


def test_a_report_that_cannot_be_written_is_found_first(convolt, colours, data, tmp_path):
    status, out, err = convolt("evaluate", colours, data, "--report", tmp_path / "no" / "r.html")
    assert (status, out) == (1, "")
    assert "cannot write" in err


@pytest.mark.parametrize(
    ("task", "cells"), [("regression", ["0.5", "1.5", "2.25"]), ("multilabel", ["a;b", "b", "a"])]
)
def test_a_model_of_another_task_is_scored_as_in_python(convolt, paint, tmp_path, task, cells):
    files = [paint(f"data/{colour}.png", colour) for colour in ("red", "lime", "blue")]
    rows = "".join(f"{file.name},{cell}\n" for file, cell in zip(files, cells, strict=True))
    (tmp_path / "data/table.csv").write_text(f"file,target\n{rows}")
    if task == "regression":
        model, y = Model([Dense(1)], (4, 4, 3), task=task), np.array(cells, float)
    else:
        model = Model([Dense(2)], (4, 4, 3), task=task, classes=["a", "b"])
        y = [[1, 1], [0, 1], [1, 0]]
    model.save(tmp_path / "model")
    report = tmp_path / "report.html"
    out = convolt(
        "evaluate", tmp_path / "model", tmp_path / "data", "--json", "--report", report
    ).out
    assert json.loads(out)["loss"] == pytest.approx(model.evaluate(files, y).loss)
    assert "<html" in report.read_text(encoding="utf-8")
