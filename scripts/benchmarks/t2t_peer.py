"""tensor2tensor 1.15.7's own model and optimizer, on TensorFlow 1.15 and Python 3.7."""

from __future__ import annotations

import importlib
import sys
import types
from pathlib import Path
from typing import Any

import tensor2tensor
import tensorflow as tf

from benchmarks import shapes as s
from benchmarks.worker import serve_steps


def _vqa_module() -> Any:
    """Without running `tensor2tensor.models`, which imports every model's dependencies."""
    package = types.ModuleType("tensor2tensor.models")
    package.__path__ = [str(Path(tensor2tensor.__file__).with_name("models"))]
    sys.modules[package.__name__] = package
    return importlib.import_module(f"{package.__name__}.research.vqa_recurrent_self_attention")


def main(shape: str, threads: str) -> None:
    api = importlib.import_module("tensorflow.python.autograph.impl.api")
    vars(api)["tf_convert"] = lambda function, *_, **__: function  # AutoGraph breaks its layers.
    module = _vqa_module()
    from tensor2tensor.layers import modalities
    from tensor2tensor.utils import hparam, optimize

    hparams = module.vqa_recurrent_self_attention_base()
    hparams.hidden_size, hparams.filter_size, hparams.num_heads = s.WIDTH, s.FILTER, s.HEADS
    hparams.num_rec_steps, hparams.image_input_type = s.STEPS, "feature"
    for name in ("layer_prepostprocess_dropout", "attention_dropout", "relu_dropout", "dropout"):
        setattr(hparams, name, s.DROPOUT)
    kinds = modalities.ModalityType
    problem = hparam.HParams(
        modality={"inputs": kinds.IDENTITY, "question": kinds.SYMBOL, "targets": kinds.MULTI_LABEL},
        vocab_size={"inputs": None, "question": s.WORDS, "targets": s.ANSWERS},
        loss_multiplier=1.0,
        input_space_id=0,
        target_space_id=0,
    )
    batch = s.batch_of(shape)
    arrays = {
        "inputs": batch["regions"][:, :, None],
        "question": batch["question"][:, :, None, None],
        "targets": batch["answers"][:, :, None, None],
    }
    features = {key: tf.placeholder(value.dtype, value.shape) for key, value in arrays.items()}
    tf.train.get_or_create_global_step()
    _, losses = module.VqaRecurrentSelfAttention(hparams, "train", problem)(dict(features))
    update = optimize.optimize(sum(losses.values()), tf.constant(s.LEARNING_RATE), hparams)
    session = tf.Session(config=tf.ConfigProto(intra_op_parallelism_threads=int(threads)))
    session.run(tf.global_variables_initializer())
    feed = {features[key]: value for key, value in arrays.items()}
    parameters = sum(variable.shape.num_elements() for variable in tf.trainable_variables())
    serve_steps(lambda: session.run(update, feed), parameters=parameters)


if __name__ == "__main__":
    main(*sys.argv[1:])
