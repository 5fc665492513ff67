import numpy as np

from convolt.storage import cache_folder


def test_cache_is_shown_and_cleared_by_kind(convolt, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVOLT_CACHE", str(tmp_path))
    files = {kind: cache_folder(kind) / "entry" for kind in ("pictures", "code", "not-ours")}
    for file in files.values():
        file.parent.mkdir(parents=True)
        file.write_bytes(bytes(2500))

    def left():
        return [kind for kind, file in files.items() if file.exists()]

    lines = [line.split()[:3] for line in convolt("cache").out.splitlines()]
    assert lines[:3] == [
        ["pictures", "2.5", "kB"],
        ["code", "2.5", "kB"],
        ["downloads", "0", "bytes"],
    ]
    assert left() == list(files)
    assert convolt("cache", "code", "--clear").status == 0
    assert left() == ["pictures", "not-ours"]
    assert convolt("cache", "--clear").status == 0
    assert left() == ["not-ours"]


def test_clearing_goes_past_a_file_in_use(convolt, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVOLT_CACHE", str(tmp_path))
    files = [cache_folder(kind) / name for kind in ("pictures", "archives") for name in "ab"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(bytes(2500))
    mapped = np.memmap(files[0], mode="r")
    status, _, err = convolt("cache", "--clear")
    assert status == 0 and not any(file.exists() for file in files[1:]) and not mapped.any()
    assert ("2.5 kB stay" in err) == files[0].exists()  # Only Windows keeps a mapped file.
