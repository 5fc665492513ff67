import pickle

import pytest
from rich.cells import cell_len

from convolt.display.tables import Table

NAMES = [
    "猫と犬の写真がたくさん",
    "a\nError: made up",
    "[red]:cat:",
    "some long words " * 3 + "x" * 30,
]
TABLE = Table.of([["class", "count"], *([name, "1,234"] for name in NAMES)], "a\x1b[2J caption")


def test_each_row_is_one_line_and_numbers_line_up():
    *rows, caption = str(TABLE).split("\n")
    assert len(rows) == 1 + len(NAMES) and len({cell_len(row) for row in rows}) == 1
    assert rows[2].startswith(r"a\nError") and rows[3].startswith("[red]:cat:")
    assert caption == r"a\x1b[2J caption"


@pytest.mark.parametrize("width", [15, 20, 40, 200])
def test_wrapping_fits_the_width_and_loses_nothing(width):
    *rows, _ = TABLE.wrapped(width).split("\n")
    assert max(map(cell_len, rows)) <= width
    assert sorted("".join(TABLE.wrapped(width).split())) == sorted("".join(TABLE.split()))
    assert TABLE.wrapped(width).count("1,234") == len(NAMES)


def test_a_notebook_gets_names_as_text():
    assert "&lt;b&gt;" in Table.of([["class"], ["<b>"]])._repr_html_()


def test_a_table_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(TABLE)).wrapped(20) == TABLE.wrapped(20)
