import zipfile

import pytest

from convolt.data import load_dataset, open_dataset
from convolt.data.layouts import zips


@pytest.fixture
def pack(tmp_path, save):
    def pack(*names):
        with zipfile.ZipFile(tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name in names:
                archive.writestr(name, save("picture.png").read_bytes())
        return tmp_path / "data.zip"

    return pack


def test_a_zip_is_unpacked_once_and_again_when_either_side_changes(pack, cache):
    path = pack("set/a/0.png", "set\\b\\0.png", "__MACOSX/set/._a")
    assert load_dataset(path, validation=0).classes == ["a", "b"]
    first, second = sorted(cache.glob("archives/**/0.png"))
    before = first.stat().st_ctime_ns
    assert (open_dataset(path).classes, first.stat().st_ctime_ns) == (["a", "b"], before)
    second.unlink()
    assert open_dataset(path).classes == ["a", "b"]
    assert open_dataset(pack("c/0.png", "d/0.png")).classes == ["c", "d"]
    assert not first.exists()


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "/out.png", "C:/o.png", "..\\o"])
def test_a_zip_that_leaves_its_folder_is_refused(pack, cache, name):
    with pytest.raises(ValueError, match="outside its folder"):
        open_dataset(pack("a/0.png", name))
    assert not list(cache.rglob("*.png"))


def test_a_zip_that_grows_past_the_limit_is_refused(pack, cache, monkeypatch):
    monkeypatch.setattr(zips, "_ALWAYS_ALLOWED", 10**5)
    with zipfile.ZipFile(path := pack("a/0.png"), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(10**6))
    with pytest.raises(ValueError, match="past its limit"):
        open_dataset(path)
    assert not list(cache.rglob("zeros"))


def test_a_damaged_zip_is_named(pack):
    path = pack("a/0.png")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"cannot unpack.*data\.zip"):
        open_dataset(path)
