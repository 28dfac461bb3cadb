"""The repair's choices, in a made-up world in which a function gives each trial's errors."""

import json
import math

import numpy as np
import pytest
import yaml

import harness
from normscope.errors import UserError
from normscope.repairing.repair import repair_run
from normscope.runs.directory import RunDirectory
from normscope.runs.findings import Finding, Remedy
from normscope.runs.repairs import stored_repair

pytestmark = pytest.mark.plain

LENGTH, EVERY = 400, 50
WIDER, NO_NORM, DRY = "model.hidden_dim=16", "model.batch_norm=false", "model.dropout=0"
BUGS = {WIDER: "hidden_activation", NO_NORM: "normalization_statistics", DRY: "regularization"}
LIGHTER = "loss.weight=0.01"
CAUSES = BUGS | {LIGHTER: "loss_balance"}


class World:
    """`error` takes a trial's overrides and a step. `bugs` are diagnosed one after the other."""

    def __init__(self, folder, monkeypatch, error, bugs=(), metric="mse", loss=None):
        self.loss = loss  # As `error`, if the validation loss is another.
        self.error, self.bugs, self.metric, self.launches = error, bugs, metric, []
        self.interrupt_at, self.first_loss = None, 1.0
        self.config = harness.compose(f"trainer.steps={LENGTH}", f"trainer.eval_every={EVERY}")
        self.first = self.write(folder / "run", [], None)
        monkeypatch.setenv("NORMSCOPE_TRUST", "1")
        monkeypatch.setattr("normscope.repairing.trials.run_job", self.run_job)
        for module in ("trials", "repair"):
            monkeypatch.setattr(f"normscope.repairing.{module}.diagnose", self.diagnose)

    def write(self, path, overrides, stop):
        config = self.config.model_dump()
        for key, value in (text.split("=") for text in overrides):
            section, _, name = key.partition(".")
            if name and name in config[section]:
                config[section][name] = yaml.safe_load(value)
        config["trainer"]["stop_at"] = stop
        last = min(stop or math.inf, config["trainer"]["steps"])
        rows = [{"step": 1, "losses/total": self.first_loss}]
        for step in range(EVERY, last + 1, EVERY):
            error = self.error(set(overrides), step)
            loss = (self.loss or self.error)(set(overrides), step)
            rows.append({"step": step, "eval/losses/total": loss, f"eval/{self.metric}": error})
        path.mkdir(exist_ok=True)
        (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (path / "config.yaml").write_text(yaml.safe_dump(config))
        state = {"format": 2, "status": "stopped" if stop else "finished", "step": last}
        (path / "run.json").write_text(json.dumps(state | {"metrics": {}, "overrides": overrides}))
        return RunDirectory(path)

    def run_job(self, sweep, number, *, shown, further):
        if len(self.launches) == self.interrupt_at:
            self.interrupt_at = None
            raise KeyboardInterrupt
        job, stop = sweep.plan().jobs[number], int(further[0].partition("=")[2])
        self.launches.append((job.name, stop))
        self.write(sweep.run(job).path, job.overrides, stop)

    def diagnose(self, run, **_):
        left = [fix for fix in self.bugs if fix not in run.state()["overrides"]]
        if not left:
            return []
        cause = CAUSES[left[0]]
        found = Finding(f"bad_{cause}", 1, "layer", "", "", cause=cause, whole_run=True)
        return [found.with_remedies([Remedy("Mend it.", left[:1])])]

    def repair(self, **options):
        return repair_run(self.first, quiet=True, **options)


@pytest.fixture
def world(tmp_path, monkeypatch):
    return lambda *arguments, **options: World(tmp_path, monkeypatch, *arguments, **options)


def needing(*fixes):
    return lambda overrides, step: 0.1 if overrides >= set(fixes) else 1.0


def test_three_bugs_are_mended_in_rounds_though_none_helps_alone(world):
    repair = world(needing(*BUGS), list(BUGS)).repair()
    assert sorted(repair.changes) == sorted(BUGS)
    assert (repair.before, repair.after) == (1.0, pytest.approx(0.1))
    assert [finding.outcome for finding in repair.findings] == ["confirmed"]
    # Three rounds, of which the last goes to the end; two checks; and another seed.
    assert [trial.step for trial in repair.trials] == [100, 100, 400, 100, 100]
    assert repair.steps == 900


def test_a_change_that_is_not_needed_is_dropped_and_its_verdict_refuted(world):
    repair = world(needing(NO_NORM), [WIDER, NO_NORM]).repair()
    assert repair.changes == [NO_NORM]
    assert [trial.result for trial in repair.trials] == ["no better", "unneeded", "kept"]
    assert [finding.outcome for finding in repair.findings] == ["refuted"]


def test_a_remedy_that_does_harm_is_refuted_and_ruled_out(world):
    made = world(lambda overrides, step: 2.0 if WIDER in overrides else 1.0, [WIDER])
    repair = made.repair()
    assert (repair.changes, repair.command, repair.after) == ([], None, 1.0)
    assert repair.findings[0].outcome == "refuted"
    assert repair.ruled_out[0] == f"Mend it ({WIDER})."
    assert stored_repair(made.first) == repair


@pytest.mark.parametrize(("other_seed", "changes"), [(0.95, [WIDER]), (0.7, []), (1.5, [])])
def test_a_gain_counts_only_beyond_the_spread_of_the_seeds(world, other_seed, changes):
    def error(overrides, step):
        return other_seed if "seed=1" in overrides else 0.75 if WIDER in overrides else 1.0

    assert world(error, [WIDER]).repair(trials=1).changes == changes


def test_a_rate_that_leads_only_at_first_is_not_kept_and_a_weak_one_stops_early(world):
    def error(overrides, step):
        if "optimizer.learning_rate=0.006" in overrides:
            return 0.5
        return 0.4 if step >= 300 else 3.0 if "optimizer.learning_rate=0.000667" in overrides else 1

    repair = world(error).repair()
    assert repair.changes == []
    steps = {" ".join(trial.changes): trial.step for trial in repair.trials}
    assert steps["optimizer.learning_rate=0.006"] == LENGTH
    assert steps["optimizer.learning_rate=0.000667"] == LENGTH / 4


def test_without_a_finding_a_change_must_not_raise_the_users_own_loss(world):
    faster = "optimizer.learning_rate=0.006"
    made = world(needing(faster), loss=lambda overrides, step: 2.0 if faster in overrides else 1.0)
    repair = made.repair()
    assert [trial.result for trial in repair.trials if trial.changes == [faster]] == ["better"]
    assert repair.changes == []


def test_a_run_without_a_verdict_that_still_gains_is_trained_for_longer(world):
    repair = world(lambda overrides, step: max(1 - step / 1000, 0.1)).repair()
    assert repair.changes == ["trainer.steps=1200"]
    assert repair.findings == []


@pytest.mark.parametrize("trials", [1, 2, 3, 4])
def test_it_keeps_to_its_budget_and_says_what_it_could_not_check(world, trials):
    repair = world(needing(*BUGS), list(BUGS)).repair(trials=trials)
    assert len(repair.trials) <= trials
    assert len(repair.changes) == (3 if trials >= 3 else 0)
    assert sum("No trial was left" in note for note in repair.notes) == {3: 2, 4: 1}.get(trials, 0)


def test_a_loss_is_not_changed_if_only_the_loss_can_judge(world):
    repair = world(needing(LIGHTER), [LIGHTER], metric="other").repair()
    assert repair.changes == []
    assert repair.findings[0].outcome == "untested"


@pytest.mark.parametrize("launches", range(1, 8))
def test_an_interrupted_repair_ends_like_one_that_was_not(tmp_path, monkeypatch, launches):
    worlds = []
    for name, interrupt_at in (("whole", None), ("broken", launches)):
        (tmp_path / name).mkdir()
        made = World(tmp_path / name, monkeypatch, needing(*BUGS), list(BUGS))
        if interrupt_at:
            made.interrupt_at = interrupt_at
            with pytest.raises(KeyboardInterrupt):
                made.repair()
            assert stored_repair(made.first) is None
        worlds.append((made.repair().trials, made.launches))
    assert worlds[0] == worlds[1]


def test_a_run_whose_code_was_mended_since_gets_a_new_control(world):
    made = world(needing(WIDER), [WIDER])
    made.error, made.first_loss = needing(), 2.0
    repair = made.repair(trials=1)
    assert (repair.changes, repair.before) == ([], 0.1)
    assert "no longer begins as it did" in repair.notes[0]


def test_a_seed_that_diverges_does_not_stand_in_the_way_of_a_clear_gain(world):
    def error(overrides, step):
        return math.inf if "seed=1" in overrides else 0.1 if WIDER in overrides else 1.0

    assert world(error, [WIDER]).repair(trials=1).changes == [WIDER]


def test_the_metric_that_a_run_monitors_serves_if_no_other_is_known(world):
    made = world(lambda overrides, step: 30 if WIDER in overrides else 20, [WIDER], metric="psnr")
    made.config.trainer.monitor, made.config.trainer.monitor_mode = "eval/psnr", "max"
    made.write(made.first.path, [], None)
    repair = made.repair(trials=1)
    assert (repair.changes, repair.score, repair.after) == ([WIDER], "eval/psnr", 30)


def test_a_higher_accuracy_is_better(world):
    repair = world(lambda o, step: 0.9 if WIDER in o else 0.5, [WIDER], metric="accuracy").repair()
    assert (repair.changes, repair.higher_is_better) == ([WIDER], True)
    np.testing.assert_allclose([repair.before, repair.after], [0.5, 0.9])


@pytest.mark.parametrize(
    ("state", "message"),
    [({"watched": True}, "normscope.repair"), ({"imported_from": "x"}, "was imported")],
)
def test_a_run_without_a_training_of_ours_is_refused(world, state, message):
    made = world(needing())
    made.first.update_state(**state)
    with pytest.raises(UserError, match=message):
        made.repair()
    assert [path.name for path in made.first.path.parent.iterdir()] == ["run"]
