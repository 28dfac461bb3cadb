import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from normscope import UserError
from normscope.data import cached_rows
from normscope.data.cache import cached_folder
from normscope.data.cached_rows import CachedRows, Chunk
from normscope.data.files_as_rows import FileRows
from normscope.data.fingerprints import content_digest

pytestmark = pytest.mark.plain

ROWS = np.arange(24, dtype=np.float32).reshape(6, 4)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NORMSCOPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_parallel_jobs_compute_an_entry_once():
    calls = []

    def compute(filled):
        calls.append(1)
        for row in ROWS:
            time.sleep(0.02)
            yield Chunk(row[None])

    with ThreadPoolExecutor(4) as pool:
        for rows in pool.map(lambda _: CachedRows("kind", "key", compute), range(4)):
            np.testing.assert_array_equal(rows.take(np.arange(6)), ROWS)
    assert calls == [1]


@pytest.mark.full
def test_a_killed_writer_and_a_truncated_file_are_recovered_from(cache):
    code = """
import os, numpy
from normscope.data.cached_rows import CachedRows, Chunk
def compute(filled):
    yield Chunk(numpy.zeros((3, 4000), "float32"))
    os.kill(os.getpid(), 9)
CachedRows("kind", "key", compute)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    for _ in range(2):
        rows = CachedRows("kind", "key", lambda _: [Chunk(ROWS)])
        np.testing.assert_array_equal(rows.take(np.arange(6)), ROWS)
        next(cache.rglob("rows.bin")).write_bytes(b"short")
    assert not list(cache.rglob("*partial*"))


def test_an_entry_too_large_for_the_disk_is_refused_at_its_first_chunk():
    with pytest.raises(UserError, match="GB free"):
        CachedRows("kind", "key", lambda _: [Chunk(ROWS)], length=10**15)


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
def test_memory_does_not_grow_with_the_file():
    code = """
import re, numpy
from normscope.data.cached_rows import CachedRows, Chunk
chunks = (Chunk(numpy.ones((1, 2**18), "f4")) for _ in range(600))
rows = CachedRows("kind", "key", lambda _: chunks)
assert sum(rows.take(numpy.array([row])).mean() for row in range(600)) == 600
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""
    peak_kb = int(subprocess.run([sys.executable, "-c", code], capture_output=True).stdout)
    assert peak_kb < 150_000  # The file has 600 MB.


def test_a_digest_follows_content_and_not_place(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_text("same")
    second.write_text("same")
    assert content_digest([first]) == content_digest([second])
    time.sleep(0.02)
    second.write_text("sane")
    assert content_digest([first]) != content_digest([second])


@pytest.mark.parametrize("damage", ["zeroed rows", "another entry", "edited index"])
def test_a_damaged_entry_is_computed_again_and_never_served(cache, damage):
    CachedRows("kind", "other", lambda _: [Chunk(-ROWS)])
    other = next(cache.rglob("rows.bin")).read_bytes()
    CachedRows("kind", "key", lambda _: [Chunk(ROWS, "a note")])
    path = next(cache.glob("kind/key*/rows.bin"))
    if damage == "edited index":
        index = path.with_name("index.json")
        index.write_text(index.read_text().replace("a note", "another"))
    else:
        whole = path.read_bytes()
        path.write_bytes(
            other if damage == "another entry" else whole[:64] + bytes(16) + whole[80:]
        )
    rows = CachedRows("kind", "key", lambda _: [Chunk(ROWS, "a note")])
    for indices in (np.array([0, 1]), np.array([[5, 4], [4, 2]])):
        np.testing.assert_array_equal(rows.take(indices), ROWS[indices])
    assert rows.notes == ["a note"]


@pytest.mark.parametrize("damage", ["emptied", "swapped"])
def test_a_damaged_digest_never_gives_another_s(cache, tmp_path, damage):
    paths = [tmp_path / name for name in "ab"]
    for path in paths:
        path.write_text(path.name)
    expected = [content_digest([path]) for path in paths]
    entries = list((cache / "values/digests").iterdir())
    for entry, text in zip(entries, [entry.read_text() for entry in entries[::-1]], strict=True):
        entry.write_text(text if damage == "swapped" else "")
    assert [content_digest([path]) for path in paths] == expected != expected[::-1]


def test_a_folder_that_lost_or_changed_a_file_is_filled_again():
    fills = []

    def fill(folder):
        fills.append([(folder / name).write_text("whole") for name in "ab"])

    for damage in (Path.unlink, lambda path: path.write_text(""), lambda path: None):
        damage(cached_folder(Path("kind/key"), fill) / "a")
        assert (cached_folder(Path("kind/key"), fill) / "a").read_text() == "whole"
    assert len(fills) == 3


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_an_interrupted_fill_goes_on_where_it_stopped(is_cut_short, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(cached_rows, "SECONDS_BETWEEN_RECORDS", 0)
    paths, read = [tmp_path / str(number) for number in range(200)], []

    def opened(last):
        def number_of(path):
            read.append(int(path.name))
            if int(path.name) > last:
                raise KeyboardInterrupt
            if path.name == "3":
                raise ValueError("bad")
            return np.array([int(path.name)])

        return FileRows(paths, number_of, ["key"], "numbers", skip_bad=True)

    with pytest.raises(KeyboardInterrupt):
        opened(150)
    (rows,) = cache.rglob("filling.rows")
    rows.write_bytes(rows.read_bytes()[:50] if is_cut_short else rows.read_bytes() + b"torn")
    read.clear()
    whole = opened(200)
    assert min(read) == (0 if is_cut_short else 128)
    assert whole.take(np.arange(4, 200))[:, 0].tolist() == list(range(4, 200))
    assert list(whole.skipped) == [3] and not list(cache.rglob("filling.*"))
