"""How a prediction varies over draws of variational weights."""

from collections.abc import Callable

import tensorflow as tf

from normscope.interface import Arrays, Tensor, Tensors
from normscope.runtime.variational import Variational
from normscope.serving.outputs import small_as_fields
from normscope.serving.predictor import Fields


def over_draws(
    variational: Variational, predict: Callable[[], Tensors], values: Tensors, first_ranked: int
) -> Tensors:
    """`<name>_mean` and `<name>_spread`, the standard deviation, for each of the float `values`.

    `values` are what `predict` gives at the mean weights. Their ranking holds for all draws.
    """
    if not variational.means:
        return {}
    floats = {name: value for name, value in values.items() if value.dtype.is_floating}
    has_names = any(value.dtype == tf.string for value in values.values())
    is_ranked = has_names and {"probabilities", "logits"} <= values.keys()
    if "probabilities" in floats:
        floats.pop("logits", None)
    is_written = has_names and "answers" in values and not is_ranked
    if is_written:  # Each draw's probability would be that of its own answer.
        floats = {"same_answer": floats["probabilities"][:, 0]}
    if is_ranked:
        count = values["probabilities"].shape[-1]
        order = first_ranked + tf.math.top_k(values["logits"][:, first_ranked:], count).indices

    def of_draw(number: Tensor) -> Tensors:
        with variational.drawn(variational.noise(number)):
            found = predict()
        if is_ranked:
            found["probabilities"] = tf.gather(tf.nn.softmax(found["logits"]), order, batch_dims=1)
        if is_written:
            found["same_answer"] = tf.cast(found["answers"] == values["answers"], tf.float32)[:, 0]
        return {name: found[name] for name in floats}

    types = {name: value.dtype for name, value in floats.items()}
    numbers, summary = tf.range(variational.config.draws), {}
    for name, drawn in tf.map_fn(of_draw, numbers, fn_output_signature=types).items():
        summary[f"{name}_mean"] = tf.reduce_mean(drawn, axis=0)
        summary[f"{name}_spread"] = tf.math.reduce_std(drawn, axis=0)
    return summary


def with_draws(fields: Fields, values: Arrays, summary: Arrays) -> Fields:
    """Puts the summary next to the prediction. Of a ranking, it takes the first place only."""
    is_ranked = any(isinstance(value, list) for value in values.values())  # Those are names.
    if not (is_ranked and "probability" in fields and "probabilities_mean" in summary):
        return fields | small_as_fields(summary)
    first = {k: v for k, v in fields.items() if not k[-1].isdigit()}
    added = {
        f"probability_{k}": float(summary[f"probabilities_{k}"][0]) for k in ("mean", "spread")
    }
    return first | added | fields
