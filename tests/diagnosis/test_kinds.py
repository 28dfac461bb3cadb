"""For each kind that each rule declares: a generated history that has it, and a near miss."""

import functools
import importlib
import pkgutil
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from diagnosis.generated import (
    CLASSES,
    CLASSIFIER,
    SPARSE,
    USUAL,
    at_step,
    from_step,
    history,
    with_activation,
)
from histories import STEPS
from normscope.config.compose import Composer
from normscope.config.fields import flatten
from normscope.diagnosis import rules
from normscope.diagnosis.curves import Curves
from normscope.diagnosis.rule import Rule
from normscope.diagnosis.rules import (
    activations,
    balance,
    data,
    examples,
    gradients,
    learning,
    losses,
    non_finite,
    outputs,
    spikes,
    updates,
    weights,
)
from normscope.diagnosis.verdict import RULES, diagnose, read_evidence

pytestmark = pytest.mark.plain


@dataclass
class Case:
    rule: Rule
    kind: str
    fires: dict  # Arguments of `history`.
    near_miss: dict  # What differs from those in a run that is just short of the finding.
    settings: tuple = ()  # The overrides that the run was started with.
    overrides: list = field(default_factory=list)  # Those of each remedy that has any.

    def __str__(self):
        return f"{self.rule.check.__name__}-{self.kind}"


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def gradients_of(*layers, norm):
    return {f"gradients/{layer}/{role}": norm for layer in layers for role in ("kernel", "bias")}


def attention(logits):
    return {"curves": {"attention_logit_max/late": logits, "attention_entropy/late": 0.1}}


def term_of(layer):
    shapes = {"output_shape": [32, 1], "target_shape": [32, 1], "outputs": USUAL, "targets": USUAL}
    return {"loss": "mse", "kind": "squared", "layer": layer} | shapes


FALLING = np.exp(-(STEPS - 1) / 60)  # From 1 to 0.
DIVERGED = {"status": "diverged", "curves": {"losses/total": at_step(500, 0.5, np.nan)}}
RECOVERED = {"status": "finished", "curves": {"losses/total": at_step(250, 0.5, np.nan)}}
UNIT_RANGE = USUAL | {"low": 0, "high": 1, "mean": 0.5, "std": 0.3}
BAD_VALIDATION = {"eval/losses/total": 1.3}
UNSEEN_TARGETS = {"losses_constant/total": None, "losses_sampled/total": None}
CLIPPED_SGD = {"optimizers": [{"kind": "SGD", "clipping": 0.001}]}
LOWER_RATE, RAISE_RATE = ["optimizer.learning_rate=0.0004"], ["optimizer.learning_rate=0.04"]

CASES = [
    Case(non_finite.logged_fault, "non_finite", DIVERGED, RECOVERED),
    Case(
        non_finite.logged_fault,
        "non_finite",
        merged(DIVERGED, {"curves": {"non_finite_targets/total": 1, "backward_fault/late": 1}}),
        RECOVERED,
    ),
    Case(
        non_finite.logged_fault,
        "non_finite",
        {"status": "diverged", "curves": {"weights/late/kernel": at_step(500, 8, np.inf)}},
        {"status": "finished"},
        overrides=[["optimizer.epsilon=1e-05"]],
    ),
    Case(
        non_finite.logged_fault,
        "non_finite",
        merged(DIVERGED, {"curves": {"norms/late": np.inf, "optimizer/loss_scale": 1}}),
        {"status": "finished"},  # Under a loss scale, a step that overflows is skipped.
        settings=("hardware.precision=mixed_float16",),
        overrides=[["hardware.precision=mixed_bfloat16"]],
    ),
    Case(
        non_finite.logged_fault,
        "non_finite",
        {"status": "diverged"},
        {"status": "finished"},
        settings=("optimizer=sgd", "optimizer.learning_rate=1e6"),
        overrides=[["optimizer.learning_rate=0.01"]],
    ),
    # Outputs, targets and losses.
    Case(
        outputs.mismatches,
        "unsuitable_loss",
        {"term": {"kind": "binary", "functions": ["sigmoid"]}},
        {"term": {"targets": UNIT_RANGE}},
    ),
    Case(
        outputs.mismatches,
        "unsuitable_loss",
        {"term": {"kind": "other", "prefers_errors": True}},
        {"layers": {"head": {"kind": "Lambda"}}},  # It gives a distance to a contrastive loss.
    ),
    Case(
        outputs.mismatches,
        "shapes_broadcast",
        {"term": {"output_shape": [32, 5]}},
        {"term": {"output_shape": [32]}},
    ),
    Case(
        outputs.mismatches,
        "invalid_labels",
        {"term": CLASSIFIER | {"targets": CLASSES | {"high": 5}}},
        {"term": {"targets": {"high": 4}}},
    ),
    Case(
        outputs.mismatches,
        "unreachable_targets",
        {"term": {"functions": ["relu"]}},
        {"term": {"targets": USUAL | {"mean": 1.5}}},  # Only outliers are below 0.
    ),
    Case(
        outputs.mismatches,
        "squashed_twice",
        {"term": CLASSIFIER | {"from_logits": True}, "loss": 0.95 + 0.05 * FALLING},
        {"loss": 0.85 + 0.15 * FALLING},  # Below what a second softmax allows, which is 0.905.
    ),
    Case(
        outputs.mismatches,
        "not_probabilities",
        {"term": SPARSE},
        {"term": {"from_logits": True}},
    ),
    Case(
        outputs.rejected_label,
        "invalid_labels",
        {"error": "Received a label value of 10 which is outside the valid range of [0, 10)."},
        {"error": "indices[3] = 10 is not in [0, 10)"},
    ),
    Case(
        outputs.one_label,
        "invalid_labels",
        {"term": {"targets": USUAL | {"distinct": 1}}, "curves": {"losses_constant/total": 0.01}},
        {"curves": {"losses_constant/total": at_step(250, 0.01, 0.2)}},  # A rare class turns up.
    ),
    Case(
        outputs.softmax_in_the_loss_too,
        "squashed_twice",
        {
            "loss": 1.5 + 0.8 * FALLING,
            "curves": UNSEEN_TARGETS | {"norms/head": 0.99, "losses_max/total": 2.35},
            "layers": {"head": {"kind": "Dense", "activation": "softmax"}},
            "task": {"terms": {}},
        },
        {"curves": {"norms/head": 0.5}},  # Outputs this unsure do have such a loss.
    ),
    # The data.
    Case(
        data.input_scale,
        "large_inputs",
        {"curves": {"inputs_rms/stem": 55, "inputs_rms_max/stem": 60}},
        {"curves": {"inputs_rms/stem": 35, "inputs_rms_max/stem": 40}},
    ),
    Case(
        data.input_scale,
        "tiny_inputs",
        {"curves": {"inputs_rms/stem": 0.01, "inputs_rms_max/stem": 0.015}},
        {"curves": {"inputs_rms_max/stem": 0.025}},
    ),
    Case(
        data.target_scale,
        "large_targets",
        {"skill": 0.4, "term": {"targets": USUAL | {"mean": 120}}},
        {"term": {"targets": {"mean": 80}}},
    ),
    Case(
        data.target_scale,
        "tiny_targets",
        {"loss": 2 + FALLING, "term": {"targets": USUAL | {"std": 0.015}}},
        {"term": {"targets": {"std": 0.025}}},
    ),
    Case(
        data.data_order,
        "sorted_data",
        {"term": CLASSIFIER | {"drift": 0.6}},
        {"term": {"drift": 0.4}},
    ),
    Case(
        data.data_order,
        "sorted_data",
        {"term": CLASSIFIER | {"validation_offset": 0.6}, "curves": BAD_VALIDATION},
        {"term": {"validation_offset": 0.4}},
    ),
    Case(
        data.preprocessing_mismatch,
        "validation_shift",
        {
            "curves": BAD_VALIDATION,
            "task": {
                "inputs": {
                    "x": {"values": USUAL, "shift": {"validation": USUAL, "offset": 1, "scale": 1}}
                }
            },
        },
        {"curves": {"eval/losses/total": 0.6}},  # The shift does no harm.
    ),
    Case(
        data.vocabulary_mismatch,
        "unknown_tokens",
        {"skill": 0.0, "task": {"unknown_tokens": {"words": 0.6}}},
        {"task": {"unknown_tokens": {"words": 0.4}}},
    ),
    Case(
        data.leakage,
        "leak",
        {"skill": 0.75, "term": {"leak": {"how": "feature", "input": "x"}}},
        {"skill": 0.65},
    ),
    Case(
        data.leakage,
        "leak",
        {
            "skill": 0.95,
            "term": {"leak": {"how": "next_tokens", "input": "x"}},
            "curves": {"attention_ahead/late": 0.5},
        },
        {"curves": {"attention_ahead/late": 0}},
    ),
    Case(
        data.unrelated_labels,
        "memorized_labels",
        {"term": {"linear_skill": 0}, "curves": BAD_VALIDATION},
        {"term": {"linear_skill": 0.05}},
    ),
    # Weights.
    Case(
        weights.identical_units,
        "identical_units",
        {"curves": {"kernel_spread/middle": 0.005}},
        {"curves": {"kernel_spread/middle": 0.02}},
    ),
    Case(
        weights.identical_units,
        "identical_units",
        {"skill": 0, "curves": {"weights/stem/kernel": 0}},
        {"curves": {"weights/stem/kernel": from_step(25, 0, 1)}},
    ),
    Case(
        weights.initial_scale,
        "small_weights",
        {"curves": {"kernel_gain/stem": 0.01, "kernel_gain/late": 0.01}},
        {"curves": {"kernel_gain/head/more": 1, "gradients/head/more/kernel": 1}},
    ),
    Case(
        weights.initial_scale,
        "large_weights",
        {"loss": 0.5 + 4 * FALLING, "curves": {"kernel_gain/middle": 3}},
        {"loss": 0.5 + 2 * FALLING},
    ),
    Case(
        weights.initial_scale,
        "small_weights",
        {"curves": {"kernel_gain/*": 0.2}},
        {"curves": {"kernel_gain/*": 0.25}},
    ),
    Case(
        weights.shrinking_weights,
        "shrinking_weights",
        {"curves": {"kernel_gain/*": 0.4 + 0.6 * FALLING, "losses/weight_decay": 0.01}},
        {"curves": {"kernel_gain/*": 0.6 + 0.4 * FALLING}},
        settings=("optimizer.weight_decay_loss=0.3",),
        overrides=[["optimizer.weight_decay_loss=0.003"], ["optimizer.weight_decay_loss=0"]],
    ),
    Case(
        weights.shrinking_weights,
        "shrinking_weights",
        {
            "curves": {"kernel_gain/*": 0.4 + 0.6 * FALLING},
            "task": {"optimizers": [{"kind": "AdamW", "weight_decay": 10}]},
        },
        {"skill": 0.75},
        settings=("optimizer=adamw", "optimizer.weight_decay=10"),
        overrides=[["optimizer.weight_decay=0.1"], ["optimizer.weight_decay=0"]],
    ),
    Case(
        weights.dropped_outputs,
        "dropped_outputs",
        {
            "curves": gradients_of("head", norm=None),
            "layers": {"head": {"kind": "Dropout", "rate": 0.5}},
        },
        {"curves": gradients_of("head", norm=0.5)},  # It is not behind the last weights.
    ),
    Case(
        weights.heavy_dropout,
        "heavy_dropout",
        {"layers": {"drop": {"kind": "Dropout", "rate": 0.8}}},
        {"layers": {"drop": {"rate": 0.7}}},
        settings=("model.relu_dropout=0.8",),
        overrides=[["model.relu_dropout=0.2"]],
    ),
    Case(
        weights.untrained_layers,
        "untrained_layers",
        {"curves": gradients_of("stem", norm=None)},
        {"curves": {"weights/stem/kernel": None}},  # One layer of four is frozen.
    ),
    Case(
        weights.untrained_layers,
        "untrained_layers",
        {
            "skill": 0.4,
            "curves": gradients_of("stem", "middle", norm=None) | {"weights/*/kernel": None},
        },
        {"skill": 0.6},
        settings=("trainer.freeze=[encoder]", "model.backbone.frozen=true"),
        overrides=[["trainer.freeze=[]", "model.backbone.frozen=false"]],
    ),
    # Activations.
    Case(
        activations.hidden_softmax,
        "hidden_softmax",
        {"layers": {"late": {"kind": "Dense", "activation": "softmax"}}},
        {"layers": {"gate": {"kind": "Multiply"}}},
    ),
    Case(
        activations.saturation,
        "saturation",
        {"curves": {"saturation/late": 0.6}},
        {"curves": {"saturation/late": 0.4}},
    ),
    Case(
        activations.saturation,
        "deep_sigmoids",
        {"layers": with_activation("sigmoid")},
        {"layers": {"stem": {"activation": "relu"}}},
    ),
    Case(
        activations.no_activation,
        "no_activation",
        {"layers": with_activation("linear")},
        {"layers": {"stem": {"activation": "relu"}}},
    ),
    Case(
        activations.dead_output,
        "dead_units",
        {
            "skill": 0.1,
            "term": {"functions": ["relu"], "targets": UNIT_RANGE},
            "curves": {"norms/head": from_step(450, 1, 0)},
        },
        {"curves": {"norms/head": from_step(475, 1, 0)}},
    ),
    Case(activations.sharp_attention_at_the_start, "sharp_attention", attention(25), attention(15)),
    Case(
        activations.sharp_attention,
        "sharp_attention",
        attention(from_step(250, 3, 120)),
        attention(from_step(250, 3, 80)),
    ),
    Case(
        activations.stale_statistics,
        "stale_statistics",
        {"curves": BAD_VALIDATION | {"normalization_gap/late": 0.6}},
        {"curves": {"normalization_gap/late": 0.4}},
        overrides=[["trainer.batch_size=256"]],
    ),
    Case(
        activations.stale_statistics,
        "stale_statistics",
        {
            "curves": BAD_VALIDATION | {"normalization_gap/late": 2},
            "layers": {"late": {"kind": "BatchNormalization", "momentum": 0.999}},
        },
        {"curves": {"eval/losses/total": 0.55}},
        settings=("model=depth_pose", "model.norm_momentum=0.999"),
        overrides=[["model.norm_momentum=0.9"], ["trainer.steps=12000"]],
    ),
    Case(
        activations.recurrent_growth,
        "recurrent_growth",
        {"curves": {"norms/cell/step_3": 90}},  # The first of the four steps has a norm of 10.
        {"curves": {"norms/cell/step_3": 70}},
    ),
    Case(
        activations.recurrent_growth,
        "recurrent_growth",
        {"curves": {"norms/cell/step_3": 900}},
        {"curves": {"norms/cell/step_0/inner_gradient": 1}},
    ),
    # Gradients.
    Case(
        spikes.gradient_spike,
        "gradient_spike",
        {
            "curves": {
                "gradients/global": 1,
                "gradients_max/global": at_step(300, 2, 120),
                "gradients_max_step/global": STEPS - 7,
                "losses_max/total": at_step(300, 1, 9),
            }
        },
        {"curves": {"gradients_max/global": at_step(300, 2, 80)}},
        overrides=[["optimizer.clip_global_norm=3"]],
    ),
    Case(
        spikes.gradient_spike,
        "gradient_spike",
        {"curves": {"gradients/global": at_step(300, 1, 120), "losses_max/total": None}},
        {"curves": {"gradients/global": at_step(300, 1, 80)}},
        settings=("optimizer.clip_global_norm=1",),  # It clips harder already.
    ),
    Case(
        gradients.exploding_gradients,
        "exploding_gradients",
        {"curves": gradients_of("stem", norm=from_step(250, 0.5, 20))},
        {"curves": gradients_of("stem", norm=from_step(250, 0.5, 12))},
        overrides=[LOWER_RATE, ["optimizer.clip_global_norm=4"]],
    ),
    Case(
        gradients.vanishing_gradients,
        "vanishing_gradients",
        {"curves": gradients_of("stem", norm=1e-6)},
        {"curves": gradients_of("stem", norm=2e-5)},
    ),
    Case(
        gradients.no_gradient,
        "no_gradient",
        {"curves": gradients_of("stem", norm=from_step(450, 0.5, 0))},
        {"curves": gradients_of("stem", norm=from_step(475, 0.5, 0))},
    ),
    Case(
        gradients.no_gradient,
        "dead_units",
        {
            "curves": gradients_of("stem", norm=0)
            | {"gradients/middle/kernel": 0, "weights/stem/bias": 0.1}
        },
        {"curves": {"gradients/middle/kernel": 0.5}},
        overrides=[LOWER_RATE],
    ),
    Case(
        gradients.dead_units,
        "dead_units",
        {"skill": 0.4, "curves": {"dead_units/late": 0.85}},
        {"curves": {"dead_units/late": 0.75}},
    ),
    Case(
        gradients.dead_units,
        "dead_units",
        {"skill": 0.4, "curves": {"activations_zeros/late": from_step(250, 0.5, 0.995)}},
        {"curves": {"activations_zeros/late": from_step(250, 0.5, 0.98)}},
        overrides=[LOWER_RATE],
    ),
    # Updates, and the pace of learning.
    Case(
        updates.negative_rate,
        "negative_rate",
        {"loss": 1 + STEPS / 10, "curves": {"optimizer/learning_rate": -0.01}},
        {"curves": {"optimizer/learning_rate": from_step(500, 0.01, -1e-5)}},
    ),
    Case(
        updates.noisy_steps,
        "noisy_steps",
        {"skill": 0.25, "curves": {"examples_seen": STEPS}},
        {"curves": {"examples_seen": 8 * STEPS}},
        settings=("trainer.batch_size=1",),
        overrides=[["trainer.batch_size=32"], LOWER_RATE],
    ),
    Case(
        learning.unfinished,
        "unfinished",
        {"loss": 1 - STEPS / 1500},
        {"loss": 0.55 + 0.45 * np.exp(-STEPS / 200)},  # It falls too, but ever more slowly.
        settings=("trainer.steps=500",),
        overrides=[["trainer.steps=1500"], ["optimizer.learning_rate=0.012"]],
    ),
    Case(
        learning.slow_learning,
        "slow_learning",
        {"skill": 0.2, "curves": {"updates/*/kernel": 4e-4, "optimizer/learning_rate": STEPS}},
        {"curves": {"updates/*/kernel": 2e-3}},
        settings=("schedule.warmup_steps=5000",),
        overrides=[["schedule.warmup_steps=50"]],
    ),
    Case(
        updates.large_updates,
        "large_updates",
        {"curves": {"updates/*/kernel": 0.025}},
        {"curves": {"updates/*/kernel": 0.015}},
        settings=("model=taskonomy_dense", "loss=adversarial", "optimizer.learning_rate=0.05"),
        overrides=[
            ["optimizer.learning_rate=0.005", "optimizer.groups.discriminator.learning_rate=5e-05"]
        ],
    ),
    Case(
        updates.stuck,
        "stuck",
        {"curves": {"updates/late/kernel": 5e-7}, "task": CLIPPED_SGD},
        {"curves": {"updates/late/kernel": 2e-6}},
        settings=("optimizer=sgd", "optimizer.learning_rate=0", "optimizer.clip_global_norm=0.001"),
        overrides=[
            ["optimizer.clip_global_norm=1"],
            ["optimizer.learning_rate=0.0001"],
            ["optimizer=adam", "optimizer.learning_rate=0.006"],
        ],
    ),
    Case(
        learning.slow_learning,
        "slow_learning",
        {"skill": 0.2, "curves": {"updates/*/kernel": 4e-4}},
        {"curves": {"updates/*/kernel": 6e-4}},
        overrides=[RAISE_RATE],
    ),
    Case(
        learning.slow_learning,
        "slow_learning",
        {"curves": {"updates/*/kernel": 6e-4, "optimizer/learning_rate": from_step(100, 1, 1e-3)}},
        {"curves": {"optimizer/learning_rate": from_step(200, 1, 1e-3)}},
        settings=("schedule=exponential", "schedule.decay_steps=10"),
        overrides=[["schedule.decay_steps=500"]],
    ),
    Case(learning.no_learning, "no_learning", {"skill": 0.03}, {"skill": 0.07}),
    Case(
        learning.no_learning,
        "no_learning",
        {"skill": 0, "variables": ["head/kernel"]},
        {"variables": ["head/bias"], "curves": {"kernel_gain/*": None}},  # A constant baseline.
    ),
    Case(
        learning.no_learning,
        "no_learning",
        {"loss": 3 - STEPS / 400},
        {"loss": 3 - STEPS / 200},
        settings=("trainer.epochs=2",),
        overrides=[RAISE_RATE, ["trainer.epochs=6"]],
    ),
    # The loss.
    Case(losses.unbounded_loss, "unbounded_loss", {"loss": -STEPS / 10}, {"loss": -STEPS / 60}),
    Case(
        losses.rising_loss,
        "rising_loss",
        {"loss": from_step(250, 1, 12)},
        {"loss": from_step(250, 1, 8)},
        overrides=[LOWER_RATE],
    ),
    Case(
        spikes.outlying_batch,
        "loss_spike",
        {"skill": 0.99, "curves": {"losses_max/total": at_step(300, 0.1, 25)}},
        {"curves": {"losses_max/total": at_step(300, 0.1, 5)}},
    ),
    Case(
        spikes.outlying_batch,
        "loss_spike",
        {"skill": 0.99, "curves": {"losses_max/total": at_step(300, 0.1, 25)}},
        {"curves": {"losses_max_share/total": 1 / 32}},  # A last batch of one example.
    ),
    Case(
        spikes.loss_spike,
        "loss_spike",
        {"loss": np.full(len(STEPS), 0.5), "curves": {"losses_max/total": at_step(300, 0.6, 1)}},
        {"curves": {"losses_max/total": at_step(300, 0.6, 0.8)}},
    ),
    Case(
        spikes.loss_spike,
        "loss_spike",
        {"loss": at_step(300, 0.5, 1), "curves": {"losses_max/total": None}},
        {"loss": at_step(300, 0.5, 0.6)},
    ),
    Case(
        losses.overfitting,
        "overfitting",
        {"loss": 1 - STEPS / 1000, "curves": {"eval/losses/total": from_step(300, 0.7, 0.9)}},
        {"curves": {"eval/losses/total": from_step(300, 0.7, 0.75)}},
        overrides=[["trainer.patience=2"], ["optimizer.weight_decay_loss=0.001"]],
    ),
    # The balance between terms.
    Case(
        balance.one_player_wins,
        "one_player_wins",
        {
            "curves": {
                "losses/discriminator_real": 0.03 + 0.7 * FALLING,
                "losses/fooling": 3 - 2 * FALLING,
            },
            "task": {"has_players": True},
        },
        {"curves": {"losses/fooling": 1.8 - 0.8 * FALLING}},
        settings=("model=taskonomy_dense", "loss=adversarial"),
        overrides=[["optimizer.groups.discriminator.learning_rate=5e-05"]],
    ),
    Case(
        balance.vanished_term,
        "vanished_term",
        {"skill": 0.2, "curves": {"losses/explainability": 0.01 + FALLING}},
        {"curves": {"losses/explainability": 0.03 + FALLING}},
        settings=("model=depth_pose",),
        overrides=[["loss.explainability=0.02"]],
    ),
    Case(
        balance.vanished_term,
        "vanished_term",
        {"curves": UNSEEN_TARGETS | {"losses/commitment": FALLING, "norms_spread/embedding": 0.04}},
        {"curves": {"norms_spread/embedding": 0.06}},
    ),
    Case(
        balance.vanished_term,
        "vanished_term",
        {"curves": UNSEEN_TARGETS | {"losses/kl_loss": 0.003 + 0.05 * FALLING}},
        {"curves": {"losses/kl_loss": 0.008 - 0.007 * FALLING}},  # It only has a small weight.
    ),
    Case(
        balance.one_player_wins,
        "one_player_wins",
        {
            "curves": {"losses/critic": 1e-4 + 0.5 * FALLING, "losses/fooling": 1 - 0.3 * FALLING},
            "task": {"has_players": True},
        },
        {"curves": {"losses/critic": 0.02 + 0.5 * FALLING}},
        overrides=[LOWER_RATE],
    ),
    Case(
        balance.starved_head,
        "starved_head",
        {
            "curves": {"losses_sampled/side": 0.9, "losses_constant/side": 1}
            | gradients_of("late", norm=0.005),
            "task": {"terms": {"total": term_of("head"), "side": term_of("late")}},
        },
        {"curves": gradients_of("late", norm=0.02)},
    ),
    Case(
        balance.depth_collapse,
        "depth_collapse",
        {"curves": {"norms/disparity/spread": from_step(250, 0.2, 0.008)}},
        {"curves": {"norms/disparity/spread": from_step(250, 0.2, 0.012)}},
        settings=("model=depth_pose", "loss.smoothness=1000"),
        overrides=[["loss.smoothness=0.05"]],
    ),
    Case(
        balance.embedding_collapse,
        "embedding_collapse",
        {"skill": 0.2, "curves": {"norms_spread/embedding": from_step(250, 0.7, 0.04)}},
        {"curves": {"norms_spread/embedding": from_step(250, 0.7, 0.06)}},
    ),
    Case(
        examples.dominant_examples,
        "dominant_examples",
        {"example_losses": [800] * 6 + [0.1] * 4794},
        {"example_losses": [100] * 6 + [0.001] * 4794},  # All but a few hard ones are learnt.
    ),
    Case(
        examples.dominant_examples,
        "dominant_examples",
        {"example_losses": [1e5] + [0.1] * 999},
        {"example_losses": [1e5, 500, 100, 30, 10, 1] + [0.1] * 994},  # A heavy tail.
    ),
]


@functools.cache
def config_of(*overrides):
    return Composer().compose(overrides, with_inputs=False).config.model_dump()


def own_findings(case, folder, arguments, **more):
    """Those of the case's kind that its rule gives, and those that the whole diagnosis keeps."""
    run = history(folder, **arguments, **more)
    with np.errstate(all="ignore"):
        of_the_rule = case.rule(read_evidence(run))
    return [[f for f in found if f.kind == case.kind] for found in (of_the_rule, diagnose(run))]


def test_every_rule_is_applied_and_each_of_its_kinds_has_a_case():
    names = [module.name for module in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}.")]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    assert {value for value in values if isinstance(value, Rule)} == set(RULES)
    declared = {f"{rule.check.__name__}-{kind}" for rule in RULES for kind in rule.kinds}
    assert declared == {str(case) for case in CASES if case.fires and case.near_miss}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_history_has_the_finding_and_its_remedies_compose(tmp_path, case):
    config = config_of(*case.settings)
    (of_the_rule,), (kept, *_) = own_findings(case, tmp_path / "run", case.fires, config=config)
    remedies = kept.remedies or of_the_rule.remedies  # An effect gives no advice of its own.
    assert remedies and all(remedy.sentence.endswith(".") for remedy in remedies)
    assert [remedy.overrides for remedy in remedies if remedy.overrides] == case.overrides
    before = flatten(config)
    for overrides in case.overrides:
        after = flatten(config_of(*case.settings, *overrides))
        for key in (override.partition("=")[0] for override in overrides):
            key = key if key in before else f"choices.{key}"
            assert after[key] != before[key]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_near_miss_does_not_have_it(tmp_path, case):
    assert own_findings(case, tmp_path / "run", merged(case.fires, case.near_miss)) == [[], []]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.check.__name__)
def test_in_a_watched_run_a_rule_reads_all_it_declares_and_overrides_nothing(
    tmp_path, monkeypatch, rule
):
    read, check = set(), Curves._check_readable

    def note(curves, tag):
        check(curves, tag)
        if curves.readable is rule.reads:
            read.update([tag, tag.partition("/")[0]])

    monkeypatch.setattr(Curves, "_check_readable", note)
    for index, case in enumerate(case for case in CASES if case.rule == rule):
        of_the_rule, kept = own_findings(case, tmp_path / str(index), case.fires, watched=True)
        assert of_the_rule and kept
        assert not any(r.overrides for found in of_the_rule + kept for r in found.remedies)
    assert set(rule.reads) <= read


def test_a_rule_cannot_read_a_tag_or_give_a_kind_that_it_does_not_declare(tmp_path):
    evidence = read_evidence(history(tmp_path / "run", curves={"saturation/late": 0.9}))
    with pytest.raises(LookupError, match="reads saturation"):
        replace(activations.saturation, reads=("norms",))(evidence)
    with pytest.raises(ValueError, match="gave the kind saturation"):
        replace(activations.saturation, kinds=("deep_sigmoids",))(evidence)


@pytest.mark.parametrize(("functions", "kinds"), [([], ["not_probabilities"]), (["relu"], [])])
def test_logits_for_probabilities_are_a_mistake_even_if_the_task_is_learnt(
    tmp_path, functions, kinds
):
    run = history(tmp_path / "run", skill=0.99, term=SPARSE | {"functions": functions})
    assert [found.kind for found in diagnose(run)] == kinds
