import json

import pytest

from convolt.data import load_dataset, open_dataset


@pytest.mark.parametrize(
    ("photo", "mask_name"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("images/{}.png", "labels/{}_mask.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("scans/{}_raw.png", "gt/{}.png"),
        ("{}.bmp", "{}.png"),
        ("{}.png", "{}_mask.png"),
        ("scan ({}).png", "scan ({})_mask.png"),
        ("patient{}/slice.png", "patient{}/slice_mask.png"),
        ("x{}/images/photo.png", "x{}/masks/object.png"),
    ],
)
def test_masks_are_paired_with_their_photos(save, mask, rows, photo, mask_name):
    pairs = {photo.format(number): mask_name.format(number) for number in range(3)}
    for a, b in pairs.items():
        save(a), mask(b)
    assert rows() == {"all": pairs}


@pytest.mark.parametrize("form", ["{part}/{kind}", "{kind}/{part}", "{part}_{kind}"])
def test_masks_stay_in_their_part(save, mask, rows, form):
    expected = {}
    for part in ("train", "test"):
        photo, own = (form.format(part=part, kind=kind) + "/0.png" for kind in ("images", "masks"))
        save(photo), mask(own)
        expected[part] = {photo: own}
    assert rows() == expected


def test_a_folder_of_objects_is_one_mask_and_a_missing_mask_is_named(save, mask, rows, tmp_path):
    for name in "ab":
        save(f"x/{name}/images/0.png"), mask(f"x/{name}/masks/1.png"), mask(f"x/{name}/masks/2.png")
    assert list(rows("x")["all"].values()) == ["x/a/masks", "x/b/masks"]
    save("y/images/0.png"), mask("y/masks/0.png")
    bare = save("y/images/1.png")
    assert open_dataset(tmp_path / "y").findings[0].items == [str(bare)]


def test_class_folders_outrank_masks_unless_the_task_says_so(save, mask, rows, tmp_path):
    for name in ("a/0", "a/1", "b/0", "b/1"):
        save(f"{name}.jpg"), mask(f"{name}.png")
    assert list(rows()["all"].values()) == list("aabb")
    assert "--task segmentation" in open_dataset(tmp_path).description()
    assert rows(task="segmentation")["all"]["b/1.jpg"] == "b/1.png"


def test_photos_in_two_formats_are_no_masks(save, rows):
    for name in ("a/0.jpg", "a/0.png", "b/0.png"):
        save(name)
    assert len(rows()["all"]) == 3


@pytest.mark.parametrize(
    "lines",
    [
        ["image,mask", "images/0.png,masks/0.png", "images/1.png,masks/1.png"],
        ["image,mask,remark", "images/0.png,masks/0.png,ok", "images/1.png,masks/1.png,dark"],
        ["image,label", "0.png,0.png", "1.png,1.png"],
        ["/old/images/0.png /old/masks/0.png", "/old/images/1.png /old/masks/1.png"],
    ],
)
def test_a_table_of_photos_and_masks(fill, mask, write, rows, lines):
    fill("images"), mask("masks/0.png"), mask("masks/1.png")
    pairs = {f"images/{number}.png": f"masks/{number}.png" for number in range(2)}
    assert rows(write("pairs.txt", *lines)) == {"all": pairs}


BOX = {"image_id": 0, "bbox": [1, 1, 2, 2], "segmentation": []}
COCO = {"images": [{"file_name": "0.png"}], "annotations": [BOX], "categories": [{"name": "crack"}]}


@pytest.mark.parametrize(
    ("name", "text", "source"),
    [
        ("labels/{}.txt", "0 0.5 0.5 0.1 0.1", "boxes from YOLO"),
        ("Annotations/{}.xml", "<a><object><name>crack</name></object></a>", "VOC"),
        ("images/_annotations.coco.json", json.dumps(COCO), "boxes from COCO"),
        ("a.csv", "file,class,xmin,ymin,xmax,ymax\n0.png,crack,1,1,2,2", "a.csv"),
    ],
)
def test_boxes_are_named_and_refused(fill, write, name, text, source):
    root = fill("images")
    write("data.yaml", "names:", "  0: crack")
    write(name.format(0), text), write(name.format(1), text)
    manifest = open_dataset(root)
    assert (manifest.task, manifest.classes) == ("detection", ["crack"])
    with pytest.raises(ValueError, match=source):
        load_dataset(root)
