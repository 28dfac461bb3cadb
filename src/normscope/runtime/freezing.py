"""Running the parts of a model that do not train as frozen encoders."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from normscope.config.components import spec_of
from normscope.interface import (
    DataSource,
    Encoder,
    FrozenEncoder,
    HasBackbone,
    HasTextEncoder,
    Tensor,
)
from normscope.runtime.network import Network


def offer_frozen_encoders(network: Network, data: DataSource) -> None:
    """The data may then serve their features, computed once."""
    backbone = frozen_backbone(network)
    if backbone:
        data.precompute(backbone)
    text: Any = network.built.text_encoder if isinstance(network.built, HasTextEncoder) else None
    if _never_changes(text, network):
        settings = network.config.model.get("text_encoder", {}) | {"weights": None}
        data.precompute_text(_frozen(text, [settings], text.weights))


def frozen_backbone(network: Network) -> FrozenEncoder | None:
    """The model's `backbone`, if it has one and its features can never change.

    Features replace the images in a batch, so a loss that takes `image` rules them out, as does a
    model that `needs_images`.
    """
    if "image" in spec_of(network.config.loss).takes:
        return None
    if getattr(network.built, "needs_images", False):
        return None
    backbone: Any = network.built.backbone if isinstance(network.built, HasBackbone) else None
    if not _never_changes(backbone, network):
        return None
    settings: list[Any] = [_backbone_settings(network)]
    if not type(backbone).__module__.startswith("normscope.") and "image" in network.batch_shapes:
        settings.append(_signature(backbone, network.batch_shapes["image"]))
    frozen = _frozen(backbone, settings, backbone.weights)
    return replace(frozen, has_one_scale=getattr(backbone, "has_one_scale", False))


def frozen_encoder(network: Network) -> FrozenEncoder | None:
    """The model's `encode`, for other runs to transfer from."""
    model = network.built
    if not isinstance(model, Encoder) or model.backbone is None:
        return None
    return _frozen(model.encode, [_backbone_settings(network), "encode"], network.weights.values())


def _never_changes(layer: keras.Layer | None, network: Network) -> bool:
    if layer is None or not getattr(layer, "weights", ()) or layer.trainable:
        return False
    return set(map(id, layer.weights)).isdisjoint(map(id, network.trainable.values()))


def _signature(backbone: keras.Layer, shape: list[int]) -> str:
    """A number that an edit of the user's code changes, so that no cache serves old features."""
    random = np.random.default_rng(0)
    image = random.integers(256, size=(1, *shape), dtype=np.uint8)
    features = np.asarray(backbone(tf.constant(image)), np.float32).ravel()
    return f"{features @ random.normal(size=features.size):.4g}"


def _backbone_settings(network: Network) -> dict[str, Any]:
    """Stored runs hold keys that were made from these, so they must stay as they are."""
    model = network.config.model
    hashed = spec_of(model).hashed_settings
    settings = json.loads(hashed) if hashed else model.get("backbone", model)
    return {key: value for key, value in settings.items() if key != "weights"}


def _frozen(
    function: Callable[[Tensor], Tensor], settings: list[Any], weights: Iterable[keras.Variable]
) -> FrozenEncoder:
    """Layers that `function` calls are in inference mode, since nothing says otherwise."""
    precision = keras.config.dtype_policy().name
    digest = hashlib.sha256(json.dumps([*settings, precision], sort_keys=True).encode())
    for weight in weights:
        digest.update(weight.numpy().tobytes())
    forward = tf.function(lambda images: function(images), autograph=False)
    return FrozenEncoder(digest.hexdigest(), lambda images: np.asarray(forward(images), np.float32))
