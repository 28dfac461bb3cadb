"""Format 1 is upgraded in memory, and a later format is refused."""

import json

import numpy as np
import pytest
import yaml
from safetensors.numpy import save_file

from normscope import UserError
from normscope.config.checks import parse_stored
from normscope.config.components import spec_of
from normscope.config.stored import resumable_keys
from normscope.config.trust import foreign_code
from normscope.inference.stored import config_for_use
from normscope.runs import migrate
from normscope.runs.checkpoints import find_checkpoint
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import stored_findings
from normscope.runs.sweep import SweepDirectory, runs_under
from normscope.sweeps import job as sweep_job
from released import cases

pytestmark = pytest.mark.plain

STORED = cases.HERE / "runs"
TRAINED = [run for run in runs_under([STORED]) if not run.state().get("watched")]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def runs(tmp_path):
    return cases.copy_of_runs(tmp_path / "runs")


@pytest.mark.parametrize("run", TRAINED, ids=lambda run: run.path.relative_to(STORED).as_posix())
def test_an_upgraded_config_is_whole_names_only_known_code_and_upgrades_to_itself(run):
    config = run.config()
    assert parse_stored(config).model_dump() == config
    assert [name for name in foreign_code(config) if not name.startswith("own_code.")] == []
    assert migrate.config(run.config(), 1) == config


def test_only_names_of_code_are_rewritten():
    stored = yaml.safe_load((STORED / "vqa" / "config.yaml").read_text())
    stored["name"], stored["loss"]["_target_"] = "normscope.vqa.x", "mine.normscope.vqa.Loss"
    config = migrate.config(stored, 1)
    assert config["model"]["_target_"] == "normscope.families.vqa.models.recurrent.RecurrentVqa"
    assert (config["name"], config["loss"]) == (stored["name"], stored["loss"])


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_vqa_transformer_without_a_norm_position_normalises_before(stored_format):
    stored = RunDirectory(STORED / "vqa").config()
    model = stored["model"]
    del model["norm_position"], model["spec"]["rules"]["norm_position"]
    model = migrate.config(stored, stored_format)["model"]
    assert model["norm_position"] == "before"
    assert spec_of(model).rules["norm_position"].choices == ["before", "after"]


@pytest.mark.parametrize("name", ["depth", "layered"])
def test_a_run_from_before_refinement_can_turn_it_off(name):
    run = RunDirectory(STORED / name)
    assert run.config()["data"]["refine"] is None
    assert "data.refine" in resumable_keys(run.config())
    assert config_for_use(run, ["data.refine=false"], None).data["refine"] is False


def test_a_spec_is_guessed_for_format_1_alone():
    model = {"_target_": "mine.Model", "spec": {"gives": ["logits"]}}
    data = {"_target_": "mine.Data", "root": "here", "cache": True, "representations": []}
    stored = {"model": model, "data": data, "hardware": {}, "optimizer": {"groups": {}}}
    old, new = migrate.config(stored, 1), migrate.config(stored, 2)
    assert spec_of(old["model"]).predictors == ["normscope.families.vqa.prediction.VqaPredictor"]
    assert spec_of(old["data"]).source_runs == "representations"
    assert {"data.root", "data.cache"} <= set(resumable_keys(old))
    assert (spec_of(new["model"]).predictors, spec_of(new["data"]).source_runs) == ([], None)
    assert {"data.root", "data.cache"} & set(resumable_keys(new)) == {"data.root"}


def test_a_run_that_has_lost_its_state_is_still_upgraded(runs):
    (runs / "dense" / "run.json").unlink()
    assert RunDirectory(runs / "dense").config() == RunDirectory(STORED / "dense").config()


def test_an_imported_depth_run_takes_the_snippets_that_its_weights_were_made_for(runs):
    description = json.loads((runs / "depth" / "data.json").read_text())
    edit_json(runs / "depth" / "data.json", sizes=description["sizes"] | {"num_sources": 4})
    edit_json(runs / "depth" / "run.json", imported_from="model-100")
    assert RunDirectory(runs / "depth").config_to_build()["data"]["snippet_length"] == 5


def test_a_sweep_loses_its_inert_settings_and_its_old_paths(runs):
    inert = ["hydra.sweeper.max_failure_rate=0.5", "+hydra.sweeper.search_space.x=1"]
    kept = ["hydra.sweeper.custom_search_space=mine.space", "name=normscope.vqa.x"]
    moved = "loss._target_=normscope.vqa.losses.A,normscope.vqa.losses.B"
    edit_json(runs / "search" / "sweep.json", overrides=[*inert, *kept, moved])
    plan = SweepDirectory(runs / "search").plan()
    assert plan.overrides == [*kept, moved.replace("normscope.", "normscope.families.")]


def test_the_later_jobs_of_an_old_sweep_split_their_data_like_the_earlier_ones(runs, monkeypatch):
    sweep, started = SweepDirectory(runs / "grid"), []
    job = {"number": 0, "directory": "new", "name": "", "overrides": ["model=keras", "data=table"]}
    edit_json(sweep.path / "sweep.json", jobs=[job], config_dir=None)
    monkeypatch.setattr(sweep_job, "_supervise", lambda *a: started.append(a[3]) or (0, True, ""))
    sweep.write(sweep.plan())  # As resuming does, under the present format.
    sweep_job.run_job(sweep, 0, shown=False)
    edit_json(sweep.path / "sweep.json", first_format=2)
    sweep_job.run_job(sweep, 0, shown=False)
    of_the_model = ["model.compiled=false", "model.masks=false"]
    of_the_data = ["data.sample_weight=null", "data.scale_targets=true", "data.plain_split=true"]
    of_the_data += ["data.header=true", "data.plain_columns=true"]
    network = "model.factory=normscope.families.generic.examples.small_network"
    assert started[0] == [*of_the_model, *of_the_data, network, *started[1]]


def test_the_later_jobs_of_an_old_sweep_take_the_same_numbers_for_classes(runs, monkeypatch):
    sweep, started = SweepDirectory(runs / "guided_search"), []
    description = json.loads((sweep.path / "0" / "data.json").read_text())
    description["assets"]["target"]["classes"] = []
    edit_json(sweep.path / "0" / "data.json", **description)
    state = json.loads((sweep.path / "0" / "run.json").read_text())
    (sweep.path / "0" / "run.json").write_text(json.dumps(state | {"data_checksum": None}))
    jobs = [
        {
            "number": n,
            "directory": name,
            "name": "",
            "overrides": ["model=keras", "data=table", own],
        }
        for n, (name, own) in enumerate([("0", "seed=0"), ("a", "seed=1"), ("b", "data.target=b")])
    ]
    edit_json(sweep.path / "sweep.json", jobs=jobs)
    monkeypatch.setattr(sweep_job, "_supervise", lambda *a: started.append(a[3]) or (0, True, ""))
    for number in (1, 2):
        sweep_job.run_job(sweep, number, shown=False)
    assert ["data.task=classification" in arguments for arguments in started] == [True, False]


def test_a_run_is_not_scored_on_normals_with_other_axes():
    with pytest.raises(UserError, match="normals with other axes"):
        config_for_use(RunDirectory(STORED / "dense"), ["data.normal_axes=taskonomy"])


def test_an_old_checkpoint_and_old_findings_get_the_later_fields():
    checkpoint = find_checkpoint(STORED / "killed", "last")
    assert (checkpoint.progress.interval_loss_max_step, checkpoint.missing_fields) == (40, [])
    assert checkpoint.progress.interval_gradient_max_step == 0
    findings = stored_findings(RunDirectory(STORED / "watched"))
    assert [(f.kind, f.cause) for f in findings] == [
        ("large_updates", "unknown"),
        ("exploding_gradients", "unknown"),
    ]


def test_a_later_format_is_refused_whatever_else_the_file_holds(tmp_path):
    for name in ("run.json", "sweep.json"):
        (tmp_path / name).write_text('{"format": 3}')
    save_file({"x": np.zeros(1)}, tmp_path / "later.safetensors", {"format": "3"})
    for read in (
        RunDirectory(tmp_path).config,
        SweepDirectory(tmp_path).plan,
        lambda: find_checkpoint(tmp_path / "later.safetensors", "last"),
    ):
        with pytest.raises(UserError, match=r"has format 3, .* up to 2\. Upgrade normscope\."):
            read()
