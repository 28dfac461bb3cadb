"""URLs in the place of paths, and results on a full disk."""

import errno
import shlex
import shutil
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

import normscope
from normscope.errors import UserError
from normscope.files import cache_dir, full_disk_reason, local_path, new_folder_at
from normscope.review.plugin import LayersLoader
from normscope.runs.metrics import MetricsFile

pytestmark = pytest.mark.plain

REFUSAL = "a URL, but should be a path on this machine"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("train hydra.run.dir=gs://b/run", "hydra.run.dir"),
        ("train -m seed=0,1 hydra.sweep.dir=s3://b/sweep", "hydra.sweep.dir"),
        ("train resume=hdfs://b/run", "resume"),
        ("train init.checkpoint=https://b.invalid/run", "init.checkpoint"),
        ("train model=siamese data=image_folder data.root=gs://b/images", "data.root"),
        ("train --config-dir=gs://b/conf", "--config-dir"),
        ("report run -o gs://b/page.html", "The path"),
        ("predict run s3://b/a.png", "The path"),
        ("export run -o gs://b/model", "The path"),
        ("evaluate run --predictions gs://b/rows", "The path"),
        ("import_tf1 old -o gs://b/run", "The path"),
        ("transfer gs://b/run", "The run"),
        ("diagnose gs://b/run", "The path"),
        ("dashboard gs://b/runs", "The path"),
    ],
)
def test_a_url_is_refused_and_makes_no_folder(command, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, *arguments = shlex.split(command)
    with pytest.raises(UserError, match=rf"{named} is \w+://b\S+ {REFUSAL}"):
        import_module(f"normscope.commands.{name}").main(arguments)
    assert not list(tmp_path.iterdir())


def test_a_url_is_refused_in_python_and_in_the_environment(monkeypatch):
    with pytest.raises(UserError, match=REFUSAL):
        normscope.read(Path("gs://b/run"))
    monkeypatch.setenv("NORMSCOPE_CACHE", "s3://b/cache")
    with pytest.raises(UserError, match=f"NORMSCOPE_CACHE is s3://b/cache, {REFUSAL}"):
        cache_dir()
    for path in ("C://runs", "12:30/run", "lr:/run", "/mnt/gs://b"):
        assert local_path(path) == Path(path)


def test_the_layers_tab_leaves_out_a_url(tmp_path, caplog):
    """Cut at its colon, the URL would name this local run."""
    (tmp_path / "run.json").write_text("{}")

    def is_active(spec):
        flags = SimpleNamespace(logdir="", logdir_spec=spec)
        return LayersLoader().load(SimpleNamespace(flags=flags)).is_active()

    assert not is_active(f"gs:/{tmp_path},named:gs:/{tmp_path}")
    assert caplog.text.count(REFUSAL) == 2
    assert is_active(f"named:{tmp_path}")


def test_a_folder_that_fills_the_disk_is_not_left_half_written(tmp_path, monkeypatch):
    def move_until_full(source, target):
        if list(target.iterdir()):
            raise OSError(errno.ENOSPC, "No space left on device")
        source.rename(target / source.name)

    monkeypatch.setattr(shutil, "move", move_until_full)
    with pytest.raises(UserError, match="No space left"), new_folder_at(tmp_path) as folder:
        (folder / "a").touch(), (folder / "b").touch()
    assert not list(tmp_path.iterdir())
    with pytest.raises(UserError, match="No space left"), new_folder_at(tmp_path / "model"):
        raise RuntimeError("variables.data; No space left on device [Op:SaveV2]")
    assert not list(tmp_path.iterdir())
    assert full_disk_reason(OSError(errno.EIO, "Input/output error")) is None


def test_a_row_that_cannot_grow_stays_whole(tmp_path, monkeypatch):
    path, end_with = tmp_path / "metrics.jsonl", MetricsFile._end_with

    def until_full(file, offset, line):
        end_with(file, offset, line[:25])
        if len(line) > 25:
            raise OSError(errno.ENOSPC, "No space left on device")

    file = MetricsFile(path, 0)
    file.write(1, {"a": 1.0})
    monkeypatch.setattr(MetricsFile, "_end_with", until_full)
    with pytest.raises(OSError, match="No space"):
        file.write(1, {"b": 2.0})
    assert [p.read_text() for p in tmp_path.iterdir()] == ['{"step": 1, "a": 1.0}\n']
