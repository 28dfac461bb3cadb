import re

import pytest

from harness import compose, config_options, tiered
from normscope import UserError
from normscope.config.compose import GROUPS, Composer
from normscope.config.fields import flatten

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


LION = "optimizer._target_=keras.optimizers.Lion"
CRITIC = "optimizer.groups.discriminator"
GAN = "model=taskonomy_dense loss=adversarial"
OWN_FILES = {
    "model/tuned": """
defaults: [vqa_attention, _self_]
model: {backbone: {frozen: true}}
loss: {label_smoothing: 0.2}
schedule: {warmup_steps: 700}
optimizer:
  learning_rate: 0.005
  beta_1: 0.5
  clip_global_norm: 2.0
  groups: {slow: {variables: [backbone], learning_rate: 0.0005, beta_2: 0.9}}
""",
    "model/lion": "{defaults: [keras, _self_], optimizer: {_target_: keras.optimizers.Lion}}",
    "experiment/lion": "optimizer: {_target_: keras.optimizers.Lion}",
    "experiment/lion_rate": "optimizer: {_target_: keras.optimizers.Lion, learning_rate: 0.002}",
    "experiment/sgd": "defaults: [{override /optimizer: sgd}]",
    "optimizer/bare": "optimizer: {_target_: keras.optimizers.SGD}",
}


@pytest.mark.parametrize(
    ("overrides", "key", "expected"),
    [
        (f"optimizer=sgd {LION}", "optimizer.learning_rate", 0.001),
        (f"optimizer=sgd {LION} optimizer.learning_rate=0.03", "optimizer.learning_rate", 0.03),
        (f"optimizer=sgd optimizer.learning_rate=0.02 {LION}", "optimizer.learning_rate", 0.02),
        (f"optimizer=muon optimizer.beta_1=0.5 {LION}", "optimizer.beta_1", 0.5),
        ("optimizer=sgd optimizer._target_=keras.optimizers.SGD", "optimizer.learning_rate", 0.03),
        (f"experiment=daquar {LION}", "optimizer.learning_rate", 0.001),
        ("experiment=daquar model=vqa_recurrent", "optimizer.learning_rate", 0.004),
        ("experiment=lion", "optimizer.learning_rate", 0.001),
        ("experiment=lion_rate", "optimizer.learning_rate", 0.002),
        ("optimizer=bare", "optimizer.learning_rate", 0.01),
        ("model=lion", "optimizer.epsilon", None),
        ("model=lion optimizer=sgd", "optimizer._target_", "keras.optimizers.SGD"),
        ("optimizer=muon", "trainer.steps", 1250),
        ("optimizer=adam", "trainer.steps", 3000),
        (LION, "trainer.steps", 3000),
        ("experiment=sgd", "trainer.steps", 3000),
        ("optimizer=adam trainer.steps=1250", "trainer.steps", 1250),
        ("optimizer=adam debug=quick", "trainer.steps", 2),
        ("experiment=taskonomy/segmentsemantic", "loss.weight", 2),
        ("experiment=taskonomy/segmentsemantic loss=adversarial", "loss.weight", 1),
        (f"{GAN} optimizer=sgd", f"{CRITIC}.learning_rate", 0.0005),
        (f"{GAN} {CRITIC}._target_=keras.optimizers.SGD", f"{CRITIC}.learning_rate", 0.01),
        (f"{GAN} {CRITIC}._target_=keras.optimizers.SGD", f"{CRITIC}.beta_1", None),
        (
            "optimizer.groups.a.variables=head optimizer.groups.a._target_=keras.optimizers.SGD",
            "optimizer.groups.a.learning_rate",
            0.01,
        ),
        ("model=tuned optimizer=adam", "optimizer.learning_rate", 0.005),
        ("model=tuned optimizer=sgd", "optimizer.learning_rate", 0.03),
        ("model=tuned optimizer=sgd", "optimizer.beta_1", None),
        ("model=tuned optimizer=sgd", "optimizer.clip_global_norm", 2),
        ("model=tuned optimizer=sgd", "optimizer.groups.slow.learning_rate", 0.003),
        (f"model=tuned {LION}", "optimizer.groups.slow.learning_rate", 0.0001),
        (f"model=tuned {LION}", "optimizer.groups.slow.beta_2", None),
        ("model=tuned schedule=inverse_sqrt", "schedule.warmup_steps", 100),
        ("model=tuned loss=vqa_soft_scores", "loss.label_smoothing", None),
        ("model=tuned backbone=convnet", "model.backbone.frozen", False),
    ],
)
def test_a_setting_leaves_with_the_option_or_class_that_it_was_for(
    overrides, key, expected, tmp_path
):
    for name, text in OWN_FILES.items():
        if name.replace("/", "=") in overrides.split():
            (tmp_path / name).parent.mkdir()
            (tmp_path / f"{name}.yaml").write_text(f"# @package _global_\n{text}")
    config = Composer(tmp_path).compose(overrides.split(), with_inputs=False).config
    assert flatten(config.model_dump()).get(key) == expected


def test_a_class_of_the_user_s_takes_its_own_defaults_and_the_arguments_that_it_needs(
    tmp_path, monkeypatch
):
    (tmp_path / "own_classes.py").write_text(
        "class Ramp:\n"
        "    def __init__(self, decay_until, warmup_steps=7, final_factor=0.5): ...\n"
        "class Rule:\n"
        "    def __init__(self, learning_rate): ...\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    ramp = ("schedule.final_factor=0", "schedule._target_=own_classes.Ramp")
    schedule = compose("schedule=cosine", *ramp).schedule
    found = [schedule[key] for key in ("decay_until", "warmup_steps", "final_factor")]
    assert found == [None, 7, 0]
    with pytest.raises(UserError, match=r"no default learning rate.*optimizer.learning_rate=0.001"):
        compose("optimizer._target_=own_classes.Rule")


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


def test_layer_patterns_pass_hydra_and_join_those_of_a_file(tmp_path):
    (tmp_path / "experiment").mkdir()
    recipe = "defaults: [override /model: keras]\nmodel:\n  layers:\n"
    recipe += "    dense*: {units: 4, use_bias: false}\n"
    (tmp_path / "experiment" / "mine.yaml").write_text(f"# @package _global_\n{recipe}")
    typed = ["dense*.units=8", "encoder/conv[12].features=3", "*.activation=null", "é?.rate=0.5"]
    arguments = ["model=keras", "experiment=mine", *(f"model.layers.{a}" for a in typed)]
    assert Composer(tmp_path).compose(arguments).config.model["layers"] == {
        "dense*": {"units": 8, "use_bias": False},
        "encoder/conv[12]": {"features": 3},
        "*": {"activation": None},
        "é?": {"rate": 0.5},
    }
    with pytest.raises(UserError, match=r"trainer\.st\*ps is not a config key"):
        Composer().compose(["trainer.st*ps=3"])


def test_a_model_file_takes_the_place_of_the_default_factory_only(tmp_path):
    (file := tmp_path / "mine (1).keras").touch()
    arguments = ["model=keras", f"model.file={file}"]
    assert Composer().compose(arguments).config.model["factory"] is None
    with pytest.raises(UserError, match=r"model.file and model.factory \(mine.make\)"):
        Composer().compose([*arguments, "model.factory=mine.make"])
