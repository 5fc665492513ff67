import pytest

from convolt.display.text import printable, shortened, spreadsheet_cell


@pytest.mark.parametrize("name", ["猫\u3000狗", "10.30\u202fAM.png", "a\\b [c] <d>", "👩\u200d🔬"])
def test_ordinary_names_stay_as_they_are(name):
    assert printable(name) == spreadsheet_cell(name) == shortened(name) == name


def test_what_a_screen_would_obey_is_escaped():
    assert printable("a\x1b[0m\r\n\x9b\u202e\udcff") == r"a\x1b[0m\r\n\x9b\u202e\udcff"


def test_long_names_keep_both_ends():
    assert shortened("abcdefghijklmnop", 9) == "abcd…mnop"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "  =1"])
def test_formulas_become_text(text):
    assert spreadsheet_cell(text) == f"'{text}"


def test_numbers_stay_numbers():
    assert spreadsheet_cell(-1) == -1
