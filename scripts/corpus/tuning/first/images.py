"""Bugs in small convolutional networks."""

from dataclasses import replace

import keras
from keras.optimizers import SGD, Adam

from corpus.program import Trial, bug
from corpus.tuning.first.common import classify, convnet
from corpus.tuning.first.data import pictures, unit_pictures


@bug("final_activation", only="watch")
def logits_taken_for_probabilities(trial: Trial) -> float:
    """The last layer has no softmax, and the loss expects probabilities."""
    model = convnet(None if trial.buggy else "softmax")
    return classify(trial, model, unit_pictures(trial), Adam(0.003), accuracy=True)


@bug("input_scale", only="watch")
def raw_pixels(trial: Trial) -> float:
    """Pixels from 0 to 255 are not rescaled."""
    data = pictures(trial) if trial.buggy else unit_pictures(trial)
    return classify(trial, convnet(), data, SGD(0.03, momentum=0.9), accuracy=True)


@bug("input_scale", only="watch")
def pixels_rescaled_twice(trial: Trial) -> float:
    """Pixels are divided by 255 on loading, and again before training."""
    data = unit_pictures(trial)
    if trial.buggy:
        data = data.with_inputs(lambda x: x / 255)
    return classify(trial, convnet(), data, SGD(0.02, momentum=0.9), validate=False)


@bug("labels", only="watch")
def pictures_shuffled_without_labels(trial: Trial) -> float:
    """The training pictures are shuffled, and their labels are not."""
    data = unit_pictures(trial)
    if trial.buggy:
        data = replace(data, x=trial.random.permutation(data.x))
    return classify(trial, convnet(momentum=0.9), data, Adam(0.002), accuracy=True)


@bug("preprocessing_mismatch", only="watch")
def only_training_pictures_centred(trial: Trial) -> float:
    """Training pictures are standardised, while held-out ones are only divided by 255."""
    raw = unit_pictures(trial)
    data = raw.standardized()
    if trial.buggy:
        data = replace(raw, x=data.x)
    return classify(trial, convnet(), data, Adam(0.003), epochs=6, accuracy=True)


@bug("learning_rate_high", only="watch")
def adam_at_a_tenth(trial: Trial) -> float:
    """Adam runs at 0.1."""
    optimizer = Adam(0.1 if trial.buggy else 0.003)
    return classify(trial, convnet(), unit_pictures(trial), optimizer, accuracy=True)


@bug("initialization", only="watch")
def unit_normal_kernels(trial: Trial) -> float:
    """Every kernel is drawn from a standard normal, whatever its fan-in."""
    model = convnet()
    if trial.buggy:
        for weight in model.weights:
            if weight.name == "kernel":
                weight.assign(keras.random.normal(weight.shape))
    return classify(trial, model, unit_pictures(trial), Adam(0.002))


@bug("normalization_statistics", only="watch")
def sluggish_moving_averages(trial: Trial) -> float:
    """Batch norm's momentum is 0.999 in a run of 300 steps."""
    model = convnet(momentum=0.999 if trial.buggy else 0.9)
    return classify(trial, model, unit_pictures(trial), Adam(0.003), epochs=6, accuracy=True)


@bug("regularization", only="watch")
def heavy_l2_penalty(trial: Trial) -> float:
    """The convolutions have an L2 penalty of 0.1."""
    model = convnet(kernel_regularizer=keras.regularizers.L2(0.1 if trial.buggy else 1e-4))
    return classify(trial, model, unit_pictures(trial), Adam(0.003))
