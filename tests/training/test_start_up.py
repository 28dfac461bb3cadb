"""What shortens the time to the first step changes nothing else."""

import os
import sys
import zipfile
from pathlib import Path

import pytest

import harness
from normscope.training import compile_cache as module


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Plays XLA's part: returns the entries that it finds, and adds the given ones."""
    monkeypatch.setenv("NORMSCOPE_CACHE", str(tmp_path))

    def launch(*overrides, **entries):
        config = harness.compose(*overrides)
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "tensorflow")
            with module.compile_cache(config):
                folder = Path(os.environ["TF_XLA_FLAGS"].split('"')[1])
                found = {path.stem: path.read_bytes() for path in folder.iterdir()}
                for name, content in entries.items():
                    (folder / f"{name}.pb").write_bytes(content)
        assert not folder.exists() and "TF_XLA_FLAGS" not in os.environ
        return found

    return launch


def test_compiled_ops_are_kept_for_the_same_hardware_and_user(launch, monkeypatch):
    assert launch(a=b"1") == {}
    assert launch("seed=1", b=b"2") == {"a": b"1"}
    assert launch() == {"a": b"1", "b": b"2"}
    assert launch("hardware.threads=3") == {}
    monkeypatch.setattr(module, "_key", lambda config: "one for all")
    launch(a=b"1")
    monkeypatch.setattr(os, "getuid", lambda own=os.getuid(): own + 1)  # noqa: B008
    assert launch() == {}


def test_an_archive_does_not_grow_without_end(launch, monkeypatch):
    monkeypatch.setattr(module, "_MOST_ENTRIES", 1)
    launch(a=b"1", b=b"2")
    assert launch(c=b"3") == {}
    assert launch() == {"c": b"3"}


def test_a_damaged_entry_is_never_served(launch, tmp_path):
    entries = {"a": b"first" * 9, "b": b"second" * 9}
    launch(**entries)
    (archive,) = (tmp_path / "compiled").iterdir()
    whole, folder = archive.read_bytes(), tmp_path / "unpacked"
    folder.mkdir()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            archive.write_bytes(damaged)
            module._unpack(archive, folder)
            for path in folder.iterdir():
                assert path.read_bytes() == entries[path.stem]
                path.unlink()
    archive.write_bytes(whole[:-30])
    assert launch(**entries) == {}
    assert launch() == entries


@pytest.mark.full
def test_a_second_launch_compiles_nothing_and_gives_the_same_run(tmp_path):
    small = (*harness.shallow("vqa_recurrent"), "model.num_steps=1", "trainer.batch_size=64")

    def launched(name):
        arguments = harness.arguments_for(tmp_path / name, *small, "trainer.steps=2")
        harness.finish(harness.start(*arguments, env={"NORMSCOPE_CACHE": str(tmp_path)}))
        (archive,) = (tmp_path / "compiled").iterdir()
        with zipfile.ZipFile(archive) as packed:
            assert packed.namelist()
        return harness.Run(tmp_path / name), archive.stat().st_mtime_ns

    (cold, written), (warm, unchanged) = launched("cold"), launched("warm")
    harness.assert_identical(warm, cold)
    assert written == unchanged


def test_a_folder_that_a_flag_cannot_name_is_not_used(tmp_path, monkeypatch):
    config = harness.compose()
    monkeypatch.setattr(module.tempfile, "tempdir", str(tmp_path / 'a "b'))
    monkeypatch.delitem(sys.modules, "tensorflow")
    with module.compile_cache(config):
        assert "TF_XLA_FLAGS" not in os.environ
