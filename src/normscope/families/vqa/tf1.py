"""The names that tensor2tensor gave to the VQA models' variables."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from normscope.errors import UserError, some_of
from normscope.families.vqa.vocabulary import PADDING, UNKNOWN, Vocabulary
from normscope.interface import Arrays
from normscope.patterns import rewritten

Shapes = Mapping[str, tuple[int, ...]]

_ROOTS = {
    "AttentionVqa": "vqa_attention_baseline",
    "SelfAttentionVqa": "vqa_self_attention",
    "CombinedVqa": "vqa_combined_self_attention",
    "IterativeVqa": "vqa_iterative_combined_self_attention",
    "RecurrentVqa": "vqa_recurrent_self_attention",
}
_PRE = "layer_prepostprocess"

# Applied in order to our name. Shared by all five models, after each one's own rules.
_BLOCK_RULES = (
    (r"^region_projection/", "dense/"),
    (r"self_norm/", f"self_attention/{_PRE}/layer_norm/"),
    (r"cross_norm/", f"encdec_attention/{_PRE}/layer_norm/"),
    (r"ffn_norm/", f"ffn/{_PRE}/layer_norm/"),
    (r"cross_attention/", "encdec_attention/"),
    (r"_attention/(?=query|key|value|output)", "_attention/multihead_attention/"),
    (r"/(q|k|v)(uery|ey|alue)/", r"/\1/"),
    (r"multihead_attention/output/", "multihead_attention/output_transform/"),
    (r"ffn/inner/", "ffn/conv1/"),
    (r"ffn/outer/", "ffn/conv2/"),
    (r"coder/norm/", f"coder/{_PRE}/layer_norm/"),
    (r"^mlp_(\d+)/", r"mlp/dense_\1/"),
    (r"(dense|layer_norm|prepostprocess)_0/", r"\1/"),
    (r"(layer_norm|l2_norm)(_\d+)?/gamma", r"\1\2/\1_scale"),
    (r"(layer_norm|l2_norm)(_\d+)?/beta", r"\1\2/\1_bias"),
)


def describe(model: Mapping[str, Any], shapes: Shapes) -> tuple[dict[str, Any], Arrays]:
    """Reads the data's sizes off a checkpoint, and makes a batch to build the model with."""
    root = _root(model)
    own = {name.removeprefix(f"{root}/"): s for name, s in shapes.items() if name.startswith(root)}
    words, answers = (_size_in_name(kind, own) for kind in ("symbol", "class_label"))
    first_layers = ("dense/kernel", "l2_norm/l2_norm_scale", "layer_norm/layer_norm_scale")
    widths = [own[f"body/{name}"][0] for name in first_layers if f"body/{name}" in own]
    if words is None or answers is None:
        raise UserError(
            f"This model's variables should lie under {root}/, but the checkpoint has "
            f"{some_of(sorted({name.split('/')[0] for name in shapes}))}. Is model= the right one?"
        )
    width = widths[0] if widths else model.get("image_hidden_dim") or model["hidden_dim"]
    batch: Arrays = {
        "regions": np.ones((2, 2, width), np.float32),
        "question": np.ones((2, 2), np.int32),
    }
    return {"vocab_size": words, "num_answers": answers}, batch


def source_name(model: Mapping[str, Any], sizes: Mapping[str, Any], name: str) -> str:
    """The checkpoint's name for our variable `name`."""
    root, width = _root(model), model["hidden_dim"]
    if name == "embedding/table":
        folder = "shared" if "recurrence" in model else "input_emb"
        return f"{root}/symbol_modality_{sizes['vocab_size']}_{width}/{folder}/weights"
    if name.startswith("head/"):
        folder = f"class_label_modality_{sizes['num_answers']}_{width}"
        return f"{root}/{folder}/{folder}/dense/{name.removeprefix('head/')}"
    return f"{root}/body/{rewritten(name, (*_own_rules(model), *_BLOCK_RULES))}"


def assets(files: Mapping[str, list[str]], sizes: Mapping[str, Any]) -> dict[str, Any]:
    """The vocabulary, from the lines of the original's `words` and `answers` files."""
    if set(files) != {"words", "answers"}:
        raise UserError(f"--asset names {some_of(files)}, but should name words and answers.")
    listed = [word for word in files["words"] if word not in ("<pad>", "<EOS>", "UNK")]
    words = [PADDING, "<end>", *listed, UNKNOWN]
    for name, found, size in (
        ("words", len(words), sizes["vocab_size"]),
        ("answers", len(files["answers"]), sizes["num_answers"]),
    ):
        if found != size:
            raise UserError(f"--asset {name} gives {found} ids, but the checkpoint has {size}.")
    return {"vocabulary": asdict(Vocabulary(words, files["answers"], len(words) - 1, "whitespace"))}


def _root(model: Mapping[str, Any]) -> str:
    return _ROOTS[model["_target_"].rpartition(".")[2]]


def _size_in_name(kind: str, shapes: Shapes) -> int | None:
    found = (re.match(rf"{kind}_modality_(\d+)_\d+/", name) for name in shapes)
    return next((int(match[1]) for match in found if match), None)


def _own_rules(model: Mapping[str, Any]) -> list[tuple[str, Any]]:
    root = _root(model)
    if root == "vqa_attention_baseline":
        kind = "layer_norm_basic_lstm_cell" if model["lstm_layer_norm"] else "basic_lstm_cell"
        cell = f"encoder/rnn/{'lstm_cell' if model.get('lstm_peepholes') else kind}"
        return [
            (r"^region_norm/", "l2_norm/"),
            (r"^lstm/gates/", f"{cell}/"),
            (r"^lstm/w_", f"{cell}/w_"),
            (r"^lstm/(\w+)_norm/", rf"{cell}/\1/"),
            (r"^region_key/", "attn/image_proj/"),
            (r"^question_key/", "attn/query_proj/"),
            (r"^glimpses/", "attn/h_proj/"),
        ]
    if root == "vqa_self_attention":
        return [
            (r"^region_norm/", "layer_norm/"),
            (r"^attention/", "attn/"),
            (r"^mlp_norm_(\d+)/", r"mlp/layer_norm_\1/"),
        ]
    if root == "vqa_recurrent_self_attention":
        return _recurrent_rules(model)
    step = "step/" if "iterative" in root else ""
    return [(r"^encoder/", f"{step}image_question_encoder/"), (r"^decoder/", f"{step}decoder/")]


def _recurrent_rules(model: Mapping[str, Any]) -> list[tuple[str, Any]]:
    def carry_norm(match: re.Match[str]) -> str:
        """The carry gate's norms are numbered on from the transform gate's."""
        return f"/{_PRE}_{int(match[1]) + len(model['highway_gate_inputs'])}/layer_norm/"

    return [
        (r"/block/", "/" if model["recurrence"] == "gru" else "/rec_layer_0/"),
        (r"/mix_(\d+)/", r"/before_ut_layer_\1/"),
        (r"/step_signal", "/layer_embedding"),
        (r"/transform/norm_(\d)/", rf"/{_PRE}_\1/layer_norm/"),
        (r"/carry/norm_(\d)/", carry_norm),
        (r"/(transform|carry)/gate/", r"/\1/"),
        (r"/input_norm/", f"/{_PRE}/layer_norm/"),
        (r"/state_norm/", f"/{_PRE}_1/layer_norm/"),
        (r"/(update|reset|candidate)/", r"/gru/\1/"),
        (r"/halting/", "/sigmoid_activation_for_pondering/dense/"),
        (r"^(\w+coder)/(?!norm/)", rf"\1/universal_transformer_{model['recurrence']}/"),
    ]
