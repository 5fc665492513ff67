from html.parser import HTMLParser

import numpy as np
import pytest

from convolt import Conv, Dense, Model
from convolt.report.confusions import overview
from convolt.report.page import write_report


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.size, self.tags, self.links, self.texts = path.stat().st_size, set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "onerror")]

    def handle_data(self, text):
        self.texts += [text.strip()] * bool(text.strip())

    def after(self, heading):
        return self.texts[self.texts.index(heading) + 1 :]


@pytest.fixture
def report(tmp_path):
    def write(model, probabilities, truth, groups=None, **options):
        shape = (len(truth), *model.input_shape)
        pictures = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        evaluation = model.task.evaluation(0.0, np.array(probabilities), np.array(truth), groups)
        write_report(tmp_path / "report.html", model, pictures, evaluation, **options)
        return Page(tmp_path / "report.html")

    return write


def small_model(classes):
    return Model([Conv(2, 3), Dense(len(classes))], (6, 6, 3), classes=classes)


def test_the_page_is_whole_and_needs_nothing_else(report):
    model = small_model(["cat", "dog"])
    model.fit(np.zeros((2, 6, 6, 3), np.uint8), ["cat", "dog"])
    probabilities = [[0.9, 0.1], [0.3, 0.7], [0.01, 0.99], [0.2, 0.8]]
    page = report(model, probabilities, [0, 0, 0, 1], files=[f"{x}.jpg" for x in "abcd"])
    assert page.after("accuracy")[:3] == ["50.00%", "15.00% to 85.00%", "one fixed answer: 75.00%"]
    assert page.after("Confusion matrix")[3:8] == ["cat", "1", "2", "dog", "1"]
    assert page.after("F1")[1:6] == ["cat", "100.0%", "21–100", "33.3%", "6–79"]
    files = [text for text in page.after("Most confident mistakes") if text.endswith(".jpg")]
    assert files == ["c.jpg", "b.jpg", "a.jpg", "d.jpg"]
    # Five charts, two mistakes with two heat maps each, two right answers with one, the filters.
    assert len(page.links) == 16 and all(link.startswith("data:image/") for link in page.links)


def test_a_group_shows_one_mistake(report):
    probabilities, files = [[0.3, 0.7], [0.1, 0.9], [0.4, 0.6]], ["a.jpg", "b.jpg", "c.jpg"]
    page = report(
        small_model(["cat", "dog"]), probabilities, [0] * 3, np.array([0, 0, 1]), files=files
    )
    assert [text for text in page.texts if text.endswith(".jpg")] == ["b.jpg", "c.jpg"]
    assert "in 2 groups" in page.texts


@pytest.mark.parametrize(
    ("loss", "score"), [("mse", "mean absolute error"), ("bce", "mean average precision")]
)
def test_other_tasks_have_a_page_too(report, loss, score):
    assert score in report(Model([Dense(2)], (6, 6, 1), loss=loss), np.eye(2), np.eye(2)).texts


def test_names_stay_text(report):
    classes = ["<script>alert(1)</script>", '"><img src=x onerror=y>', "猫 {{ 1 + 1 }} &lt;"]
    files = ["<i>\udce9\x1b.png", '" onerror="y', "c"]
    page = report(small_model(classes), np.eye(3), [1, 0, 2], files=files, title="</title><i>")
    assert not page.tags & {"script", "i"}
    assert all(link.startswith("data:image/") for link in page.links)
    assert {*classes, r"<i>\udce9\x1b.png", files[1], "</title><i>"} <= set(page.texts)


def test_a_thousand_classes_make_a_small_page(report):
    classes = [f"class {number}" for number in range(1000)]
    truth, predicted = np.random.default_rng(0).integers(0, 1000, (2, 5000))
    truth[:9], predicted[:9] = 700, 30
    page = report(small_model(classes), np.eye(1000, dtype=np.float32)[predicted], truth)
    assert page.size < 900_000
    assert set(classes) <= set(page.texts)
    assert page.after("true → predicted")[1:3] == ["class 700 → class 30", "9"]


def test_the_overview_of_many_classes_loses_no_cell():
    confusion = np.zeros((1000, 1000), int)
    confusion[999, 1] = 7
    shown = overview(confusion)
    assert shown.shape == (250, 250) and shown[249, 0] == shown.sum() == 1


def test_a_dense_model_without_history_or_mistakes(report):
    page = report(Model([Dense(2)], (6, 6, 1)), np.eye(2), [0, 1])
    assert "The model made no mistakes on these pictures." in page.texts
    assert len(page.links) == 5  # Three charts and two pictures, with no heat maps.


def test_file_names_must_match_the_pictures(report):
    with pytest.raises(ValueError, match="2 pictures and 1 file names"):
        report(small_model(["a", "b"]), np.eye(2), [0, 1], files=["a.jpg"])
