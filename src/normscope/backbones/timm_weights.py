"""ImageNet weights for ResNets, from timm's safetensors files. No PyTorch is needed."""

import re
from pathlib import Path

import keras
from safetensors import SafetensorError
from safetensors.numpy import load_file

from normscope.data.hub import download
from normscope.errors import UserError
from normscope.measuring.naming import named_weights

_REPOSITORY = "timm/resnet{}.a1_in1k"
_COMMITS = {  # By depth. The others are taken as they stand on first use.
    18: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    34: "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    50: "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_LEAVES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_KERNEL_AXES = {4: (2, 3, 1, 0), 2: (1, 0)}


def load_timm_resnet(resnet: keras.Layer, depth: int, source: str) -> None:
    """`source` is "imagenet", for timm's weights on Hugging Face, or the path of such a file."""
    path = Path(source)
    if source == "imagenet":
        advice = "Fetch it elsewhere, and set model.backbone.weights to that file."
        path = download(_REPOSITORY.format(depth), "model.safetensors", _COMMITS.get(depth), advice)
    try:
        stored = load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise UserError(
            f"model.backbone.weights: {path} should be a safetensors file of timm's "
            f"ResNet-{depth}, but cannot be read as one ({error})."
        ) from None
    for name, variable in named_weights(resnet).items():
        key = _timm_name(name)
        array = stored.get(key)
        if array is not None:
            array = array.transpose(_KERNEL_AXES.get(array.ndim))
        if array is None or array.shape != tuple(variable.shape):
            found = "is missing" if array is None else f"has shape {list(array.shape)}"
            raise UserError(
                f"model.backbone.weights: {path} is not timm's ResNet-{depth}. Its {key} {found}, "
                f"where {list(variable.shape)} is needed."
            )
        variable.assign(array.astype("float32"))


def _timm_name(name: str) -> str:
    """`layer2_0/conv1/norm/gamma` is timm's `layer2.0.bn1.weight`."""
    layer, _, leaf = name.rpartition("/")
    layer = layer.replace("shortcut/conv", "downsample/0").replace("shortcut/norm", "downsample/1")
    layer = re.sub(r"conv(\d)/norm", r"bn\1", layer).removesuffix("/conv")
    return f"{re.sub('[/_]', '.', layer)}.{_LEAVES[leaf]}"
