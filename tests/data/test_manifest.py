import numpy as np
import pytest

from convolt.data import DEMO, find_pictures, open_dataset

COLUMNS = {
    "classification": ["class", "=1+1", "-", "a b", "a"],
    "multilabel": ["b,a", "1,0", "0,1", "1,0", "0,1"],
    "regression": ["width", "1", "-2", "3", "1e-7"],
}


@pytest.mark.parametrize("task", COLUMNS)
@pytest.mark.parametrize("place", ["out.csv", "elsewhere/deep/out.csv"])
def test_a_saved_manifest_reads_the_same(fill, write, rows, task, place):
    root, (heading, *cells) = fill("img", count=4), COLUMNS[task]
    lines = [f"{n}.png,{['train', 'test'][n // 3]},p{n // 2},{y}" for n, y in enumerate(cells)]
    table = write("in.csv", f"file,split,site,{heading}", *lines)
    options = {"task": task, "label": heading, "group": "site"}
    write(place)
    open_dataset(table, **options).save(root / place)
    assert rows(place) == rows(table, **options)
    again = open_dataset(root / place)
    assert (again.task, again.parts["train"].groups.tolist()) == (task, ["p0", "p0", "p1"])
    assert '"=' not in (root / place).read_text("utf-8")


@pytest.mark.parametrize(("name", "text"), [("masks/{}.png", None), ("labels/{}.txt", "0 1 1 1 1")])
def test_annotations_survive_saving(fill, mask, write, rows, name, text):
    root = fill("images")
    for number in range(2):
        write(name.format(number), text) if text else mask(name.format(number))
    expected, manifest = rows(), open_dataset(root)
    manifest.save(root / "out.csv")
    assert (rows("out.csv"), open_dataset(root / "out.csv").kind) == (expected, manifest.kind)


def test_a_manifest_never_replaces_a_table_of_the_data(fill, write):
    root, table = fill("img"), write("labels.csv", "0.png,a", "1.png,b")
    with pytest.raises(ValueError, match="part of the data"):
        open_dataset(root).save(table)
    assert table.read_bytes() == b"0.png,a\n1.png,b\n"


@pytest.mark.parametrize("option", ["label", "group", "level", "pattern"])
def test_an_option_without_effect_is_refused(fill, option):
    for data in (DEMO, open_dataset(fill("a", "b"))):
        with pytest.raises(ValueError, match=f"--{option} does not apply"):
            open_dataset(data, **{option: "1"})


def test_arrays_have_no_files_to_list(tmp_path):
    with pytest.raises(ValueError, match="no files to list"):
        open_dataset(DEMO).save(tmp_path / "out.csv")


def test_the_description(fill):
    manifest = open_dataset(fill("train/a/v1", "train/a/v2", "train/b/v3", "test/b/v4"))
    sentence, *table = manifest.description().splitlines()
    assert sentence.startswith("8 pictures for classification") and "4 groups" in sentence
    assert [line.split() for line in table] == [
        ["train", "test"],
        ["a", "4", "0"],
        ["b", "2", "2"],
        ["pictures", "6", "2"],
    ]


def test_every_file_is_a_sample_or_is_named(tmp_path, save, mask, write):
    """Random heaps of the things that data sets hold."""
    rng, opened = np.random.default_rng(0), 0
    folders = ["", "a", "b", "train", "test", "images", "masks", "fold1", "fold2", "labels"]
    for case in range(150):
        files = []
        for _ in range(rng.integers(2, 7)):
            folder = "/".join([str(case), *rng.choice(folders, rng.integers(1, 4))])
            kind = rng.choice(["png", "png", "png", "mask", "csv", "txt", "md"])
            for number in range(2):
                if kind in ("png", "mask"):
                    files.append((save if kind == "png" else mask)(f"{folder}/{number}.png"))
                else:
                    text = ["0 1 1 1 1"] if kind == "txt" else ["file,label", "0.png,x", "1.png,y"]
                    files.append(
                        write(f"{folder}/{number if kind == 'txt' else 'a'}.{kind}", *text)
                    )
        try:
            manifest = open_dataset(tmp_path / str(case))
        except (ValueError, OSError):
            continue
        opened += 1
        told = [item for finding in manifest.findings for item in finding.items]
        for samples in manifest.parts.values():
            told += [*samples.pictures, *map(str, samples.targets.values)]
        for file in files:
            places = [file, file.parent] if manifest.task == "segmentation" else [file]
            source = file.suffix == ".csv" and file.name in manifest.source
            assert source or any(str(place) in item for place in places for item in told), file
    assert opened > 75


def test_finding_pictures_names_the_other_files(fill, write):
    root, other = fill("a"), write("a/scan.nii")
    files, findings = find_pictures(root)
    assert (len(files), findings[0].items) == (2, [str(other)])
