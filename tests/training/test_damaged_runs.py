"""A damaged run directory is noticed, and is never a dead end."""

import errno
import json
import logging
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

import harness
import normscope
from normscope.commands.main import main
from normscope.errors import UserError
from normscope.loggers.console import Console
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import read_rows

SETTINGS = ("trainer.steps=6", "trainer.log_every=1", "trainer.checkpoint_every=2")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return harness.train(tmp_path_factory.mktemp("whole") / "run", *SETTINGS)


@pytest.fixture
def run(whole, tmp_path):
    return harness.Run(shutil.copytree(whole.path, tmp_path / "run"))


def logged_steps(path):
    return [row.step for row in read_rows(path)]


def edit(path, change):
    content = (
        yaml.safe_load(path.read_text()) if path.suffix == ".yaml" else json.loads(path.read_text())
    )
    change(content)
    path.write_text(yaml.safe_dump(content) if path.suffix == ".yaml" else json.dumps(content))


@pytest.mark.parametrize("way_out", ["resume", "restart"])
def test_a_kill_before_run_json_leaves_both_ways_open(whole, tmp_path, way_out):
    shutil.copy(whole.path / "config.yaml", tmp_path)
    run = harness.Run(tmp_path)
    harness.resume(run) if way_out == "resume" else harness.train(tmp_path, *SETTINGS)
    harness.assert_identical(run, whole)


def test_a_config_of_the_user_or_of_another_launch_is_never_overwritten(whole, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true")
    with pytest.raises(UserError, match=r"overwritten\. Choose"), RunDirectory.create(tmp_path, {}):
        pass
    shutil.copy(whole.path / "config.yaml", tmp_path)
    with RunDirectory.create(tmp_path, {"seed": 1}):
        kept = (tmp_path / "config.unstarted.yaml").read_text()
    assert kept == (whole.path / "config.yaml").read_text()


def test_a_torn_run_json_does_not_block_the_checkpoints(run, whole, caplog):
    run.rewind_to(4)
    (run.path / "run.json").write_text('{"format": 1, "sta')
    harness.assert_identical(harness.resume(run), whole)
    assert caplog.text.count("run.json cannot be read") == 1
    assert (run.path / "run.json.damaged").read_text() == '{"format": 1, "sta'


@pytest.mark.parametrize("content", ["", "\0" * 50, "{}", "[]", '{"format": 1, "step": "x"}', None])
def test_a_lost_state_is_recovered_from_the_other_files(run, whole, content):
    (run.path / "run.json").unlink()
    if content is not None:
        (run.path / "run.json").write_text(content)
    state = RunDirectory(run.path).state()
    assert (state["step"], state["fingerprint"]) == (6, whole.state["fingerprint"])


@pytest.mark.parametrize(
    ("spoil", "kept", "message"),
    [
        (
            lambda rows: [*rows[:2], b"\0" * 99, *rows[4:]],
            [1, 2, 5, 6],
            "2 of its rows between steps 2 and 5",
        ),
        (
            lambda rows: [rows[0], rows[1][:30] + b"\n", *rows[2:]],
            [1, 3, 4, 5, 6],
            "between steps 1 and 3",
        ),
        (lambda rows: [*rows[:2], *rows[3:]], [1, 2, 4, 5, 6], "1 of its rows"),
        (lambda rows: rows[:3], [1, 2, 3], "3 of its rows after step 3"),
    ],
)
def test_lost_rows_are_named(run, caplog, spoil, kept, message):
    path = run.path / "metrics.jsonl"
    path.write_bytes(b"".join(spoil(path.read_bytes().splitlines(keepends=True))))
    assert logged_steps(path) == kept
    assert message in caplog.text


def test_a_resumed_run_remembers_its_lost_rows_and_keeps_the_file(run, caplog):
    path = run.path / "metrics.jsonl"
    path.write_bytes(damaged := path.read_bytes().replace(b'{"step": 2,', b"\0" * 11))
    harness.resume(run, "trainer.steps=7")
    assert Path(f"{path}.damaged").read_bytes() == damaged
    list(read_rows(path, found := []))
    assert found == ["1 of its rows between steps 1 and 3"]


def test_a_hole_that_resuming_fills_again_is_forgotten(run, whole, caplog):
    run.rewind_to(4)
    edit(run.path / "run.json", lambda state: state.update(logged_rows=4))
    path = run.path / "metrics.jsonl"
    path.write_bytes(path.read_bytes().replace(b'{"step": 5,', b"\0" * 11))
    harness.assert_identical(harness.resume(run), whole)
    assert "damaged" not in caplog.text


def test_a_released_run_whose_log_ends_before_its_checkpoint_is_named(tmp_path, caplog):
    run = shutil.copytree(harness.ROOT / "tests/released/runs/killed", tmp_path / "run")
    assert logged_steps(run / "metrics.jsonl") and not caplog.text
    (run / "metrics.jsonl").write_text("")
    assert not logged_steps(run / "metrics.jsonl") and "lost rows after step 0" in caplog.text


def test_a_last_line_that_a_crash_tore_is_no_damage(run, caplog):
    with (run.path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "los')
    assert len(logged_steps(run.path / "metrics.jsonl")) == 6 and not caplog.text


@pytest.mark.parametrize("disk", ["the run's", "the temporary files'"])
def test_a_full_disk_at_the_start_is_one_message_and_leaves_nothing(
    disk, tmp_path, monkeypatch, capsys
):
    write_text, is_the_runs = Path.write_text, disk == "the run's"

    def full(path, *arguments, **options):
        if path.is_relative_to(tmp_path) == is_the_runs:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_text(path, *arguments, **options)

    monkeypatch.setattr(Path, "write_text", full)
    logger = logging.getLogger("normscope")
    for name in ("handlers", "propagate", "level"):  # `main` sets them for good.
        monkeypatch.setattr(logger, name, getattr(logger, name))
    with pytest.raises(SystemExit, match="1"):
        main(["train", *harness.arguments_for(tmp_path / "run")])
    named = "config.yaml" if is_the_runs else tempfile.gettempdir()
    assert f"{named} failed: No space left on device" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.fixture
def released_vqa(tmp_path):
    return shutil.copytree(harness.ROOT / "tests" / "released" / "runs" / "vqa", tmp_path / "vqa")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("image_size", "big"),
        ("image_size", ["64", "x"]),
        ("flip", "no"),
        ("image_size", None),
        ("max_question_length", []),
    ],
)
def test_a_stored_value_of_another_type_is_named(released_vqa, key, value):
    edit(released_vqa / "config.yaml", lambda config: config["data"].update({key: value}))
    with pytest.raises(UserError, match=f"data.{key} is "):
        normscope.load(released_vqa)


def test_answers_in_another_order_are_refused_in_a_released_run(released_vqa):
    edit(released_vqa / "data.json", lambda data: data["assets"]["vocabulary"]["answers"].reverse())
    with pytest.raises(UserError, match=r"data.json has vocabulary.answers in another order"):
        normscope.load(released_vqa).evaluate()


def test_any_change_to_what_the_weights_go_with_is_refused(run):
    edit(run.path / "data.json", lambda data: None)  # Another layout is no change.
    assert RunDirectory(run.path).data()
    edit(run.path / "data.json", lambda data: data["assets"].update(classes=["b", "a"]))
    with pytest.raises(UserError, match=r"data\.json has changed since the run wrote it"):
        normscope.load(run.path)


def test_an_image_size_that_the_weights_do_not_fit_is_named():
    model = normscope.load(harness.ROOT / "tests" / "released" / "runs" / "siamese")
    with pytest.raises(UserError, match=r"data.image_size is \[96\], but the run's is \[\d+\]"):
        model.evaluate("data.image_size=96")


def test_predictions_for_a_test_split_without_labels_are_announced(run, capsys):
    (run.path / "predictions").mkdir(exist_ok=True)
    Console().closing(RunDirectory(run.path), "eval/accuracy", {}, [])
    assert "The test split has no labels" in capsys.readouterr().out
