import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

NAMES = ["dark &amp; 'x'", "[red]=蓝"]


@pytest.fixture
def data(tmp_path):
    """Dark and bright noise. One bright picture is among the dark, and one is saved twice."""
    random = np.random.default_rng(0)
    for place, name in enumerate(NAMES):
        folder = tmp_path / "data" / name
        folder.mkdir(parents=True)
        for number in range(20):
            bright = place or number == 7
            pixels = random.integers(0, 100, (12, 12, 3), np.uint8) + np.uint8(150 * bright)
            Image.fromarray(pixels).save(folder / f"{number}.png")
    Image.fromarray(pixels).save(folder / "again.png")
    (folder / "broken.png").write_bytes(b"no picture")
    return tmp_path / "data"


def test_json_lists_the_worst_first(convolt, data):
    status, out, err = convolt("audit", data, "--json", "--scratch")
    assert status == 0
    wrong, copy = json.loads(out)
    assert Path(wrong["path"]) == data / NAMES[0] / "7.png"
    assert (wrong["problem"], wrong["label"], wrong["suggested"]) == ("label", *NAMES)
    assert (copy["problem"], copy["suggested"]) == ("duplicate", None)
    assert {Path(copy[key]).name for key in ("path", "copy_of")} == {"19.png", "again.png"}
    assert "broken.png" in err
    assert "filters drawn from the pictures alone" in err


def test_the_report_shows_the_pictures_and_keeps_names_as_text(convolt, data, tmp_path):
    status, out, _ = convolt("audit", data, "--scratch", "--report", tmp_path / "audit.html")
    assert status == 0
    assert "doubtful labels: 1, duplicates: 1" in out
    page = (tmp_path / "audit.html").read_text("utf-8")
    assert len(re.findall('<img src="data:image/', page)) == 3
    assert "dark &amp;amp; &#39;x&#39;" in page
    assert NAMES[0] not in page
    assert "broken.png" in page
    assert tmp_path.name not in page


def test_a_report_that_cannot_be_written_stops_it_at_once(convolt, data):
    status, out, err = convolt("audit", data, "--scratch", "--report", data)
    assert (status, out) == (1, "")
    assert "Features" not in err
