"""The code in the README, the docs and the examples runs, offline and in an empty folder."""

import re
import runpy
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from PIL import Image

import convolt
from convolt.cli import main
from convolt.data import DEMO

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    """The page's code blocks with their lines' numbers, but for those marked as not run."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    for before, token in zip([None, *tokens], tokens, strict=False):
        marked = before is not None and before.content.startswith("<!-- not run")
        if token.type in ("fence", "code_block") and token.info in languages and not marked:
            yield token.map[0] + 1, token.content


def commands(page):
    """The arguments of each `convolt` command that needs no GPU."""
    for _, block in blocks(page, "sh", ""):
        for line in re.findall(r"^convolt (.*)", block.replace("\\\n", " "), re.MULTILINE):
            if "--device" not in line:
                yield shlex.split(line, comments=True)


def pages_with(find):
    pages = [page for page in PAGES if list(find(page))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def offline_in_an_empty_folder(tmp_path, monkeypatch):
    def download(repository):
        pytest.fail(f"this code needs {repository}: put <!-- not run --> before its block")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("convolt.zoo.catalogue.download", download)


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    """What the pages' commands take for granted: photos, one more photo, and a model."""
    folder = tmp_path_factory.mktemp("files")
    part = convolt.load_dataset(DEMO).test
    for row in (part.labels < 2).nonzero()[0][:24]:
        path = folder / "photos" / f"class {part.labels[row]}" / f"{row}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(part.pictures[row, ..., 0]).save(path)
    shutil.copy(path, folder / "photo.jpg")
    shutil.copytree(folder / "photos", folder / "pictures")
    convolt.train(folder / "photos", folder / "model.safetensors", epochs=1)
    return folder


@pages_with(lambda page: blocks(page, "python"))
def test_python_blocks_run_in_order(page, monkeypatch):
    module = types.ModuleType(f"page_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # Dataclasses look for it there.
    for line, block in blocks(page, "python"):
        exec(compile("\n" * line + block, page, "exec"), vars(module))


@pages_with(commands)
def test_commands_run_in_order(page, users_files, tmp_path, capsys):
    shutil.copytree(users_files, tmp_path, dirs_exist_ok=True)
    for arguments in commands(page):
        with pytest.raises(SystemExit) as stop:
            main([*arguments, "--epochs", "1"] if arguments[0] == "train" else arguments)
        assert stop.value.code == 0, (arguments, capsys.readouterr().err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_example_draws_the_stages_of_a_picture(users_files, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["how_a_cnn_works.py", str(users_files / "photo.jpg")])
    runpy.run_path(str(ROOT / "examples/how_a_cnn_works.py"), run_name="__main__")
    assert "(14, 14, 8)" in capsys.readouterr().out
    with Image.open("stages.png") as drawing:
        assert drawing.size == (900, 750)


def test_the_unet_example_finds_the_discs():
    found = runpy.run_path(str(ROOT / "examples/unet.py"), run_name="__main__")
    assert found["model"].evaluate(found["x"], found["y"]).mean_iou > 0.9


def test_the_autoencoder_example_takes_noise_away(capsys):
    runpy.run_path(str(ROOT / "examples/denoising_autoencoder.py"), run_name="__main__")
    noisy, restored = map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))
    assert restored > noisy + 4
