"""Reading metrics.jsonl, and adding tags to its last row."""

import json
import math

import pytest

from normscope.runs.metrics import MetricsFile, read_rows

pytestmark = pytest.mark.plain

ROWS = [{"step": 1, "loss": 3.0}, {"step": 2, "loss": 2.0, "eval/loss": 2.5}]
EXTENDED = [ROWS[0], {"step": 2, "loss": 2.0, "eval/loss": 0.125, "test/loss": "NaN"}]
ADDED = {"eval/loss": 0.125, "test/loss": math.nan}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "metrics.jsonl").write_text(lines(ROWS))
    return tmp_path / "metrics.jsonl"


def test_only_the_wanted_rows_are_parsed(path):
    second = {"loss": 2.0, "eval/loss": 2.5}
    assert [(r.step, r.scalars) for r in read_rows(path)] == [(1, {"loss": 3.0}), (2, second)]
    assert [row.scalars for row in read_rows(path, prefix="eval/")] == [{}, second]
    assert [row.tags for row in read_rows(path, parse=lambda step: step < 2)] == [["loss"], []]


def test_tags_join_the_last_row_without_a_copy_of_the_file(path):
    inode = path.stat().st_ino
    file = MetricsFile(path, 2)
    file.write(2, ADDED)
    file.write(3, {"loss": 1.0})
    assert path.read_text() == lines([*EXTENDED, {"step": 3, "loss": 1.0}])
    assert (path.stat().st_ino, file.rows) == (inode, 3)
    assert list(path.parent.iterdir()) == [path]


def test_a_kill_at_any_byte_of_that_row_loses_nothing(path, monkeypatch):
    def killed(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MetricsFile, "_apply_journal", killed)
        MetricsFile(path, 2).write(2, ADDED)
    (journal,) = set(path.parent.iterdir()) - {path}
    content, old, new = journal.read_bytes(), lines(ROWS), lines(EXTENDED)
    for written in range(len(lines(ROWS[:1])), len(new) + 1):
        journal.write_bytes(content)
        path.write_text(new[:written] + old[written:])
        file = MetricsFile(path, 2)
        assert (path.read_text(), file.rows, file.damage) == (new, 2, [])


@pytest.mark.parametrize(
    "text",
    [
        lines(ROWS[::-1]),
        lines([ROWS[0], {"step": 2, "loss": 2.0}, {"step": 2, "eval/loss": 2.5}]),
        lines([ROWS[0], {"step": 3, "loss": 1.0}, ROWS[1]]),
        lines([*ROWS, {"step": 3, "loss": 1.0}]) + '{"step": 4, "lo',
        "\ufeff" + lines(ROWS).replace("\n", "\r\n\n"),
        lines(ROWS).rstrip(),
    ],
)
def test_resuming_leaves_each_step_once_and_in_order(path, text):
    path.write_bytes(text.encode())
    MetricsFile(path, 2).write(2, ADDED)
    assert path.read_text() == lines(EXTENDED)


def test_any_tag_and_any_number_are_written_as_strict_json(path):
    scalars = {'100% "a", b\n': 1e-7, "%s/ü": 3e38, "low": -math.inf, "tenth": 0.10000000149011612}
    MetricsFile(path, 2).write(3, scalars)
    last = path.read_text("ascii").splitlines()[-1]
    assert json.loads(last) == {"step": 3, **scalars, "low": "-Infinity"}
