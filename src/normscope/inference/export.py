"""A SavedModel that needs nothing but TensorFlow: raw inputs in, named values out."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from normscope.data.bit_depth import FULL_DEPTH
from normscope.files import new_folder_at
from normscope.interface import Tensors
from normscope.serving.ops import to_eight_bits
from normscope.serving.predictor import Predictor


def export(
    path: Path,
    values_of: Callable[[Tensors], Tensors],
    state: Sequence[Any],
    predictor: Predictor,
) -> Path:
    """`state` is all that `values_of` reads: variables and lookup tables."""
    module, signature = tf.Module(), predictor.signature()
    module.weights, module.preprocessor = list(state), predictor.preprocessor()

    def serve(**raw: Any) -> Tensors:
        batch = module.preprocessor(raw)
        try:
            whole = tf.function(values_of, autograph=False).get_concrete_function(batch)
        except (TypeError, ValueError):  # The model needs to know its batch size.
            return _one_at_a_time(values_of, batch)
        return whole(batch)

    specs = {name: tf.TensorSpec(s.shape, s.dtype, name) for name, s in signature.items()}
    module.serve = tf.function(serve, autograph=False)
    signatures = {"serving_default": module.serve.get_concrete_function(**specs)}
    bit_depth = predictor.data.get("bit_depth") or FULL_DEPTH
    if bit_depth < FULL_DEPTH:  # A caller could not guess this scale.
        images = [name for name, spec in specs.items() if spec.dtype == tf.uint8]

        def serve_uint16(**raw: Any) -> Tensors:
            return module.serve(**raw | {n: to_eight_bits(raw[n], bit_depth) for n in images})

        deep = specs | {name: tf.TensorSpec(specs[name].shape, tf.uint16, name) for name in images}
        module.serve_uint16 = tf.function(serve_uint16, autograph=False)
        signatures["serve_uint16"] = module.serve_uint16.get_concrete_function(**deep)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with new_folder_at(path) as scratch:
        tf.saved_model.save(module, str(scratch), signatures, options)
    return path


def tables_in(model: keras.Layer) -> list[Any]:
    """Those of its lookup layers, and any that it has made with `tf.lookup`."""
    parts = tf.train.TrackableView(model).descendants()
    return [p for p in parts if isinstance(p, tf.saved_model.experimental.TrackableResource)]


def _one_at_a_time(function: Callable[[Tensors], Tensors], batch: Tensors) -> Tensors:
    @tf.function(autograph=False)
    def of_one(example: Tensors) -> Tensors:
        values = function({name: value[None] for name, value in example.items()})
        return {name: value[0] for name, value in values.items()}

    specs = {name: tf.TensorSpec(value.shape[1:], value.dtype) for name, value in batch.items()}
    traced = of_one.get_concrete_function(specs)
    gives = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
    return tf.map_fn(traced, batch, fn_output_signature=gives)
