import json

import pytest
from PIL import Image

from convolt.cli import main


@pytest.fixture
def table(tmp_path):
    lines = ["file,kind,site,patient_id"]
    for number in range(4):
        Image.new("L", (4, 4), number).save(tmp_path / f"{number}.png")
        lines.append(f"{number}.png,{'ab'[number % 2]},{'nnns'[number]},p{number // 2}")
    (tmp_path / "notes.md").touch()
    (tmp_path / "data.csv").write_text("\n".join(lines), "utf-8")
    return tmp_path / "data.csv"


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(["inspect", *map(str, arguments)])
        return capsys.readouterr().out

    return run


def test_it_says_how_the_data_was_read_and_what_was_passed_over(table, run):
    text = run(table.parent, "--label", "kind")
    assert text.startswith("4 pictures for classification")
    assert all(word in text for word in ("column kind", "column patient_id", "site", "notes.md"))


def test_its_output_is_data_that_needs_no_options(table, run):
    output = table.with_name("samples.csv")
    first = json.loads(run(table, "--label", "site", "--json", "-o", output))
    again = json.loads(run(output, "--json"))
    expected = {"task": "classification", "classes": ["n", "s"], "parts": {"all": 4}, "groups": 2}
    assert first.pop("notes") != again.pop("notes")
    assert first == again == expected
