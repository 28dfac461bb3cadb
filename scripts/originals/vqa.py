"""Reading a reference folder that tensor2tensor's VQA models produced."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from normscope.errors import UserError
from normscope.families.vqa.losses import AnnotatorCrossEntropy
from normscope.interface import Arrays

_RENAMED = {
    "hidden_size": "hidden_dim",
    "filter_size": "filter_dim",
    "num_heads": "num_heads",
    "scale_dotproduct": "scale_attention",
    "num_rec_steps": "num_steps",
    "recurrence_type": "recurrence",
    "add_step_timing_signal": "step_signal",
    "couple_carry_transform_gates": "highway_coupled",
    "add_ffn_unit_to_the_transition_function": "gru_ffn",
    "act_epsilon": "act_epsilon",
    "max_question_length": "max_question_length",
    "attn_dim": "attention_dim",
    "num_glimps": "num_glimpses",
    "num_mlp_layers": "num_mlp_layers",
    "mlp_dim": "mlp_dim",
    "mlp_size": "mlp_dim",
    "image_feat_preprocess_proj": "project_regions",
    "image_feat_encode": "encode_regions",
    "multimodal_combine": "combine",
}
_ZERO_MEANS_NULL = {
    "image_feat_size": "region_dim",
    "image_hidden_size": "image_hidden_dim",
    "image_filter_size": "image_filter_dim",
}
# No published setting changes these, so the models have no key for them.
_FIXED = {
    "norm_type": "layer",
    "norm_epsilon": 1e-6,
    "layer_preprocess_sequence": "n",
    "layer_postprocess_sequence": "da",
    "num_inrecurrence_layers": 1,
    "add_position_timing_signal": True,
    "step_timing_signal_type": "learned",
    "add_or_concat_timing_signal": "add",
    "gate_ffn_layer": "dense",
}


def overrides(hparams: Mapping[str, Any]) -> list[str] | None:
    if not str(hparams.get("model")).startswith("vqa_"):
        return None
    settings = [f"model.{k}={json.dumps(v)}" for k, v in model_settings(hparams).items()]
    return [f"model={hparams['model']}", *settings]


def without_model(case: Arrays) -> None:
    """Every VQA folder has a model."""


def model_settings(hparams: Mapping[str, Any]) -> dict[str, Any]:
    """Our `model` keys for the original's hyperparameters."""
    for key, value in _FIXED.items():
        if hparams.get(key, value) != value:
            raise UserError(f"hparams.json has {key}={hparams[key]}, but only {value} is built.")
    settings = {ours: hparams[key] for key, ours in _RENAMED.items() if key in hparams}
    settings |= {ours: hparams[k] or None for k, ours in _ZERO_MEANS_NULL.items() if k in hparams}
    settings["scale_embedding"] = hparams["multiply_embedding_mode"] == "sqrt_depth"
    for key in ("num_encoder_layers", "num_decoder_layers"):
        if key in hparams:
            settings[key] = hparams[key] or hparams["num_hidden_layers"]
    if "rnn_type" in hparams:
        settings["lstm_layer_norm"] = hparams["rnn_type"] == "lstm_layernorm"
    if "gates_inputs" in hparams:
        settings["highway_gate_inputs"] = "".join(c for c in "sti" if c in hparams["gates_inputs"])
    if hparams.get("mix_with_transformer") == "before_ut":
        settings["mix_before_layers"] = hparams["num_mixedin_layers"]
    if hparams.get("recurrence_type") == "act":
        settings["num_steps"] = hparams["act_max_steps"]
    return settings


def batch(case: Arrays) -> Arrays:
    names = {"regions": "image_features", "question": "question", "answers": "answers"}
    return {ours: case[f"input/{name}"] for ours, name in names.items()}


def extras(case: Arrays, ours: Arrays, model: Any) -> Arrays:
    """The reference arrays that are neither outputs, norms, the total loss nor gradients."""
    inputs, outputs = batch(case), {"logits": ours["output/logits"]}
    smoothed = AnnotatorCrossEntropy(label_smoothing=0.1)(inputs, outputs, True)["cross_entropy"]
    answers = inputs["answers"]
    votes = (answers == outputs["logits"].argmax(axis=-1)[:, None]) & (answers != 0)
    return {
        "extra/loss_smoothing_0.1": np.asarray(smoothed.total / max(smoothed.count, 1)),
        "extra/match3": np.minimum(votes.sum(axis=-1) / 3, 1),
    }
