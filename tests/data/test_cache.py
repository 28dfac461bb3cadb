import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from normscope import UserError
from normscope.data.cache import CachedRows, Chunk
from normscope.data.fingerprints import content_digest

ROWS = np.arange(24, dtype=np.float32).reshape(6, 4)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NORMSCOPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_parallel_jobs_compute_an_entry_once():
    calls = []

    def compute():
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
from normscope.data.cache import CachedRows, Chunk
def compute():
    yield Chunk(numpy.zeros((3, 4000), "float32"))
    os.kill(os.getpid(), 9)
CachedRows("kind", "key", compute)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    for _ in range(2):
        rows = CachedRows("kind", "key", lambda: [Chunk(ROWS)])
        np.testing.assert_array_equal(rows.take(np.arange(6)), ROWS)
        (cache / "kind" / "key" / "rows.bin").write_bytes(b"short")
    assert not list(cache.rglob("*partial*"))


def test_an_entry_too_large_for_the_disk_is_refused_at_its_first_chunk():
    with pytest.raises(UserError, match="GB free"):
        CachedRows("kind", "key", lambda: [Chunk(ROWS)], length=10**15)


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
def test_memory_does_not_grow_with_the_file():
    code = """
import re, numpy
from normscope.data.cache import CachedRows, Chunk
rows = CachedRows("kind", "key", lambda: (Chunk(numpy.ones((1, 2**18), "f4")) for _ in range(600)))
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
