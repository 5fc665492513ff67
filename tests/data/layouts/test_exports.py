"""Tables as other tools export them, and how their pictures and columns are found."""

import json
import unicodedata

import openpyxl
import pytest

from convolt.data import open_dataset

LABELLED = {"img/0.png": "cat", "img/1.png": "dog"}


def studio(number, value):
    result = {"from_name": "animal", "value": value}
    image = f"/data/upload/3/0a1b2c3d-{number}.png"
    return {"id": 7 + number, "data": {"image": image}, "annotations": [{"result": [result]}]}


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("list.txt", ["img/0.png   cat", "img/1.png dog"]),
        ("list.txt", ["cat img/0.png", "dog img/1.png"]),
        ("list.txt", ["id kind", "0 cat", "1 dog"]),
        ("list.txt", ["0.png\tcat\t1\t2\t8\t6", "1.png\tdog\t3\t4\t7\t5"]),
        ("a.json", ['{"0.png": "cat", "1.png": "dog"}']),
        ("a.json", ['{"labels": [["0.png", "cat"], ["1.png", "dog"]]}']),
        (
            "a.json",
            [json.dumps([studio(0, {"choices": ["cat"]}), studio(1, {"choices": ["dog"]})])],
        ),
        (
            "img/metadata.jsonl",
            [
                '{"file_name": "0.png", "label": "cat"}',
                "",
                '{"label": "dog", "file_name": "1.png"}',
            ],
        ),
        (
            "project-1.csv",
            [
                "annotation_id,annotator,choice,created_at,id,image,lead_time",
                "1,1,cat,2024-01-01,1,/data/local-files/?d=my%20set/img/0.png,2.5",
                "2,1,dog,2024-01-02,0,/data/local-files/?d=my%20set/img/1.png,1.5",
            ],
        ),
        ("labels/a.csv", ["id,label", "000,cat", "1.0,dog"]),
        ("a.csv", ["file,label", r"C:\Users\me\img\0.JPG,cat", r"C:\Users\me\img\1.JPG,dog"]),
        ("a.csv", ["file,cat,dog", "0.png,1,0", "1.png,0,1"]),
        ("a.csv", ["file,cat,dog", "0.png,x,", "1.png,,x"]),
        ("a.csv", ["file,x,y,kind,label", "0.png,0,5,a,cat", "1.png,9,7,b,dog", "0.png,0,5,a,cat"]),
    ],
)
def test_tables_give_the_same_alone_and_in_their_folder(fill, write, rows, name, lines):
    fill("img")
    assert rows(write(name, *lines)) == rows() == {"all": LABELLED}


def test_label_studios_boxes_are_no_labels(fill, write):
    root = fill("img")
    write("a.json", json.dumps([studio(n, {"x": 1, "rectanglelabels": ["cat"]}) for n in (0, 1)]))
    assert open_dataset(root).task == "detection"


def test_a_workbook_has_a_sheet_for_each_part_and_names_the_others(fill, rows):
    root, book = fill("img"), openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    for title, row in ("Train", [0, "cat"]), ("Test", [1.0, "dog"]):
        sheet = book.create_sheet(title)
        sheet.append(["Image ID", "Label"]), sheet.append(row)
    book.save(root / "a.xlsx")
    assert rows("a.xlsx") == {"train": {"img/0.png": "cat"}, "test": {"img/1.png": "dog"}}
    assert "sheet Sheet" in open_dataset(root / "a.xlsx").description()


def test_names_with_spaces_and_accents_are_found(save, write, rows):
    name = unicodedata.normalize("NFD", "my café.png")
    save(name), save("b.png")
    found = rows(write("a.txt", "my café.png red fox", "b.png wolf"))
    assert list(found["all"].values()) == ["red fox", "wolf"]


def test_a_name_in_two_folders_needs_the_folder(fill, write, rows):
    root = fill("large", "img")
    path = write("a.csv", "file,label", "0.png,cat", "1.png,dog")
    with pytest.raises(ValueError, match=r"line 2: 0\.png could be.*--pictures"):
        open_dataset(path)
    assert rows(path, pictures=root / "img") == {"all": LABELLED}


def test_a_missing_picture_is_not_replaced_by_a_namesake(save, write, rows):
    save("a/0.png"), save("a/1.png"), save("b/2.png")
    path = write("a.csv", "file,label", "a/0.png,x", "a/1.png,y", "a/2.png,x")
    assert rows(path) == {"all": {"a/0.png": "x", "a/1.png": "y"}}


def test_a_competition(fill, write, rows):
    root = fill("train_images", "test_images")
    write("train.csv", "id_code,age,target", "0,30,1", "1,41,0")
    write("test.csv", "id_code,age", "0,52", "1,63")
    write("sample_submission.csv", "id_code,target", "0,0", "1,0")
    assert rows() == {"train": {"train_images/0.png": "1", "train_images/1.png": "0"}}
    description = open_dataset(root).description()
    assert all(name in description for name in ("test.csv", "sample_submission", "test_images"))


def test_a_table_in_each_part_outranks_its_folders(fill, write, rows):
    fill("train/north", "train/south", "test/a", "test/b", count=1)
    write("train/metadata.csv", "file_name,kind", "north/0.png,a", "south/0.png,b")
    assert {part: list(own.values()) for part, own in rows().items()} == {
        "train": ["a", "b"],
        "test": ["a", "b"],
    }


def test_numbers_take_the_names_of_folders_that_agree(fill, write, rows):
    fill("cat", "dog", count=1)
    path = write("log.csv", "path,target", "cat/0.png,1", "dog/0.png,0")
    assert list(rows()["all"].values()) == ["cat", "dog"]
    assert list(rows(path)["all"].values()) == ["1", "0"]
    assert list(rows(classes=["0", "1"])["all"].values()) == ["1", "0"]


def test_lists_give_parts_and_a_table_gives_groups_to_class_folders(fill, write, rows):
    root = fill("a", "b")
    write("train.txt", "a/0", "b/0", "b/1"), write("test.txt", "a/1")
    write("info.csv", "file,width,patient_id", "a/0.png,8,p", "b/0.png,8,p", "b/1.png,8,q")
    assert rows()["test"] == {"a/1.png": "a"}
    assert open_dataset(root).parts["train"].groups.tolist() == ["p", "p", "q"]


def test_a_broken_table_of_labels_is_not_replaced_by_folders(fill, write):
    root = fill("day1", "day2")
    write("labels.csv", "file,label", "day1/0.png,cat, black")
    with pytest.raises(ValueError, match="more cells than headings"):
        open_dataset(root)


def test_two_pictures_in_a_row_are_one_group(fill, write):
    fill("img", count=4)
    path = write("a.csv", "left,right,label", "0.png,1.png,a", "2.png,3.png,b")
    samples = open_dataset(path).parts["all"]
    assert samples.targets.values.tolist() == list("aabb")
    assert samples.groups.tolist() == ["a 2", "a 2", "a 3", "a 3"]


def test_a_row_for_each_label_makes_several_labels(fill, write, rows):
    fill(".")
    path = write("a.csv", "file,label", "0.png,a", "0.png,b", "1.png,b", "1.png,c")
    assert rows(path) == {"all": {"0.png": ["a", "b"], "1.png": ["b", "c"]}}


def test_rows_from_several_annotators_are_two_readings(fill, write):
    root = fill("img", count=3)
    votes = (f"{n}.png,{label},{who}" for n in range(3) for label, who in ("a1", "b2"))
    write("labels.csv", "file,label,rater", *votes)
    with pytest.raises(ValueError, match="disagreements by rater"):
        open_dataset(root)
    assert open_dataset(root, task="classification").classes == ["a", "b"]


def test_numbers_under_numbered_headings_beside_ids_are_no_pixels(fill, write, rows):
    fill("img")
    write("shares.csv", "GalaxyID,q1,q2,q3,q4", "0,0.1,0.2,0.3,0.4", "1,0.4,0.3,0.2,0.1")
    assert rows()["all"]["img/1.png"] == [0.4, 0.3, 0.2, 0.1]


def test_flags_beside_a_measurement_are_two_readings(fill, write):
    fill(".")
    path = write("a.csv", "file,eyes,face,near,score", "0.png,1,1,0,7.5", "1.png,0,1,1,3.5")
    with pytest.raises(ValueError, match="--task multilabel or --label score"):
        open_dataset(path)
    assert open_dataset(path, task="multilabel").classes == ["eyes", "face", "near"]


def test_small_counts_are_measurements_once_the_task_says_so(fill, write):
    fill(".", count=6)
    path = write("a.csv", "file,red,white", *(f"{n}.png,{n % 3},{n // 2}" for n in range(6)))
    with pytest.raises(ValueError, match="--task regression --label 'red,white'"):
        open_dataset(path)
    assert open_dataset(path, task="regression").classes == ["red", "white"]


def test_a_list_for_training_and_validation_together_is_for_training(fill, write, rows):
    fill("img")
    write("list.txt", "0.png a", "1.png b"), write("trainval.txt", "0.png a")
    write("test.txt", "1.png b")
    assert rows() == {"train": {"img/0.png": "a"}, "test": {"img/1.png": "b"}}


def test_options_name_columns(fill, write, rows):
    fill(".")
    path = write("a.csv", "file,Kind,site,age,mass", "0.png,a,n,3,1.5", "1.png,b,n,4,2.5")
    with pytest.raises(ValueError, match=r"--label Kind \(a, b\) or --label site"):
        open_dataset(path)
    assert rows(path, label="kind") == rows(path, label=2) == {"all": {"0.png": "a", "1.png": "b"}}
    assert rows(path, label="mass,age")["all"]["1.png"] == [2.5, 4]
    assert rows(path, task="regression", classes=["mass"])["all"]["1.png"] == [2.5]
    assert open_dataset(path, label="Kind", group="site").group_count == 1
    for option in ("label", "group"):
        with pytest.raises(ValueError, match=f"--{option} names 'sight'.*'site'"):
            open_dataset(path, **{"label": "Kind", option: "sight"})
    with pytest.raises(TypeError, match="Did you mean 'label'"):
        open_dataset(path, labels="Kind")


def test_labels_are_joined_across_letter_case_and_odd_spaces(fill, write):
    fill(".", count=5)
    labels = ["red fox", "red\N{NO-BREAK SPACE}fox", "RED FOX", "a", "A"]
    manifest = open_dataset(write("a.csv", *(f"{n}.png,{y}" for n, y in enumerate(labels))))
    assert manifest.classes == ["A", "a", "red fox"]
    assert manifest.findings[0].items == ["RED FOX = red fox"]
