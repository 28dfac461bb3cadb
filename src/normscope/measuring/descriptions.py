"""Describing a model's layers and its optimizers."""

import keras

from normscope.internals.keras import has_bare_ops
from normscope.runs.task import Layer, Optimizer


def describe_optimizer(optimizer: keras.Optimizer, clipping: float | None = None) -> Optimizer:
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return Optimizer(
        kind=type(optimizer).__name__,
        weight_decay=optimizer.weight_decay or 0.0,
        clipping=clipping or optimizer.global_clipnorm or optimizer.clipnorm or optimizer.clipvalue,
    )


def is_custom(layer: keras.Layer) -> bool:
    """Keras' own layers keep finite values and gradients finite, short of an overflow."""
    parts = [type(layer), getattr(layer, "activation", None) or keras.activations.linear]
    modules = [getattr(part, "__module__", None) or "" for part in parts]
    is_from_keras = all(module.startswith("keras.") for module in modules)
    return not is_from_keras or isinstance(layer, keras.layers.Lambda) or has_bare_ops(layer)


def describe_layer(layer: keras.Layer) -> Layer:
    activation = getattr(layer, "activation", None)
    regularizers = [layer.activity_regularizer, *(weight.regularizer for weight in layer.weights)]
    is_dropout = isinstance(layer, keras.layers.Dropout | keras.layers.GaussianDropout)
    is_batch_norm = isinstance(layer, keras.layers.BatchNormalization)
    rate = layer.rate if is_dropout else getattr(layer, "dropout", None)
    return Layer(
        kind=type(layer).__name__,
        activation=getattr(activation, "__name__", type(activation).__name__)
        if activation
        else None,
        is_custom=is_custom(layer),
        rate=rate if isinstance(rate, float) else None,
        momentum=layer.momentum if is_batch_norm else None,
        is_regularized=any(regularizer is not None for regularizer in regularizers),
    )
