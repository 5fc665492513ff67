from pathlib import Path

import numpy as np
import pytest

from convolt.data import load_dataset, open_dataset
from convolt.data.layouts import pixel_tables

SAVED_AS = {
    "plain": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("/", "\\"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "title": lambda text: "My pictures,,\n\n" + text,
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n"),
    "empty columns": lambda text: "," + text.replace("\n", ",\n,"),
    "no header": lambda text: text.split("\n", 1)[1],
    "header twice": lambda text: text + text.split("\n")[0],
}


@pytest.fixture
def table(tmp_path):
    def table(text, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return table


def listed(path, part="all"):
    listing = open_dataset(path).parts[part]
    names = ["/".join(Path(name).parts[-2:]) for name in listing.pictures]
    return list(zip(names, listing.targets.values.tolist(), strict=True))


def pixel_rows(labels, pictures, label_first=True):
    rows = [list(map(str, picture.ravel())) for picture in pictures]
    pairs = zip(map(str, labels), rows, strict=True)
    return "".join(",".join([y, *x] if label_first else [*x, y]) + "\n" for y, x in pairs)


def headings(count):
    return ",".join(f"pixel{number}" for number in range(count))


@pytest.mark.parametrize("form", SAVED_AS)
def test_paths_as_spreadsheets_save_them(fill, table, form):
    fill("img")
    path = table(SAVED_AS[form]("Path,Label\nimg/0.png,cat\nimg/1.png,NA\n"))
    assert listed(path) == listed(path.parent) == [("img/0.png", "cat"), ("img/1.png", "NA")]


@pytest.mark.parametrize(
    "text",
    [
        "label,file\ncat,img/0.png\ndog,img/1.png\n",
        ",image,animal\n0,0.png,cat\n1,1.png,dog\n",
        "id,breed\n0,cat\n1,dog\n",
        "class_id,width,filename,class_name\n7,8,0.png,cat\n9,8,1.png,dog\n",
        'note;file;label\n"a; b";0.png;cat\nc, d, e;1.png;dog\n',
        "path,label\n{root}/img/0.png,cat\n{root}/img/1.png,dog\n",
    ],
)
def test_columns_and_folders_are_found(fill, table, text):
    path = table(text.format(root=fill("img")))
    assert listed(path) == [("img/0.png", "cat"), ("img/1.png", "dog")]


def test_a_column_can_give_the_parts(fill, table):
    fill("img")
    path = table("path,label,Split\nimg/0.png,train,TEST\nimg/1.png,valid,train\n")
    assert listed(path, "test") == [("img/0.png", "train")]
    assert listed(path, "train") == [("img/1.png", "valid")]


def test_each_parts_table_finds_its_own_folder(fill, table):
    root = fill("train_images", "test_images")
    table("file,label\n0.png,cat\n", "train.csv")
    table("file,label\n0.png,dog\n", "test.csv")
    assert listed(root, "train") == [("train_images/0.png", "cat")]
    assert listed(root, "test") == [("test_images/0.png", "dog")]


def test_a_table_of_labels_outranks_folder_names(fill, table):
    root = fill("batch1", "batch2")
    table("file,label\nbatch1/0.png,cat\nbatch2/0.png,dog\n", "labels.csv")
    assert listed(root) == [("batch1/0.png", "cat"), ("batch2/0.png", "dog")]


def test_missing_files_and_labels_are_named(fill, table):
    fill("img", count=3)
    path = table("path,label\nimg/0.png,a\nimg/1.png,\nimg/2.png,b\nimg/9.png,b\n")
    data = load_dataset(path, validation=0)
    assert len(data.train) == 2
    missing, unlabelled = data.findings
    assert missing.items == [f"{path}, line 5: img/9.png"]
    assert unlabelled.items == [f"{path}, line 3: {path.parent / 'img' / '1.png'}"]


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("way", ["read_at_once", "read_by_cells"])
def test_pixels_as_spreadsheets_save_them(table, noise, monkeypatch, form, way):
    def refuse(*_):
        raise ValueError("the other way must do")

    (other,) = {"read_at_once", "read_by_cells"} - {way}
    monkeypatch.setattr(pixel_tables._Table, other, refuse)
    pictures, labels = noise(6, 3, 3, 1), [7, 2, 7, 10, 2, 7]
    path = table(SAVED_AS[form](f"label,{headings(9)}\n" + pixel_rows(labels, pictures)))
    listing = open_dataset(path).parts["all"]
    assert listing.targets.values.tolist() == labels
    assert np.array_equal(listing.pictures, pictures)


@pytest.mark.parametrize(
    "header", ["", f"{headings(9)},class\n", "0,1,2,3,4,5,6,7,8,label\n", "0,1,2,3,4,5,6,7,8,9\n"]
)
@pytest.mark.parametrize("labels", [[3, 4] * 10, ["a", "b"] * 10])
def test_the_label_may_come_last(table, noise, header, labels):
    pictures = noise(20, 3, 3, 1)
    listing = open_dataset(table(header + pixel_rows(labels, pictures, False))).parts["all"]
    assert listing.targets.values.tolist() == labels
    assert np.array_equal(listing.pictures, pictures)


def test_pixels_are_ordered_by_their_headings(table):
    listing = open_dataset(table("p10,label,p11,p8,p9\n30,0,40,10,20\n")).parts["all"]
    assert listing.pictures.ravel().tolist() == [10, 20, 30, 40]


def test_a_number_is_one_class_however_it_is_formatted(fill, table):
    fill("img", count=7)
    labels = ["10", "10.0", "1.0E+01", "\uff11\uff10", "#REF!", "007", "1.10"]
    path = table("class,file\n" + "".join(f"{y},{n}.png\n" for n, y in enumerate(labels)))
    assert [label for _, label in listed(path)] == ["10"] * 4 + ["007", "1.10"]


@pytest.mark.parametrize(
    ("text", "labels", "last"),
    [
        ("1,5,9,5,9\n0,5,9,5,0.5\n", [1, 0], np.float32(0.5)),
        ("1,5,9,5,9\n0,5,9,5,2.55e+02\n", [1, 0], np.uint8(255)),
        ("1,5,9,5,9\n0,5,9,5,60000\n", [1, 0], np.uint16(60000)),
        ("1,5,9,5,9\n0,5,9,5,-70000\n", [1, 0], np.float32(-70000)),
        ('5, 9, 5, 9, "a"\n5, 9, 5, 7, "b"\n', ["a", "b"], np.uint8(7)),
        ('id,y,p1,p2,p3,p4\nx,"a, b",5,9,5,9\n,c,5,9,5,7\n', ["a, b", "c"], np.uint8(7)),
        ('"a\nb",5,9,5,9\nc,5,9,5,7\n"a\nb",5,9,5,7\n', ["a b", "c", "a b"], np.uint8(7)),
        ('y,p1,p2,p3,p4\n"a\nb",5,9,5,9\nc,5,9,5,7\n', ["a b", "c"], np.uint8(7)),
        ("0,1,2,3,4\n7,5,9,5,9\n0,1,2,3,4\n8,5,9,5,7\n", [7, 8], np.uint8(7)),
    ],
)
def test_every_kind_of_cell_keeps_its_value(table, text, labels, last):
    listing = open_dataset(table(text)).parts["all"]
    assert listing.targets.values.tolist() == labels
    assert listing.pictures.ravel()[-1] == last


def test_decimal_commas_are_fractions(table):
    listing = open_dataset(table("1;0,5;0,25;0,75;1,0\n2,0;0,0;0,5;0,5;0,5\n")).parts["all"]
    assert listing.pictures[0].ravel().tolist() == [0.5, 0.25, 0.75, 1]
    assert listing.targets.values.tolist() == [1, 2]


def test_a_competitions_unlabelled_test_table_is_left_out(table, noise, tmp_path):
    table(f"label,{headings(4)}\n" + pixel_rows([0, 1], noise(2, 4)), "train.csv")
    table(f"{headings(4)}\n1,2,3,9\n", "test.csv")
    table("ImageId,Label\n1,0\n", "sample_submission.csv")
    source = open_dataset(tmp_path)
    assert list(source.parts) == ["train"]
    assert "test.csv has pixels and no column of labels" in str(source.findings[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ("a,b\n1,2\n", "neither"),
        ("path\nimg/0.png\n", "no column of labels"),
        ("path,colour,shape\nimg/0.png,red,oval\n", "--label colour.*--label shape"),
        ("path,label\nimg/0.png,cat, black\n", "line 2: there are more cells"),
        ("path,label,split\nimg/0.png,a,train\nimg/1.png,a,spare\n", "line 3.*'spare'"),
        ("path,label\nimg/cat.png,cat\n", "found none of the pictures"),
        ("1,5,9,5,9\n0,5,x,5,9\n", "line 2: column 3.*'x'"),
        ("1,5,9,5,9\n1,5,9,5,9\n0,5\n", "line 3: column 3.*nothing"),
        ("1,5,9,5,9\n1,5,9,5,9\n0,5,9,5,9,4\n", "line 3.*more values"),
        ("1,5,9,5,9\n,5,9,5,9\n", "line 2: the label is missing"),
        ('1,5,9,5,9\n0,5,"2,048",5,9\n', "line 2.*thousands or fractions"),
        ("1;5;9;5;9\n0;5;2.048;5;9\n", "line 2.*thousands or fractions"),
        ("label,p1,p2,p3,p4\n1,5,9,5,9,4\n", "line 2.*more values"),
        ("label,0,1,2,3\n", "a header and no pictures"),
        ("1,5,9,5,9\n#N/A,5,9,5,9\n", "line 2: the label is missing"),
        ("path,label,split\nimg/0.png,,train\nimg/1.png,,test\n", "no column of labels"),
        ("1,5,9,5,9,5\n", "5 pixels in a row"),
    ],
)
def test_faults_name_their_cause(fill, table, text, message):
    fill("img")
    with pytest.raises((ValueError, OSError), match=message):
        open_dataset(table(text))


def test_another_encoding_is_explained(tmp_path):
    (tmp_path / "a.csv").write_bytes("path,label\n0.png,café\n".encode("cp1252"))
    with pytest.raises(ValueError, match="CSV UTF-8"):
        open_dataset(tmp_path / "a.csv")
