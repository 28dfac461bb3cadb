"""What an option declares in its `spec`, the machinery does, without knowing its keys."""

import pytest
import tensorflow as tf

import harness
import normscope
from normscope import UserError
from normscope.config import compose as compose_module
from normscope.config.compose import Composer
from normscope.config.stored import resumable_keys, with_overrides
from normscope.runtime.freezing import frozen_backbone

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
    data = Composer(tmp_path).compose(given, with_inputs=False).config.data
    assert (data["table"], data["shards"]) == ("/é (1)/a=b.csv", ["/é 1", "/007"])
    changeable = {key for key in resumable_keys(data) if key.startswith("data.")}
    assert changeable == {"data.table", "data.shards", "data.threads"}


def test_a_model_names_its_own_predictor(train):
    run = train("trainer.steps=1", "+model.spec.predictors=[toy_family.ToyPredictor]")
    assert type(normscope.load(run.path).predictor).__name__ == "ToyPredictor"
    run = train("trainer.steps=1", "+model.spec.predictors=[toy_family.ToyScorer]")
    with pytest.raises(UserError, match="not a Predictor class"):
        _ = normscope.load(run.path).predictor


@pytest.mark.parametrize(("key", "rate"), [("dropout", 0.2), ("penalties", 0.0)])
def test_the_key_that_turns_dropout_off_is_declared(key, rate):
    # `penalties` is false, which is 0.
    network = harness.job(f"+model.spec.dropout_key={key}").network
    assert network.layers["dropout"].rate == rate


def test_a_frozen_backbone_needs_no_config_key_of_that_name():
    network = harness.job().network
    network.model.backbone, network.trainable = network.model.hidden, {}
    network.model.hidden.trainable = False
    assert frozen_backbone(network).encode(tf.ones([1, 6])).shape == (1, 8)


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
