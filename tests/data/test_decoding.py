import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from convolt.data import ResizeRule, picture_files, read_image, read_pictures, stream_pictures

from needs import needs_links

SHAPE = (6, 8, 3)


def test_folders_are_searched_without_their_litter(fill, tmp_path):
    fill("a/b", ".hidden", "__MACOSX/a", count=1)
    for name in ("a/._0.png", "a/Thumbs.db", "a/notes.txt", "a/Z.JPG"):
        (tmp_path / name).touch()
    assert picture_files(tmp_path) == [str(tmp_path / "a/Z.JPG"), str(tmp_path / "a/b/0.png")]


@needs_links
def test_a_link_to_a_folder_above_is_not_followed_again(save, tmp_path):
    picture = save("a/0.png")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert picture_files(tmp_path) == [str(picture)]


def test_an_empty_folder_among_others_stops_nothing(tmp_path, save):
    (tmp_path / "empty").mkdir()
    picture = save("full/0.png")
    assert picture_files([tmp_path / "empty", picture.parent]) == [str(picture)]


def test_a_folder_without_pictures_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="no pictures in"):
        read_pictures(tmp_path, SHAPE)


def test_kinds_of_input_can_be_mixed(save, tmp_path):
    path = save("one/a.png")
    pixels = read_image(path)
    given = [path, str(path), tmp_path / "one", Image.fromarray(pixels), pixels]
    assert np.array_equal(read_pictures(given, SHAPE), [pixels] * 5)
    assert all(np.array_equal(read_pictures(one, SHAPE), [pixels]) for one in given)
    assert read_pictures([], SHAPE).shape == (0, *SHAPE)


def test_many_arrays_keep_their_order_through_batches(noise):
    pictures = noise(100, 50, 70, 3)
    expected = [Image.fromarray(x).resize((8, 6), Image.Resampling.BILINEAR) for x in pictures]
    assert np.array_equal(read_pictures(list(pictures), SHAPE, workers=3), expected)


def test_images_that_share_a_file_are_read_in_turn(save, noise):
    path = save("a.png", noise(600, 800, 3))
    with path.open("rb") as file:
        images = [Image.open(file) for _ in range(4)] * 2
        assert np.array_equal(read_pictures(images, SHAPE), read_pictures([path] * 8, SHAPE))


@pytest.mark.parametrize("workers", [1, 3])
def test_a_stream_keeps_order_and_goes_past_bad_files(save, tmp_path, workers):
    paths = [save(f"{number}.png") for number in range(40)]
    paths[3].write_text("not a picture")
    paths[7].unlink()
    results = list(stream_pictures(paths, SHAPE, workers=workers))
    assert [name for name, _ in results] == list(map(str, paths))
    for number, (name, result) in enumerate(results):
        if number in (3, 7):
            assert isinstance(result, OSError)
            assert name in str(result)
        else:
            assert np.array_equal(result, read_image(name))
    with pytest.raises(OSError, match=r"3\.png"):
        read_pictures(paths, SHAPE, workers=workers)


def test_a_stream_decodes_only_a_little_ahead(save, monkeypatch):
    calls, read = [], ResizeRule.read
    monkeypatch.setattr(ResizeRule, "read", lambda *a, **k: calls.append(1) or read(*a, **k))
    stream = stream_pictures([save("a.png")] * 1000, (1024, 1024, 3), workers=2)
    next(stream)
    assert 1 <= len(calls) <= 5


def test_worker_processes_need_no_main_guard(save, tmp_path):
    paths = [str(save(f"{number}.png")) for number in range(2)]
    script = tmp_path / "script.py"
    script.write_text(
        "from convolt.data import read_pictures\n"
        f"print(read_pictures({paths} * 2500, {SHAPE}, workers=2).sum(dtype=int))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert int(done.stdout) == 2500 * read_pictures(paths, SHAPE).sum(dtype=int)
    assert not done.stderr


def test_worker_processes_end_with_a_killed_parent(save):
    code = (
        "import sys; from convolt.data import stream_pictures\n"
        "stream = stream_pictures([sys.argv[1]] * 5000, (64, 64, 3), workers=2)\n"
        "print(next(stream)[1].shape, flush=True); input()"
    )
    command = [sys.executable, "-c", code, save("a.png")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"(64, 64, 3)"
        process.kill()
        process.communicate(timeout=60)  # The pipe closes when the last worker has ended.
