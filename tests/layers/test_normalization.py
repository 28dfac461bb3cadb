import keras
import numpy as np
import pytest
import tensorflow as tf

from normscope.layers.normalization import BatchNorm, LayerNorm


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(BatchNorm, keras.layers.BatchNormalization), (LayerNorm, keras.layers.LayerNormalization)],
)
def test_outputs_gradients_and_statistics_equal_those_of_keras(ours, theirs):
    x, direction = np.random.default_rng(0).normal(1, 2, (2, 2, 3, 2, 5)).astype(np.float32)

    def results(kind):
        layer, inputs = kind(), tf.Variable(x)
        layer.build(x.shape)
        layer.gamma.assign(np.linspace(0.5, 2, 5))
        layer.beta.assign(np.arange(5))
        with tf.GradientTape() as tape:
            y = layer(tf.identity(inputs), training=True)
        sources = [inputs, layer.gamma.value, layer.beta.value]
        return [y, *tape.gradient(y, sources, tf.constant(direction)), *layer.get_weights()]

    for found, expected in zip(results(ours), results(theirs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
