"""A set that is read lazily gives the batches of one that is read at once."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from benchmarks import generated_sets
from PIL import Image

import harness
from normscope import UserError
from normscope.data import fingerprints
from normscope.data.accounting import taking_account
from normscope.data.files_as_rows import BadFilesError
from normscope.families.taskonomy import source
from normscope.families.taskonomy.stand_ins import StandIns
from normscope.families.taskonomy.targets import TargetRequest

TRAINING = ("model=constant", "data=taskonomy", "data.task=rgb2depth", "data.image_size=8")
TRAINING += ("data.lazy=true", "data.standardize=published", "trainer.batch_size=4")
TRAINING += ("trainer.steps=6", "trainer.checkpoint_every=1", "trainer.keep_checkpoints=9")


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Buildings 0, 1 and 2 are train, validation and test. Only their first views are sampled."""
    monkeypatch.setattr(fingerprints, "SAMPLED_FILES", 3)
    monkeypatch.setenv("NORMSCOPE_CACHE", str(tmp_path / "cache"))
    domains = ["depth_zbuffer", "normal", "point_info", "class_object"]
    generated_sets.taskonomy(tmp_path / "linked", 3, 3, domains, side=16)
    root = shutil.copytree(tmp_path / "linked", tmp_path / "data")
    rows = ["id,train,val,test", "building0,1,0,0", "building1,0,1,0", "building2,0,0,1"]
    (root / "train_val_test_tiny.csv").write_text("\n".join(rows))
    return root


def load(root, task, *overrides):
    settings = (f"data.root={root}", f"data.task={task}", "data.image_size=8")
    return harness.data_for("data=taskonomy", *settings, *overrides)


def depth_file(root, building, point, view):
    name = f"point_{point}_view_{view}_domain_depth_zbuffer.png"
    return root / f"building{building}" / "depth_zbuffer" / name


@pytest.mark.parametrize(
    "task",
    ["rgb2sfnorm", "class_1000", "room_layout", "fix_pose", "point_match", "non_fixated_pose"],
)
def test_batches_and_the_account_are_those_of_reading_at_once(task, root):
    (root / "building0" / "rgb" / "notes.txt").touch()
    depth_file(root, 0, 0, 0).with_name("point_9_view_0_domain_depth_zbuffer.png").touch()
    batches, accounts = [], []
    load(root, task)  # Reads the option files, which an open account would count.
    for lazy in ("true", "false"):
        with taking_account() as account:
            data = load(root, task, f"data.lazy={lazy}")
        rows = np.arange(len(data.splits["train"]))
        batches.append(data.splits["train"].load(rows, rows + 7))
        counted = account.as_json()
        accounts.append([counted["used"], {e["reason"]: e["count"] for e in counted["left_out"]}])
    np.testing.assert_equal(*batches)
    assert accounts[0] == accounts[1] or task == "point_match"  # Lazily, it needs no point_info.


def test_a_large_set_is_neither_opened_nor_copied_before_it_is_needed(root, monkeypatch):
    monkeypatch.setattr(source, "MOST_VIEWS_READ_AT_ONCE", 35)
    opened, open_image = set(), Image.open
    monkeypatch.setattr(Image, "open", lambda f, **o: opened.add(f.name) or open_image(f, **o))
    data = load(root, "rgb2depth", "data.standardize=published")
    assert len(opened) == 6 and not list(root.parent.glob("cache/images/*"))
    depth_file(root, 0, 2, 3).unlink()
    with pytest.raises(UserError, match="1 of 36 views have none: building0/point_2_view_3"):
        load(root, "rgb2depth")
    fewer = load(root, "rgb2depth", "data.skip_bad_images=true")
    assert len(fewer.splits["train"]) == 11 and fewer.fingerprint != data.fingerprint


@pytest.mark.full
def test_a_bad_file_met_later_is_fatal_or_skipped_as_chosen(root, train, tmp_path, caplog):
    settings = (*TRAINING, f"data.root={root}")
    order = harness.job(*settings).batches.indices
    trained, tested = depth_file(root, 0, *divmod(max(order(3)), 4)), depth_file(root, 2, 1, 1)
    for path in (trained, tested):
        path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(UserError, match=f"{trained}.* resume with data.skip_bad_images=true"):
        harness.train(tmp_path / "stopped", *settings)
    stopped = harness.Run(tmp_path / "stopped")
    assert max(stopped.checkpoints) == 2

    caplog.clear()
    skipping = train(*settings, "data.skip_bad_images=true", "data.workers=3")
    assert caplog.text.count(f"{trained} (") == 1
    assert (skipping.path / "skipped_later.txt").read_text().split() == [str(trained), str(tested)]
    table = (skipping.path / "predictions" / "examples.csv").read_text().splitlines()[1:]
    names = [f"building2/point_{p}_view_{v}" for p, v in np.ndindex(3, 4) if (p, v) != (1, 1)]
    assert [line.split(",")[0] for line in table] == names
    assert skipping.curve("test/scored_share") == {6: pytest.approx(11 / 12)}
    harness.resume(stopped, "data.skip_bad_images=true")
    assert stopped.curve("losses/total") == skipping.curve("losses/total")
    np.testing.assert_equal(stopped.arrays(), skipping.arrays())


def test_a_stand_in_counts_in_no_evaluation(root):
    for point, view in ((0, 1), (1, 0), (1, 1)):
        depth_file(root, 2, point, view).write_bytes(b"")
    settings = (*TRAINING, f"data.root={root}", "data.skip_bad_images=true", "logger.samples=12")
    lazy, eager = (
        harness.job(*settings, "data.standardize=published", f"data.lazy={is_lazy}").evaluator
        for is_lazy in (True, False)
    )
    found, expected = (
        evaluator("test", eagerly=True, with_examples=True) for evaluator in (lazy, eager)
    )
    assert found.summary.scalars.pop("test/scored_share") < 1
    assert (found.summary, found.files()) == (expected.summary, expected.files())
    assert [s.fields for s in lazy.samples("test")] == [s.fields for s in eager.samples("test")]


def test_a_split_of_nothing_but_bad_files_ends_the_skipping(root):
    for path in (root / "building0" / "point_info").iterdir():
        path.write_text(json.dumps({}))
    with pytest.raises(UserError, match="Nor can the 100 examples"):
        load(root, "room_layout", "data.lazy=true", "data.skip_bad_images=true")


def test_a_bad_file_is_not_compared_with_all_that_were_skipped_before():
    compared = []

    class Counted(type(Path())):
        __hash__ = Path.__hash__

        def __eq__(self, other):
            compared.append(other)
            return super().__eq__(other)

    def read(asked):
        bad = [row for row in asked.rows.ravel().tolist() if row < 200]
        if bad:
            raise BadFilesError({Counted(f"{row}.png"): "cut off" for row in bad}, bad)

    stand_ins = StandIns(allowed=True)
    for _ in range(2):
        stand_ins.load(read, lambda i: TargetRequest(i[:, None], i, None), np.arange(200), 1000)
    assert len(stand_ins.skipped) == 200 and len(compared) <= 200


def test_a_whole_batch_of_bad_files_in_validation_does_not_stop_the_start(root, train):
    for view in range(1, 4):
        depth_file(root, 1, 0, view).write_bytes(b"")
    depth_file(root, 1, 0, 0).unlink()
    settings = (f"data.root={root}", "data.skip_bad_images=true", "trainer.monitor=eval/abs_rel")
    run = train(*TRAINING, *settings, "trainer.monitor_mode=min", "trainer.batch_size=3")
    assert run.curve("eval/scored_share") == {6: pytest.approx(8 / 11)}


def test_a_file_that_vanishes_is_asked_back(root):
    data = load(root, "rgb2depth", "data.lazy=true", "data.standardize=published")
    depth_file(root, 0, 0, 1).unlink()
    with pytest.raises(UserError, match=r"\(missing\) cannot be read. Put that back"):
        data.splits["train"].load(np.array([1]), None)


def test_paired_folders_account_for_missing_targets_and_take_any_name(root, train, caplog):
    caplog.set_level("ERROR", "normscope")  # pytest's workers cannot pass such names on.
    for folder in ("rgb", "depth_zbuffer"):
        for path in list((root / "building0" / folder).iterdir()):
            path.rename(path.with_name(f"caf\udce9{path.name.partition('_domain')[0]}.png"))
    (root / "building0" / "depth_zbuffer" / "caf\udce9point_0_view_1.png").unlink()
    paired = ("data=paired_folders", f"data.root={root}/building0", "data.units_per_metre=512")
    run = train(*TRAINING, *paired, "data.skip_bad_images=true", "trainer.steps=1")
    account = json.loads((run.path / "data.json").read_text())["account"]
    assert account["used"] == {"files": 22, "views": 11}
