import pytest

from convolt.data import load_dataset, open_dataset

from needs import needs_links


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
        ("steam_train/2020 steam_train/2021 toy_train/2020", {"all": "steam_train toy_train"}),
        ("rail/train road/bus road/car", {"all": "rail road"}),
        ("fold_0/a fold_0/b fold_1/a fold_1/b", {"all": "a b"}),
        ("10253/0 10253/1 9383/0 9383/1", {"all": "0 1"}),
        ("class_1/left class_1/right class_2/left class_2/right", {"all": "class_1 class_2"}),
        ("0/video1 0/video2 1/video1 1/video2", {"all": "0 1"}),
        ("subject1 subject2", {"all": "subject1 subject2"}),
        ("images/train/a images/test/b", {"train": "a", "test": "b"}),
        ("a/images b/images", {"all": "a b"}),
        ("a b Unlabeled_images", {"all": "a b"}),
        ("sorted_waste unsorted_waste", {"all": "sorted_waste unsorted_waste"}),
        ("photo drawing", {"all": "drawing photo"}),
        ("a b test/a test/b", {"train": "a b", "test": "a b"}),
        ("with_mask without_mask mask", {"all": "mask with_mask without_mask"}),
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
        ("deck/cracked deck/whole wall/cracked wall/whole", "--level 1.*deck.*--level 2.*cracked"),
        ("1/a 1/b 2/a 2/b", "--level 1.*--level 2"),
        ("train/x/a train/y/b test/x/a test/y/b", "--level 1.*--level 2"),
        ("fold1/train/a fold1/test/b fold2/train/b fold2/test/a", "give the path of one"),
    ],
)
def test_other_arrangements_are_explained(fill, folders, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(fill(*folders.split()))


@needs_links
def test_a_link_to_itself_is_named_as_unreadable(fill):
    link = fill("a", "b") / "a" / "loop.png"
    link.symlink_to(link)
    assert "loop.png" in str(load_dataset(link.parent.parent, validation=0).findings[0])


def test_a_missing_path_lists_the_layouts(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone.*class folders"):
        open_dataset(tmp_path / "gone")


def groups(root, **options):
    return sorted(set(open_dataset(root, **options).parts["all"].groups))


@pytest.mark.parametrize(
    ("level", "classes"),
    [
        (None, ["fruit", "milk"]),
        (2, ["apple", "oat", "pear"]),
        (-1, ["green", "oat", "pear", "red"]),
        ("1,2", ["fruit/apple", "fruit/pear", "milk/oat"]),
    ],
)
def test_the_level_of_nested_classes_can_be_chosen(fill, level, classes):
    root = fill("fruit/apple/red", "fruit/apple/green", "fruit/pear", "milk/oat")
    manifest = open_dataset(root, level=level)
    assert manifest.classes == classes
    assert ("--level 2" in manifest.description()) == (level is None)
    assert open_dataset(root, classes=classes).classes == classes


def test_subfolders_and_numbered_folders_above_are_groups(fill):
    root = fill("x/a/video1", "x/a/video2", "x/b/video3", "y/patient7/a", "y/patient8/b")
    assert groups(root / "x") == ["video1", "video2", "video3"]
    assert groups(root / "y") == ["patient7", "patient8"]
    assert open_dataset(root / "x", group="none").group_count == 0


@pytest.mark.parametrize(
    ("form", "count"),
    [("Patient{:03}_{}", 3), ("cam_video-{}_frame{}", 3), ("suitcase{}_{}", 0), ("{}_case{}", 0)],
)
def test_file_names_can_name_the_groups(save, tmp_path, form, count):
    for number in range(6):
        save(f"{'ab'[number % 2]}/{form.format(number // 2, number)}.png")
    assert open_dataset(tmp_path).group_count == count
    assert open_dataset(tmp_path, group="none").group_count == 0


def test_a_folder_that_holds_the_classes_again_is_no_class(fill):
    root = fill("a", "b", "copy/a", "copy/b")
    with pytest.raises(ValueError, match=r"folder copy .* --level -1"):
        open_dataset(root)
    assert open_dataset(root, level=-1).classes == ["a", "b"]
    assert open_dataset(root, level=1).classes == ["a", "b", "copy"]


def test_a_level_can_be_named_for_the_groups(fill):
    root = fill("ann/glad", "ann/sad", "bob/glad", "bob/sad")
    assert groups(root, level=2, group=1) == ["ann", "bob"]
    with pytest.raises(ValueError, match="no such column or level"):
        open_dataset(root, level=2, group=3)


def test_exported_copies_are_groups_and_are_reported_across_parts(save, tmp_path):
    for name in ("train/a/x_jpg.rf.1f", "train/a/x_jpg.rf.2e", "train/b/y_png.rf.3d"):
        save(f"{name}.jpg")
    save("test/b/y_png.rf.4c.jpg")
    manifest = open_dataset(tmp_path)
    assert manifest.parts["train"].groups.tolist() == ["x", "x", "y"]
    assert manifest.notes()[0].items == ["y (train, test)"]


@pytest.mark.parametrize("form", ["{}.{}.jpg", "{}_{}.bmp", "{} ({}).png", "{}{}_jpg.rf.a1.jpg"])
def test_labels_in_names(save, tmp_path, form):
    for number in range(4):
        save("train/" + form.format(["cat", "oil-spot"][number % 2], number))
        save(f"test/{number}.jpg")
    assert found(tmp_path) == {"train": "cat oil-spot"}
    assert len(open_dataset(tmp_path).findings[0].items) == 4


def test_cameras_names_are_no_labels(save, tmp_path):
    for name in ("IMG_1", "IMG_2", "DSC_1", "DSC_2"):
        save(f"{name}.jpg")
    with pytest.raises(ValueError, match="--pattern"):
        open_dataset(tmp_path)


def test_a_pattern_gives_labels_numbers_and_groups(save, rows, tmp_path):
    for name in ("31.5_f_ann_1", "40_m_bob_1", "other"):
        save(f"{name}.png")
    pattern = "{age}_{sex}_{group}_*"
    assert list(rows(pattern=pattern, label="age")["all"].values()) == [[31.5], [40]]
    assert list(rows(pattern="*_{label}_*")["all"].values()) == ["f", "m"]
    assert groups(tmp_path, pattern=pattern, label="sex") == ["ann", "bob"]
    with pytest.raises(ValueError, match="matches no picture"):
        open_dataset(tmp_path, pattern="{label}-*")
