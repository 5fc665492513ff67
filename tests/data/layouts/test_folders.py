import pytest

from convolt.data import load_dataset, open_dataset


def found(root):
    """Each part's classes."""
    parts = open_dataset(root).parts
    return {name: " ".join(sorted(set(listing.targets.values))) for name, listing in parts.items()}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("a b", {"all": "a b"}),
        ("a/2020 a/2021 b/2020", {"all": "a b"}),
        ("bus car train", {"all": "bus car train"}),
        ("steam_train toy_train", {"all": "steam_train toy_train"}),
        ("trainset/a valset/b testdata/c", {"train": "a", "validation": "b", "test": "c"}),
        ("a b lost+found", {"all": "a b"}),
        ("invalid valid", {"all": "invalid valid"}),
        ("archive/data/a archive/data/b", {"all": "a b"}),
        ("TRAIN/a Valid/b Test/c", {"train": "a", "validation": "b", "test": "c"}),
        ("Training/a val/b Testing/c", {"train": "a", "validation": "b", "test": "c"}),
        ("train/a validation/b", {"train": "a", "validation": "b"}),
        ("train/train train/bus test/train", {"train": "bus train", "test": "train"}),
        ("seg_train/seg_train/a seg_test/seg_test/b", {"train": "a", "test": "b"}),
        ("training_data/train/a training_data/test/b", {"train": "a", "test": "b"}),
        ("a/train b/train a/test", {"train": "a b", "test": "a"}),
        ("train/a train/b test", {"train": "a b"}),
        ("train/a test/a samples", {"train": "a", "test": "a"}),
        ("test/a test/b", {"test": "a b"}),
        ("a b .git .ipynb_checkpoints __MACOSX/a", {"all": "a b"}),
    ],
)
def test_parts_and_classes_are_recognised(fill, folders, expected):
    assert found(fill(*folders.split())) == expected


def test_litter_is_passed_over_and_other_files_are_reported(fill):
    root = fill("a", "b", ".")
    for name in ("a/Thumbs.db", "a/Desktop.ini", "a/.DS_Store", "a/._0.png", "a/notes.txt"):
        (root / name).touch()
    data = load_dataset(root, validation=0)
    assert len(data.train) == 4
    reported = [item for finding in data.findings for item in finding.items]
    assert reported == [str(root / name) for name in ("0.png", "1.png", "a/notes.txt")]


def test_a_stray_table_does_not_replace_class_folders(fill):
    root = fill("a", "b")
    (root / "labels.csv").write_text("number,name\n0,a\n1,b\n")
    (root / "predictions.csv").write_text("path,label\na/0.png,wrong\nb/0.png,b\n")
    assert found(root) == {"all": "a b"}


def test_tables_of_parts_keep_the_test_pictures_of_class_folders_out_of_training(fill):
    root = fill("a", "b")
    (root / "train.csv").write_text("path,Class Label,by\na/0.png,a,me\nb/0.png,b,me\n")
    (root / "test.csv").write_text("path,label\na/1.png,a\n")
    assert found(root) == {"train": "a b", "test": "a"}


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("", "no data set in"),
        (".", "have no labels"),
        ("train test", "have no labels"),
        ("train/steam bus/red", "a part or a class"),
        ("test/a test/b", "no train part"),
    ],
)
def test_other_arrangements_are_explained(fill, folders, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(fill(*folders.split()))


def test_a_missing_path_lists_the_layouts(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone.*class folders"):
        open_dataset(tmp_path / "gone")
