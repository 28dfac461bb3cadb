"""The user's own code that some of the stored runs name."""

import keras
import numpy as np
import tensorflow as tf

from normscope.backbones.convnet import ConvNet
from normscope.families.taskonomy.models.feedforward import Feedforward


def network(input_shape, num_outputs):
    return keras.Sequential(
        [
            keras.Input(input_shape),
            keras.layers.Dense(8, name="hidden"),
            keras.layers.BatchNormalization(name="norm"),
            keras.layers.ReLU(name="relu"),
            keras.layers.Dropout(0.2, name="dropout"),
            keras.layers.Dense(num_outputs, name="head"),
        ]
    )


def pipelines(epoch_seed):
    x = (np.arange(240, dtype=np.float32).reshape(60, 4) * 37 % 41 - 20) / 8
    examples = tf.data.Dataset.from_tensor_slices((x, x[:, :3].argmax(axis=1)))
    return {
        "train": examples.skip(32).shuffle(28, seed=epoch_seed),
        "validation": examples.take(16),
        "test": examples.skip(16).take(16),
    }


def encoder_model(target):
    """Its config has no `backbone`, so all of `model` is hashed into its encoder's key."""
    return Feedforward(
        target=target,
        backbone=ConvNet(widths=[4, 4], depths=[1, 1]),
        representation_dim=2,
        decoder_only=False,
        transfer="none",
        pixels_grid=4,
        weight_decay=0.0,
        head_layers=1,
        hidden_dim=4,
        head_weight_decay=None,
        dropout=0.0,
    )
