"""Someone else's run or sweep imports nothing of theirs without `--trust`."""

import json
import shutil

import pytest
import yaml

import harness
import normscope
from normscope.commands import diagnose, evaluate, export, predict, transfer
from normscope.commands import train as train_command
from normscope.config.compose import Composer
from normscope.config.overrides import literal
from normscope.config.stored import with_overrides
from normscope.config.trust import foreign_code
from normscope.errors import UserError
from normscope.runs.sweep import SweepDirectory


@pytest.mark.parametrize(
    "keys",
    [
        ("model", "_target_"),
        ("optimizer", "_target_"),
        ("data", "spec", "task_table"),
        ("data", "spec.task_table"),
    ],
)
def test_no_command_imports_a_stored_name_unasked(keys, train, tmp_path, monkeypatch):
    run = train().path
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    section = config = yaml.safe_load((run / "config.yaml").read_text())
    for key in keys[:-1]:
        section = section[key]
    section[keys[-1]] = "theirs.Thing"
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    for use in (
        lambda: evaluate.main([str(run)]),
        lambda: predict.main([str(run), "x.npz", "-o", str(tmp_path / "out")]),
        lambda: export.main([str(run)]),
        lambda: diagnose.main([str(run), "--replay"]),
        lambda: transfer.main([str(run)]),
        lambda: train_command.main([f"resume={run}", "trainer.steps=9"]),
        lambda: normscope.load(run),
    ):
        with pytest.raises(UserError, match=r"theirs\.Thing'.*--trust"):
            use()
    assert diagnose.main([str(run)]) == 0
    assert not (tmp_path / "ran").exists()


def test_ones_own_classes_need_the_flag_only_on_another_machine(train, tmp_path, monkeypatch):
    run = str(train().path)
    assert evaluate.main([run, "hardware.threads=1"]) == 0
    monkeypatch.setenv("NORMSCOPE_CACHE", str(tmp_path / "elsewhere"))
    assert evaluate.main([run, "hardware.threads=1", "--trust"]) == 0
    assert train_command.main([f"resume={run}", "trainer.steps=8", "--trust"]) == 0
    with pytest.raises(UserError, match=r"toy_family\.ToyModel"):
        evaluate.main([run, "hardware.threads=1"])


def test_the_code_that_a_saved_model_needs_is_foreign(tmp_path):
    (file := tmp_path / "mine.keras").write_text("abc")
    model = Composer().compose(["model=keras", f"model.file={file}"]).config.model
    assert foreign_code(model) == []
    assert foreign_code(model | {"custom_objects": ["mine"]}) == [f"mine in {model['folder']}"]
    (lambdas,) = foreign_code(model | {"safe_mode": False})
    assert "SHA-256 ba7816bf8f01cfea" in lambdas


@pytest.mark.parametrize(
    "name",
    [
        "normscope.files.os.system",
        "normscope.files.write_text",
        "keras.models.load_model",
        "keras.layers.TFSMLayer",
        "keras.optimizers.Adam.from_config",
    ],
)
def test_a_prefix_is_not_enough(name):
    safe = [{"_target_": "keras.optimizers.Lion"}, {"_target_": "normscope.backbones.stem.Stem"}]
    assert foreign_code({"parts": [*safe, {"nested": {"_target_": name}}]}) == [name]


@pytest.mark.parametrize(
    "change",
    [
        {"config_dir": "theirs"},
        {"amendments": ["--trust"]},
        {"overrides": ["+hydra.callbacks.a._target_=theirs.Thing"]},
        {"overrides": ["hydra.launcher.setup=[anything]"]},
        {"jobs": [{"number": 0, "directory": "0", "name": "", "overrides": ["loss._target_=a.B"]}]},
    ],
)
def test_a_sweep_is_not_resumed_with_code_that_it_names(change, tmp_path):
    plan = {"group": "g", "overrides": [], "config_dir": None, "working_dir": ".", "jobs": []}
    (tmp_path / "sweep.json").write_text(json.dumps(plan | change))
    with pytest.raises(UserError, match="--trust"):
        train_command.main([f"resume={tmp_path}"])


@pytest.mark.parametrize(
    "text", ["${oc.env:SECRET}", "a\\${oc.env:SECRET}", "\\\\${x", "it's ${${a}}\\"]
)
def test_a_stored_value_stays_text_on_its_way_through_hydra(text, monkeypatch):
    monkeypatch.setenv("SECRET", "leaked")
    config = harness.compose(literal("name", text), literal("tags", [text]))
    assert (config.name, config.tags) == (text, [text])
    resumed = with_overrides(config.model_dump(), ["logger=tensorboard"], ["logger"], Composer())
    assert (resumed.name, resumed.tags) == (text, [text])


@pytest.mark.parametrize(
    ("key", "message"),
    [("root", r"data.root is .*/\$\{oc.env:SECRET\}, which"), ("task", "no task")],
)
def test_transfer_reads_nothing_from_the_environment(key, message, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "leaked")
    run = shutil.copytree(harness.ROOT / "tests/released/runs/dense", tmp_path / "theirs")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["choices"]["data"] = "taskonomy"
    config["data"] = {"task": "rgb2depth", "root": ".", key: "${oc.env:SECRET}"}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(UserError, match=message):
        transfer.main([str(run), "--targets", "rgb2depth", "-o", str(tmp_path / "study")])


def test_an_escaped_interpolation_in_a_sweep_needs_trust_too(tmp_path):
    sweep = SweepDirectory(tmp_path)
    sweep.write(sweep.new_plan([r"tags=[$\{oc.env\:SECRET\}]"], None))
    with pytest.raises(UserError, match="--trust"):
        train_command.main([f"resume={tmp_path}"])
