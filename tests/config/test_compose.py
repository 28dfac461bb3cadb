import re

import pytest

from harness import compose, config_options, tiered
from normscope import UserError
from normscope.config.compose import GROUPS, Composer

pytestmark = pytest.mark.plain

VQA = "model=vqa_recurrent"
_LARGE_GROUPS = {"experiment", "data", "loss", "backbone"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=vqa_recurent", "model=vqa_recurent is not an option. Did you mean vqa_recurrent?"),
        ("modle=toy", "modle is not a config key. Did you mean model?"),
        ("trainer.stpes=3", "trainer.stpes is not a config key. Did you mean trainer.steps?"),
        ("+trainer.stpes=3", "Did you mean trainer.steps?"),
        ("+trainr.steps=3", "trainr.steps is not a config key. Did you mean trainer.steps"),
        ("batch_size=3", "Did you mean trainer.batch_size?"),
        ("optimizer.lr=1", "Did you mean optimizer.learning_rate?"),
        ("+optimizer.lrr=1", "optimizer.lrr is not a config key."),
        ("optimizer=sgd optimizer.beta_1=0.5", "optimizer.beta_1 is not a config key."),
        (f"{VQA} ++model.hiden_dim=8", "Did you mean model.hidden_dim?"),
        (f"{VQA} +model.backbone.width=8", "Did you mean model.backbone.widths?"),
        ("+optimizer.global_clipnorm=1", "Use optimizer.clip_global_norm."),
        ("trainer.steps=0", "trainer.steps is 0, but should be greater than or equal to 1."),
        ("trainer.steps=many", "trainer.steps is 'many', but should be of type integer."),
        ("trainer.steps=2.5", "trainer.steps is 2.5"),
        ("trainer.steps=null", "both null"),
        ("trainer.steps=3 trainer.epochs=1", "both given"),
        ("optimizer.learning_rate=nan", "optimizer.learning_rate is nan"),
        ("optimizer.beta_1=1", "optimizer.beta_1 is 1, but should be less than 1."),
        ("hardware.precision=bfloat16", "Did you mean mixed_bfloat16?"),
        ("hardware.xla=true hardware.eager=true", "Choose one."),
        ("hardware=cpu_mirrored trainer.batch_size=7", "should be a multiple of 2"),
        ("optimizer.accumulate=3", "trainer.batch_size is 16, but should be a multiple of 3"),
        ("hardware=multi_worker", "neither TF_CONFIG nor a SLURM job step"),
        (f"{VQA} model.dropout=1.5", "model.dropout is 1.5, but should be less than 1."),
        (f"{VQA} model.hidden_dim=30", "multiple of model.num_heads (4), such as 32."),
        (f"{VQA} model.recurrence=higway", "Did you mean highway?"),
        (f"{VQA} model.step_signal=maybe", "model.step_signal is 'maybe'"),
        (f"{VQA} backbone=resnet18 model.backbone.output_stride=12", "4, 8"),
        (f"{VQA} backbone=resnet18 model.backbone.weights=/no/file", "does not exist"),
        ("schedule=piecewise schedule.boundaries=[5,2]", "should be increasing"),
        ("schedule=piecewise schedule.factors=[1]", "as long as schedule.boundaries"),
        ("collections.names=[gradient]", "Did you mean gradients?"),
        ("collections.names=[end_points]", "not logged"),
        ("init.weights=ema", "init.checkpoint does not name a run"),
        ("backbone=null", "backbone=null is not an option"),
        ("trainer.monitor=eval/error", "Set trainer.monitor_mode to min or max"),
        ("seed=1,2", "Add -m"),
        ("seed", "not of the form key=value"),
        ("seed=${nothing}", "nothing"),
        ("~trainer.log_every", "log_every"),
        (f"{VQA} data=daquar", "data.root is not set. It must be the folder with"),
        (f"{VQA} data=daquar data.root=/no/such", "data.root is /no/such, which does not exist"),
        (f"{VQA} data=toy", "takes image or regions, but data=toy gives only features"),
        ("loss=vqa_cross_entropy", "The model's own choice is loss=toy_squared."),
    ],
)
def test_mistakes_are_refused_by_name(overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        compose(*overrides.split())


def test_a_typo_in_a_recipe_is_refused(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text("# @package _global_\nmodel: {num_step: 3}")
    with pytest.raises(UserError, match=r"Did you mean model\.num_steps"):
        Composer(tmp_path).compose(["experiment=mine"])


def test_a_model_brings_defaults_that_the_command_line_overrides():
    own = compose()
    assert (own.choices["data"], own.choices["loss"]) == ("toy", "toy_squared")
    changed = compose("optimizer=sgd", "loss=toy_in_batch", "trainer.steps=1e3")
    assert changed.optimizer.component["_target_"] == "keras.optimizers.SGD"
    assert changed.optimizer.learning_rate == 0.03
    assert changed.loss["_target_"] == "toy_family.InBatchLoss"
    assert changed.trainer.steps == 1000


@pytest.mark.parametrize("group", tiered(GROUPS, set(GROUPS) - _LARGE_GROUPS))
def test_every_option_of_every_group_composes(group):
    composer = Composer()
    for option in config_options(group):
        if option != "multi_worker":
            config = composer.compose([f"{group}={option}"], with_inputs=False).config
            assert config.choices[group] == option


@pytest.mark.parametrize("name", ["données (copy) [1]", "a=b, c", "it's", "back\\slash", "007"])
def test_paths_and_names_need_no_quoting(name, tmp_path, monkeypatch):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    given = ["data=daquar", f"data.root={name}", f"name={name}", f"hydra.run.dir={name}/run"]
    composed = Composer().compose(given)
    assert composed.config.data["root"] == str(tmp_path / name)
    assert composed.config.name == name
    assert composed.run_dir.parts == (name, "run")


def test_one_value_stands_for_a_list():
    config = compose("tags=2024", "trainer.freeze=head")
    assert (config.tags, config.trainer.freeze) == (["2024"], ["head"])


@pytest.mark.parametrize("text", ["{", '{"cluster": {"worker": ["a:1"]}, "task": {"index": 0}}'])
def test_a_bad_tf_config_is_refused(text, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(UserError, match="TF_CONFIG is"):
        compose("hardware=multi_worker")


def test_the_direction_of_the_monitor_follows_its_tag():
    assert compose(VQA).trainer.monitor_mode == "max"
    assert compose(VQA, "trainer.monitor=eval/losses/total").trainer.monitor_mode == "min"


def test_a_recipe_s_settings_leave_with_the_option_they_were_for():
    def recipe(*overrides):
        return Composer().compose(["experiment=daquar", *overrides], with_inputs=False).config

    swapped = recipe("optimizer=sgd", "loss=vqa_soft_scores", "backbone=stem", "debug=null")
    assert swapped.optimizer.learning_rate == 0.03
    assert swapped.model["backbone"]["end_point"] is None
    assert swapped.model["mlp_dim"] == 1024
    other = recipe("model=vqa_recurrent", "model.num_steps=5", "optimizer=adam")
    assert (other.model["num_steps"], other.model["backbone"]["end_point"]) == (5, "pooled")
    assert other.optimizer.learning_rate == 0.003


def test_another_optimizer_class_gets_only_the_arguments_that_were_set():
    given = ("optimizer=sgd", "optimizer._target_=keras.optimizers.RMSprop")
    assert compose(*given, "optimizer.momentum=0.9").optimizer.component == {
        "_target_": "keras.optimizers.RMSprop",
        "momentum": 0.9,
    }


@pytest.mark.parametrize("name", ["adversarial", "l1"])
def test_the_user_s_option_goes_before_ours_of_the_same_name(name, tmp_path):
    (tmp_path / "loss").mkdir()
    (tmp_path / "loss" / f"{name}.yaml").write_text("_target_: mine.Loss\n")
    composer = Composer(tmp_path)
    config = composer.compose([f"loss={name}"], with_inputs=False).config
    assert config.loss["_target_"] == "mine.Loss"
    assert composer.options("loss")[name].is_relative_to(tmp_path)


def test_a_key_of_type_text_is_taken_as_it_is_typed():
    assert Composer().prepare(["data.images=007", "data.targets=é[1]", "data.flip=007"]) == [
        "data.images='007'",
        "data.targets='é[1]'",
        "data.flip=007",
    ]
