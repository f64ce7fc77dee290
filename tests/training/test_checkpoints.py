"""What all work with gradients shares: its checkpoints, its extra and its source."""

import pytest

from rmtui.errors import InputError
from rmtui.training.loop import offline_checkpoint, open_checkpoints, require_extra


def test_a_checkpoint_is_whole_or_absent_and_only_force_discards_it(tmp_path):
    folder = tmp_path / "kept"
    with open_checkpoints(folder, {"rank": 4}) as checkpoints:
        assert checkpoints.step is None
        for step in (9, 10):
            with checkpoints.saving(step) as draft:
                (draft / "weights").write_text(str(step))
        with pytest.raises(KeyboardInterrupt), checkpoints.saving(11):
            raise KeyboardInterrupt
        with pytest.raises(InputError, match="Another training"), open_checkpoints(folder, {}):
            pass
    (folder / "notes.md").write_text("Mine")
    with pytest.raises(InputError, match=r"rank \(4, now 8"), open_checkpoints(folder, {"rank": 8}):
        pass
    with open_checkpoints(folder, {"rank": 4}, force=True) as checkpoints:
        assert [path.read_text() for path in folder.glob("checkpoint-*/weights")] == ["10"]
        assert checkpoints.step == 10
    with open_checkpoints(folder, {"rank": 8}, force=True) as checkpoints:
        assert checkpoints.step is None
    assert (folder / "notes.md").read_text() == "Mine"


def test_a_folder_of_the_users_is_not_taken(tmp_path):
    (tmp_path / "checkpoint-5").mkdir()
    with pytest.raises(InputError, match="other files"), open_checkpoints(tmp_path, {}, force=True):
        pass
    assert (tmp_path / "checkpoint-5").is_dir()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("rmtui.training.loop.find_spec", lambda name: name != "peft")
    with pytest.raises(InputError, match=r"for peft\.\n  pip install '\.\[train\]'"):
        require_extra("rmtui train --lora")


def test_a_source_is_never_fetched(tiny_checkpoint, tiny_bundle):
    assert offline_checkpoint(str(tiny_checkpoint)) == tiny_checkpoint
    with pytest.raises(InputError, match=f"Give {tiny_checkpoint} in its place"):
        offline_checkpoint(str(tiny_bundle))
    with pytest.raises(InputError, match="never uses the network"):
        offline_checkpoint("nobody/nothing")
