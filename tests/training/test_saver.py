import errno
from pathlib import Path

import numpy as np
import pytest

from convolt.archive import write_archive
from convolt.training.checkpoint import Checkpoint, Saver

ARRAYS = {"kernel": np.ones(3, np.float32)}


def no_room(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_checkpoint_with_no_room_warns_once_and_is_tried_again(tmp_path, monkeypatch):
    saver = Saver(Checkpoint(tmp_path / "run"), {})
    saver.save({"step": 1}, ARRAYS)
    with monkeypatch.context() as patch, pytest.warns(match="run: No space") as warned:
        patch.setattr("os.fsync", no_room)
        saver.save({"step": 2}, ARRAYS)
        saver.save({"step": 3}, ARRAYS)
    assert len(warned) == 1 and saver.open(resume=True)[0] == {"step": 1}
    saver.save({"step": 4}, ARRAYS)
    assert saver.open(resume=True)[0] == {"step": 4}


def test_a_checkpoint_that_cannot_be_deleted_is_only_a_warning(tmp_path, monkeypatch):
    saver = Saver(Checkpoint(tmp_path / "run"), {})
    saver.save({}, ARRAYS)
    with monkeypatch.context() as patch, pytest.warns(match="cannot delete the checkpoint .*run"):
        patch.setattr(Path, "unlink", no_room)
        saver.remove()
    saver.remove()
    assert not list(tmp_path.iterdir())


def test_a_migrated_checkpoint_is_held_to_the_settings_that_both_have(tmp_path):
    path, saved = tmp_path / "run", {"settings": {"old": 1, "epochs": 3}, "state": {}}
    write_archive(path, "checkpoint", saved, ARRAYS)
    with pytest.raises(ValueError, match="old: 1 then"):
        Saver(Checkpoint(path), {"new": 1, "epochs": 3}).open(resume=True)
    write_archive(path, "checkpoint", saved | {"migrated": True}, ARRAYS)
    assert Saver(Checkpoint(path), {"new": 1, "epochs": 3}).open(resume=True)
    with pytest.raises(ValueError, match=r"settings: epochs: 3 then, 4 now\."):
        Saver(Checkpoint(path), {"new": 1, "epochs": 4}).open(resume=True)
