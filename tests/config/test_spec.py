"""What an option declares in its `spec`, the machinery does, without knowing its keys."""

import pytest

from normscope import UserError
from normscope.config import compose as compose_module
from normscope.config.compose import Composer
from normscope.config.stored import evaluable_keys, resumable_keys, with_overrides
from normscope.loggers.console import Console
from normscope.runs import migrate

pytestmark = pytest.mark.plain

MINE = """
_target_: mine.Data
table: null
shards: []
threads: 1
size: 1
spec:
  resumable: [threads]
  rules: {table: {type: path}, shards: {type: path}}
"""


def test_an_option_s_own_paths_need_no_quoting_and_may_change_on_resuming(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "mine.yaml").write_text(MINE)
    given = ["data=mine", "data.table=/é (1)/a=b.csv", "data.shards=[/é 1, /007]"]
    config = Composer(tmp_path).compose(given, with_inputs=False).config
    data = config.data
    assert (data["table"], data["shards"]) == ("/é (1)/a=b.csv", ["/é 1", "/007"])
    changeable = {key for key in resumable_keys(config.model_dump()) if key.startswith("data.")}
    assert changeable == {"data.table", "data.shards", "data.threads"}


def test_a_model_s_key_may_change_in_an_evaluation_only_if_its_spec_says_so():
    composer = Composer()
    stored = composer.compose(["model=siamese"]).config.model_dump()
    changed = with_overrides(stored, ["model.all_turns=true"], evaluable_keys(stored), composer)
    assert changed.model["all_turns"]
    del stored["model"]["spec"]["evaluable"]
    with pytest.raises(UserError, match=r"model\.all_turns cannot change"):
        with_overrides(stored, ["model.all_turns=true"], evaluable_keys(stored), composer)


def test_runs_of_format_1_keep_what_their_spec_did_not_yet_say():
    composer = Composer()
    siamese = composer.compose(["model=siamese", "optimizer=learned"], with_inputs=False).config
    stored, vqa = siamese.model_dump(), composer.compose([]).config.model_dump()
    del stored["model"]["spec"]["evaluable"], stored["optimizer"]["spec"]["resumable"]
    del vqa["data"]["spec"]["breakdowns"]
    assert "optimizer.run" not in resumable_keys(stored)
    assert "optimizer.run" in resumable_keys(migrate.config(stored, 1))
    assert "model.all_turns" in evaluable_keys(migrate.config(stored, 1))
    assert migrate.config(vqa, 1)["data"]["spec"]["breakdowns"] == ["answer_type"]


def test_the_console_prints_the_breakdowns_that_the_data_names(capsys):
    metrics = {"test/accuracy/answer_type/other": 0.5, "test/accuracy/question_type/why": 0.25}
    Console().results(metrics, Composer().compose(["data=easy_vqa"]).config)
    printed = capsys.readouterr().out
    assert "answer_type/other" in printed and "question_type" not in printed


def test_below_an_empty_mapping_the_user_chooses_the_names(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "mine.yaml").write_text("{_target_: mine.Data, rates: {}}")
    config = Composer(tmp_path).compose(["data=mine", "data.rates.a=2"], with_inputs=False).config
    assert config.data["rates"] == {"a": 2}


@pytest.mark.parametrize(
    ("overrides", "first", "again"),
    [
        ("model=vqa_attention", 1, 1),
        ("model=vqa_attention trainer.steps=5", 2, 1),
        ("model=siamese", 3, 2),
        ("model=siamese data.task=ego_motion loss.weight=2", 3, 2),
        ("experiment=daquar model=vqa_recurrent optimizer=sgd backbone=stem", 2, 1),
        ("experiment=nyu_depth data=rooms optimizer=sgd", 4, 2),
    ],
)
def test_hydra_composes_few_times(overrides, first, again, monkeypatch):
    calls, compose = [], Composer._hydra_compose
    monkeypatch.setattr(compose_module, "_DEFAULTS", {})
    monkeypatch.setattr(Composer, "_hydra_compose", lambda *a: calls.append(a) or compose(*a))
    for most in (first, again):
        calls.clear()
        Composer().compose(overrides.split(), with_inputs=False)
        assert 0 < len(calls) <= most


def test_a_relative_path_without_a_rule_is_stored_as_absolute(tmp_path, monkeypatch):
    (tmp_path / "conf" / "data").mkdir(parents=True)
    (tmp_path / "conf/data/own.yaml").write_text(
        "{_target_: own.Data, csv_path: conf, split: conf}"
    )
    monkeypatch.chdir(tmp_path)
    composer = Composer("conf")
    config = composer.compose(["data=own"], with_inputs=False).config
    assert (config.data["csv_path"], config.data["split"]) == (str(tmp_path / "conf"), "conf")
    assert with_overrides(config.model_dump(), ["data.csv_path=conf"], [], composer) == config
