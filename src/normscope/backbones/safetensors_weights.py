"""Pretrained weights as timm and the `transformers` library save them. No PyTorch is needed."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
from safetensors import SafetensorError
from safetensors.numpy import load_file

from normscope.data.hub import model_file
from normscope.data.text import read_json
from normscope.errors import UserError
from normscope.interface import Array
from normscope.measuring.naming import named_weights

_TIMM_REPOSITORY = "timm/resnet{}.a1_in1k"
_TIMM_COMMITS = {  # By depth. The others are resolved when a run starts.
    18: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    50: "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_TIMM_LEAVES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_VIT_ATTENTION = {
    **{f"attention/{part}": f"attention.attention.{part}" for part in ("query", "key", "value")},
    "attention/output": "attention.output.dense",
}
_VIT_ENDS = {
    "patches": "embeddings.patch_embeddings.projection",
    "tokens/class_token": "embeddings.cls_token",
    "tokens/positions": "embeddings.position_embeddings",
    "norm": "layernorm",
}
_MLP = {"mlp_in": "intermediate.dense", "mlp_out": "output.dense"}
# By model type, from our layers or variables to theirs. A block's parts stand without the block.
_NAMES = {
    "vit": {
        **_VIT_ENDS,
        **_VIT_ATTENTION,
        **_MLP,
        "attention_norm": "layernorm_before",
        "mlp_norm": "layernorm_after",
    },
    "dinov2": {
        **_VIT_ENDS,
        **_VIT_ATTENTION,
        "attention_norm": "norm1",
        "attention_scale/gamma": "layer_scale1.lambda1",
        "mlp_norm": "norm2",
        "mlp_in": "mlp.fc1",
        "mlp_out": "mlp.fc2",
        "mlp_scale/gamma": "layer_scale2.lambda1",
    },
    "bert": {
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "segments": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
        **{f"attention/{part}": f"attention.self.{part}" for part in ("query", "key", "value")},
        "attention/output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        **_MLP,
        "mlp_norm": "output.LayerNorm",
    },
}
_MOST_PADDING = 128  # Some word tables are rounded up to a multiple of this.
_KERNEL_AXES = {4: (2, 3, 1, 0), 2: (1, 0)}
# Our keys, and what config.json calls them.
_SETTINGS = {
    "hidden_dim": "hidden_size",
    "filter_dim": "intermediate_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "norm_epsilon": "layer_norm_eps",
    "patch_size": "patch_size",
    "pretrained_size": "image_size",
    "max_positions": "max_position_embeddings",
}
_ONLY_VARIANT = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "use_swiglu_ffn": False,
}


def timm_source(depth: int, commit: str | None) -> str:
    """On Hugging Face, where the weights called "imagenet" are."""
    return f"{_TIMM_REPOSITORY.format(depth)}@{commit or _TIMM_COMMITS.get(depth, 'main')}"


def load_timm_resnet(resnet: keras.Layer, depth: int, source: str, commit: str | None) -> None:
    """`source` is "imagenet", or the path of timm's model.safetensors or of its folder."""
    key, path = "model.backbone.weights", Path(source)
    if source == "imagenet":
        path = model_file(key, timm_source(depth, commit), "model.safetensors")
    elif path.is_dir():
        path = model_file(key, source, "model.safetensors")
    _load(resnet, path, key, f"timm's ResNet-{depth}", _timm_name)


def load_transformers_weights(
    encoder: keras.Layer, source: str, model_type: str, settings: Mapping[str, Any]
) -> None:
    """`settings` are the keys that must agree with config.json. Adapters stay as they are."""
    section = f"model.{encoder.name}"
    _check_settings(section, source, model_type, settings)
    path = model_file(f"{section}.weights", source, "model.safetensors")
    key_of = partial(_transformers_name, model_type)
    _load(encoder, path, f"{section}.weights", f"this {model_type} encoder", key_of)


def _load(
    layer: keras.Layer, path: Path, setting: str, what: str, key_of: Callable[[str], str]
) -> None:
    """`key_of` maps our variables' names to the file's. `setting` and `what` are for messages."""
    try:
        stored = {_plain_name(key): array for key, array in load_file(path).items()}
    except (SafetensorError, OSError, TypeError) as error:
        raise UserError(
            f"{setting}: {path} should be a safetensors file of {what} in float32 or float16, but "
            f"cannot be read as one ({error})."
        ) from None
    for name, variable in named_weights(layer).items():
        if "_lora/" in name:
            continue
        key = key_of(name)
        array = _in_our_layout(name, stored[key], variable.shape) if key in stored else None
        if array is None or array.shape != tuple(variable.shape):
            found = "is missing" if array is None else f"has shape {list(array.shape)}"
            raise UserError(
                f"{setting}: {path} does not fit {what}. Its {key} {found}, where "
                f"{list(variable.shape)} is needed."
            )
        variable.assign(array.astype("float32"))


def _check_settings(section: str, source: str, model_type: str, own: Mapping[str, Any]) -> None:
    path = model_file(f"{section}.weights", source, "config.json")
    theirs = read_json(path)
    if not isinstance(theirs, dict) or "model_type" not in theirs:
        raise UserError(f"{path} should be the config of a transformers model, with a model_type.")
    for key, wanted in {"model_type": model_type, **_ONLY_VARIANT}.items():
        if theirs.get(key, wanted) != wanted:
            raise UserError(
                f"{section}.weights: {source} has the {key} {theirs[key]}, but this encoder is "
                f"built for {wanted}."
            )
    if "mlp_ratio" in theirs and "hidden_size" in theirs:
        theirs["intermediate_size"] = int(theirs["hidden_size"] * theirs["mlp_ratio"])
    changes = [
        f"{section}.{key}={theirs[_SETTINGS[key]]}"
        for key, value in own.items()
        if theirs.get(_SETTINGS[key], value) != value
    ]
    if changes:
        raise UserError(
            f"{section}.weights: {source} has other sizes than the config. Add {' '.join(changes)}"
        )


def _plain_name(key: str) -> str:
    """A model with a head has a prefix, and the oldest files name a norm's variables otherwise."""
    key = re.sub(rf"^({'|'.join(_NAMES)})\.", "", key)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key))


def _timm_name(name: str) -> str:
    """`layer2_0/conv1/norm/gamma` is timm's `layer2.0.bn1.weight`."""
    layer, _, leaf = name.rpartition("/")
    layer = layer.replace("shortcut/conv", "downsample/0").replace("shortcut/norm", "downsample/1")
    layer = re.sub(r"conv(\d)/norm", r"bn\1", layer).removesuffix("/conv")
    return f"{re.sub('[/_]', '.', layer)}.{_TIMM_LEAVES[leaf]}"


def _transformers_name(model_type: str, name: str) -> str:
    """`block1/mlp_in/kernel` is `encoder.layer.0.intermediate.dense.weight`."""
    names, prefix = _NAMES[model_type], ""
    in_block = re.fullmatch(r"block(\d+)/(.*)", name)
    if in_block:
        prefix, name = f"encoder.layer.{int(in_block[1]) - 1}.", in_block[2]
    if name in names:
        return prefix + names[name]
    layer, _, leaf = name.rpartition("/")
    return f"{prefix}{names[layer]}.{'bias' if leaf in ('bias', 'beta') else 'weight'}"


def _in_our_layout(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    if name.endswith("kernel"):
        return array.transpose(_KERNEL_AXES.get(array.ndim))
    is_padded = name == "words/table" and len(array) - shape[0] < _MOST_PADDING
    if is_padded or name == "segments/table":  # Rows that no id reaches are left out.
        return array[: shape[0]]
    return array
