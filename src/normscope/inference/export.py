"""A SavedModel that needs nothing but TensorFlow: raw inputs in, named values out."""

import re
from collections.abc import Callable, Sequence
from keyword import iskeyword
from pathlib import Path
from typing import Any

import tensorflow as tf

from normscope.data.bit_depth import FULL_DEPTH
from normscope.errors import UserError
from normscope.files import new_folder_at
from normscope.interface import Tensors
from normscope.internals.tensorflow import owner_of
from normscope.serving.ops import to_eight_bits
from normscope.serving.predictor import Predictor


def export(
    path: Path,
    values_of: Callable[[Tensors], Tensors],
    variables: Sequence[Any],
    predictor: Predictor,
) -> Path:
    module, signature = tf.Module(), predictor.signature()
    module.weights, module.preprocessor = list(variables), predictor.preprocessor()
    keys = {_argument_name(key): key for key in signature}
    if len(keys) < len(signature):
        alike = [key for key in signature if keys[_argument_name(key)] != key]
        raise UserError(
            f"The inputs {alike[0]} and {keys[_argument_name(alike[0])]} would both be called "
            f"{_argument_name(alike[0])} in a SavedModel. Rename one of them."
        )

    def serve(**raw: Any) -> Tensors:
        batch = module.preprocessor({keys[name]: value for name, value in raw.items()})
        try:
            whole = tf.function(values_of, autograph=False).get_concrete_function(batch)
        except (TypeError, ValueError):  # The model needs to know its batch size.
            return _one_at_a_time(values_of, batch)
        return whole(batch)

    specs = {name: tf.TensorSpec.from_spec(signature[key], name) for name, key in keys.items()}
    module.serve = tf.function(serve, autograph=False)
    signatures = {"serving_default": module.serve.get_concrete_function(**specs)}
    # It is saved only with all that it reads, which includes the tables of lookup layers.
    owners = map(owner_of, signatures["serving_default"].captured_inputs)
    module.resources = [owner for owner in owners if owner is not None]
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


def _argument_name(key: str) -> str:
    """TensorFlow's own rule, as in `input_text` for `input/text`. It fails on Python's keywords."""
    name = re.sub(r"\W", "_", key)
    name = name if name[:1].isalpha() else f"arg_{name}"
    return f"{name}_" if iskeyword(name) else name


def _one_at_a_time(function: Callable[[Tensors], Tensors], batch: Tensors) -> Tensors:
    @tf.function(autograph=False)
    def of_one(example: Tensors) -> Tensors:
        values = function({name: value[None] for name, value in example.items()})
        return {name: value[0] for name, value in values.items()}

    specs = {name: tf.TensorSpec(value.shape[1:], value.dtype) for name, value in batch.items()}
    traced = of_one.get_concrete_function(specs)
    gives = tf.nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
    return tf.map_fn(traced, batch, fn_output_signature=gives)
