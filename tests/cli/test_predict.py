import csv
import io
import json
import os
import sys

import numpy as np
import pytest

from convolt import Conv, Model, load


def test_json_equals_the_library(convolt, colours, classes, paint, tmp_path):
    files = [paint("in/a.png", "red"), paint("in/deep/b.png", "lime"), paint("c.png", "blue")]
    status, out, err = convolt("predict", colours, tmp_path / "in", files[2], "--json", "-k", 9)
    assert (status, err) == (0, "")
    results = json.loads(out)
    assert [(x["path"], x["label"]) for x in results] == [
        *zip(map(str, files), classes, strict=True)
    ]
    expected = -np.sort(-load(colours).predict_proba(files))
    np.testing.assert_allclose([[y["probability"] for y in x["top"]] for x in results], expected)
    assert [x["probability"] for x in results] == pytest.approx(expected[:, 0])


def test_table(convolt, colours, paint):
    path = paint("[b]a.png", (255, 0, 128))
    assert convolt("predict", colours, path, "--top", 2).out.splitlines() == [
        "probability  label         path",
        f"      91.8%  [red]:smile:  {path}",
        "       7.6%  蓝&amp;",
    ]


def test_csv_holds_no_formula(convolt, colours, paint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paint("@a,b.png", (0, 255, 128))
    out = convolt("predict", colours, "@a,b.png", "--csv", "-k", 2).out
    assert list(csv.reader(io.StringIO(out), quoting=csv.QUOTE_NONNUMERIC)) == [
        ["path", "label", "probability", "label_2", "probability_2", "unfamiliar"],
        [
            "'@a,b.png",
            "'=$x^$",
            pytest.approx(0.918, 0.01),
            "蓝&amp;",
            pytest.approx(0.076, 0.01),
            "",
        ],
    ]


def test_below_the_confidence_it_is_unsure(convolt, colours, classes, paint):
    files = paint("a.png", "red"), paint("b.png", (250, 240, 0))
    arguments = ("predict", colours, *files, "--min-confidence", 0.9)
    sure, unsure = json.loads(convolt(*arguments, "--json").out)
    assert (sure["label"], sure["unsure"]) == (classes[0], False)
    assert (unsure["label"], unsure["top"][0]["label"]) == ("unsure", classes[0])
    assert convolt(*arguments).out.count("unsure") == 1
    assert convolt(*arguments, "--csv").out.count("unsure") == 1


def test_it_sorts_copies_into_folders(convolt, colours, paint, tmp_path):
    files = paint("in/a.png", "blue"), paint("in/b.png", (250, 240, 0))
    assert convolt("predict", colours, tmp_path / "in", "--sort-into", tmp_path / "out").status == 0
    copies = {path.name: path.parent.name for path in (tmp_path / "out").rglob("*.png")}
    assert copies == {"a.png": "蓝&amp;", "b.png": "unsure"}
    assert all(file.exists() for file in files)


def test_it_goes_on_past_bad_files(convolt, colours, paint, tmp_path):
    good = paint("b.png", "red")
    (tmp_path / "a.png").write_bytes(good.read_bytes()[:45])
    status, out, err = convolt("predict", colours, "gone.png", tmp_path, "--json")
    assert status == 1
    assert [result["path"] for result in json.loads(out)] == [str(good)]
    assert "gone.png" in err and "a.png" in err and "2 of 3 files" in err


def test_with_only_bad_files_the_json_is_whole(convolt, colours):
    status, out, _ = convolt("predict", colours, "gone.png", "--json")
    assert (status, json.loads(out)) == (1, [])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_file_names_do_no_harm(convolt, colours, paint, tmp_path):
    path = paint(os.fsdecode(b"caf\xe9\x1b[2J\n.png"), "red")
    path.with_suffix(".jpg").write_text("no picture")
    for option in ([], ["--csv"]):
        _, out, err = convolt("predict", colours, tmp_path, *option)
        assert r"caf\udce9\x1b[2J\n.png" in out and r"caf\udce9\x1b[2J\n.jpg" in err
    assert json.loads(convolt("predict", colours, path, "--json").out)[0]["path"] == str(path)


def test_one_format_at_a_time(convolt, colours):
    assert convolt("predict", colours, "a.png", "--json", "--csv").status == 2


def test_a_model_that_gives_pictures_is_refused(convolt, paint, tmp_path):
    Model([Conv(2, 3)], (4, 4, 1), loss="mean_squared_error").save(tmp_path / "model")
    status, out, err = convolt("predict", tmp_path / "model", paint("a.png", "red"))
    assert (status, out) == (1, "")
    assert "no classifier" in err
