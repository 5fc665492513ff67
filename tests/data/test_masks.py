"""Every way of storing the same masks gives the same classes for the same pixels."""

import base64
import io
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageFilter

from convolt.data import ResizeRule, from_arrays, load_dataset, load_evaluation, open_dataset

PLACES = np.zeros((24, 32), np.uint8)
PLACES[4:12, 4:16], PLACES[14:22, 16:28] = 1, 2
COLOURS = np.uint8([[0, 0, 0], [0, 128, 0], [200, 0, 0]])


@pytest.fixture
def pairs(save, noise, tmp_path):
    """Saves these masks, each with a picture, and gives the folder."""

    def pairs(*masks, suffix="png", **options):
        for number, mask in enumerate(masks):
            save(f"images/{number}.png", noise(*np.shape(mask)[:2], 3))
            save(f"masks/{number}.{suffix}", mask, **options)
        return tmp_path

    return pairs


def read(data, **options):
    """The classes, and each mask as their places, with -1 where it is unlabelled."""
    targets = open_dataset(data, **options).parts["all"].targets
    places = dict(zip(targets.pixel_values.tolist(), [*range(len(targets.names)), -1], strict=True))
    return targets.names, [np.vectorize(places.get)(mask) for mask in targets.whole()]


def indexed(places, colours):
    image = Image.fromarray(np.uint8(places))
    image.putpalette(np.uint8(colours).tobytes())
    return image


@pytest.mark.parametrize(
    ("mask", "suffix", "classes"),
    [
        (PLACES, "png", [0, 1, 2]),
        (np.dstack([PLACES] * 3), "bmp", [0, 1, 2]),
        (np.uint8([0, 128, 255])[PLACES], "png", [0, 128, 255]),
        (np.uint16([0, 300, 1000])[PLACES], "png", [0, 300, 1000]),
        (np.int32(PLACES), "tif", [0, 1, 2]),
        (np.float32(PLACES), "tif", [0, 1, 2]),
        (indexed(PLACES, COLOURS), "png", [0, 1, 2]),
        (COLOURS[PLACES], "png", ["#000000", "#008000", "#c80000"]),
        (
            np.c_[COLOURS, np.uint8([0, 255, 255])][PLACES],
            "png",
            ["background", "#008000", "#c80000"],
        ),
    ],
)
def test_three_classes_in_any_encoding(pairs, mask, suffix, classes):
    found, masks = read(pairs(mask, mask, suffix=suffix))
    assert found == classes
    assert_array_equal(masks[1], PLACES)


def test_jpeg_masks_keep_small_classes_and_take_a_models_levels(pairs):
    folder = pairs(*[np.uint8([0, 128, 255])[PLACES]] * 2, suffix="jpg")
    found, masks = read(folder)
    assert found == pytest.approx([0, 128, 255], abs=2)
    assert_array_equal(masks[0], PLACES)
    assert read(folder, classes=[0, 125, 254])[0] == [0, 125, 254]


def test_palettes_that_number_colours_differently_go_by_colour(pairs):
    classes, masks = read(pairs(indexed(PLACES, COLOURS), indexed(2 - PLACES, COLOURS[::-1])))
    assert classes == ["#000000", "#008000", "#c80000"]
    assert_array_equal(masks, [PLACES] * 2)


def test_blurred_edges_are_rounded(pairs):
    sharp = np.kron(PLACES == 1, np.full((3, 3), 255, np.uint8))
    classes, (mask,) = read(pairs(Image.fromarray(sharp).filter(ImageFilter.GaussianBlur(1))))
    assert classes == [0, 255]
    assert np.count_nonzero(mask != (sharp > 0)) <= 4  # The corners.


def test_pictures_are_no_masks(pairs, noise):
    with pytest.raises(ValueError, match="shaded like pictures"):
        open_dataset(pairs(noise(24, 32, 3)))


def test_among_several_classes_255_is_unlabelled(pairs):
    scribbles = np.full((24, 32), 255, np.uint8)
    scribbles[3, 2:20], scribbles[5:20, 9] = 1, 2
    classes, (mask,) = read(folder := pairs(scribbles))
    assert classes == [1, 2]
    assert_array_equal(mask, np.where(scribbles == 255, -1, scribbles.astype(int) - 1))
    assert read(folder, unlabelled="none")[0] == [1, 2, 255]
    assert read(folder, unlabelled=1)[0] == [2, 255]
    with pytest.raises(ValueError, match="which no pixel"):
        open_dataset(folder, unlabelled=7)


@pytest.mark.parametrize(
    ("values", "options"),
    [([0, 1, 2, 255], {}), ([*COLOURS, [255] * 3], {"unlabelled": "#ffffff"})],
)
def test_thin_scribbles_are_no_blur(pairs, values, options):
    places = np.full((24, 32), -1)
    places[3, 2:20], places[5:20, 9], places[22] = 0, 1, 2
    assert_array_equal(read(pairs(np.uint8(values)[places]), **options)[1][0], places)


def numbered(count, pieces=1):
    mask = np.zeros((24, 32), np.uint16)
    for number, piece in np.ndindex(count, pieces):
        mask[8 * piece : 8 * piece + 5, 3 * number : 3 * number + 3] = number + 1
    return mask


def test_numbered_objects_are_one_class(pairs):
    given = [numbered(count) for count in (2, 5, 9)]
    classes, masks = read(folder := pairs(*given))
    assert classes == ["background", "object"]
    assert_array_equal(masks, np.array(given) > 0)
    assert read(folder, masks="classes")[0] == list(range(10))
    assert read(pairs(*(numbered(count, 2) for count in (2, 5, 9))))[0] == list(range(10))


def test_few_numbers_may_be_objects_or_classes(pairs):
    with pytest.raises(ValueError, match="--masks classes or --masks objects"):
        open_dataset(folder := pairs(*map(numbered, (1, 2, 3))))
    assert read(folder, masks="objects")[0] == ["background", "object"]


def test_a_file_for_each_object(save, noise, tmp_path):
    for name in "ab":
        save(f"{name}/images/0.png", noise(24, 32, 3))
        for place in (1, 2):
            save(f"{name}/masks/{place}.png", np.uint8(255 * (place == PLACES)))
    assert_array_equal(read(tmp_path)[1][0], PLACES > 0)


def test_faulty_masks_are_named_and_left_out(pairs, save):
    folder = pairs(*[PLACES] * 4)
    save("masks/1.png", PLACES[:20])
    (folder / "masks/2.png").unlink()
    (folder / "masks/3.png").write_text("none")
    manifest = open_dataset(folder)
    assert len(manifest.parts["all"]) == 1
    for words in ("1.png has 20×32 pixels, and its picture 24×32", "2.png", "3.png: it is damaged"):
        assert words in manifest.description()


@pytest.mark.parametrize("mode", ["stretch", "pad"])
def test_resizing_blends_nothing(pairs, mode):
    levels = np.uint8([0, 100, 200])[PLACES]
    part = load_dataset(pairs(levels), (12, 48 if mode == "pad" else 16, 3), ResizeRule(mode)).train
    bars = 16 * (mode == "pad")
    expected = np.pad(levels[1::2, 1::2], ((0, 0), (bars, bars)), constant_values=255)
    assert_array_equal(part.targets[0], expected)


@pytest.mark.parametrize(
    ("classes", "values"),
    [
        ([0, 1], [0, 1]),
        (["background", "cell"], [0, 1]),
        ([0, 255], [0, 255]),
        ([0, 1, 2], [0, 255]),
    ],
)
def test_black_and_white_masks_in_a_models_terms(pairs, classes, values):
    part, _ = load_evaluation(
        pairs(np.uint8(PLACES == 1) * 255), (24, 32, 3), ResizeRule(), classes
    )
    assert_array_equal(part.targets[0], np.take(values, PLACES == 1))


def test_masks_in_an_array(noise):
    data = load_dataset(from_arrays(noise(2, 24, 32), [PLACES, 2 - PLACES]), validation=0)
    assert (data.task, data.classes) == ("segmentation", [0, 1, 2])
    assert_array_equal(data.train.targets[1], 2 - PLACES)


CORNERS = [[4, 4, 16, 4, 16, 12, 4, 12], [16, 14, 28, 14, 28, 22, 16, 22]]


def coco(second):
    return {
        "images": [{"id": 7, "file_name": "x/0.png", "height": 24, "width": 32}],
        "categories": [{"id": 5, "name": "b"}, {"id": 9, "name": "a"}, {"id": 0, "name": "unused"}],
        "annotations": [
            {"image_id": 7, "category_id": 5, "segmentation": second},
            {"image_id": 7, "category_id": 9, "segmentation": CORNERS[:1]},
        ],
    }


def labelme(kind, points, **more):
    first = {"label": "a", "points": np.reshape(CORNERS[0], (-1, 2)).tolist()}
    return {"shapes": [first, {"label": "b", "shape_type": kind, "points": points, **more}]}


def patch():
    Image.new("L", (12, 8), 1).save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()


def yolo(number, corners):
    return " ".join(map(str, [number, *(np.reshape(corners, (-1, 2)) / [32, 24]).ravel()]))


def voc(name, corners):
    points = (f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in np.reshape(corners, (-1, 2)))
    return f"<object><name>{name}</name><polygon>{''.join(points)}</polygon></object>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("coco.json", coco(CORNERS[1:])),
        ("coco.json", coco({"counts": [398, *[8, 16] * 11, 8, 98]})),
        ("coco.json", coco({"counts": "^<8`0" + "0" * 21 + "b2"})),
        ("images/0.json", labelme("rectangle", [[28, 22], [16, 14]])),
        ("images/0.json", labelme("mask", [[16, 14], [27, 21]], mask=patch())),
        ("labels/0.txt", f"{yolo(1, CORNERS[0])}\n{yolo(0, CORNERS[1])}"),
        ("labels/0.txt", f"{yolo(1, CORNERS[0])}\n{yolo(0, [22, 18, 12, 8])}"),
        ("Annotations/0.xml", f"<a>{voc('a', CORNERS[0])}{voc('b', CORNERS[1])}</a>"),
    ],
)
def test_polygons_in_any_format(save, noise, write, tmp_path, name, content):
    save("images/0.png", noise(24, 32, 3)), write("classes.txt", "b", "a")
    write(name, content if isinstance(content, str) else json.dumps(content))
    open_dataset(tmp_path).save(table := tmp_path / "listed.csv")
    for data in (table, tmp_path):
        classes, (mask,) = read(data)
        assert classes == ["background", "a", "b"]
        assert_array_equal(mask, PLACES)
        table.unlink(missing_ok=True)


def test_a_damaged_file_of_polygons_is_named_and_left_out(save, noise, write, tmp_path):
    good = json.dumps(labelme("point", [[20, 20]]))
    for number, text in enumerate([good[:20], good, good]):
        save(f"{number}.png", noise(24, 32, 3)), write(f"{number}.json", text)
    manifest = open_dataset(tmp_path)
    assert len(manifest.parts["all"]) == 2
    assert "0.json" in str(manifest.description())


def test_a_polygon_covers_the_pixels_whose_centres_it_holds(save, noise, write, tmp_path):
    from matplotlib.path import Path

    corners = np.random.default_rng(0).uniform(-5, 36, (7, 2))
    save("images/0.png", noise(24, 32, 3)), write("labels/0.txt", yolo(0, corners))
    save("images/1.png", noise(24, 32, 3))
    centres = np.argwhere(np.ones((24, 32)))[:, ::-1] + 0.5
    drawn, unlisted = read(tmp_path)[1]
    assert_array_equal(drawn.ravel(), Path(corners).contains_points(centres))
    assert not unlisted.any()
