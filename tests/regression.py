"""A generated linear regression whose gradient noise scale is known exactly."""

import keras
import numpy as np

FEATURES, NOISE = 8, 1.5
SLOPES = np.full((FEATURES, 1), FEATURES**-0.5, np.float32)  # Of length 1.
# With x ~ N(0, I) and weights that are off by d, an example's gradient is 2 x (x.d - noise).
# So |G|^2 = 4 |d|^2, and tr(Sigma) = 4 ((FEATURES + 1) |d|^2 + FEATURES NOISE^2). Here |d| = 1.
NOISE_SCALE = FEATURES + 1 + FEATURES * NOISE**2


def examples(count, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, FEATURES)).astype(np.float32)
    return x, (x @ SLOPES + NOISE * random.normal(size=(count, 1))).astype(np.float32)


def model():
    line = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", name="line")
    return keras.Sequential([keras.Input([FEATURES]), line])


def first_step(x, y, parts):
    """tr(Sigma) / |G|^2 as McCandlish et al. estimate it, from the rows in each of `parts`."""
    gradients = -2 * x.astype(float) * y
    small = np.mean([np.sum(gradients[rows].mean(0) ** 2) for rows in parts])
    large, few, many = np.sum(gradients.mean(0) ** 2), len(x) / len(parts), len(x)
    return (small - large) / (1 / few - 1 / many) / ((many * large - few * small) / (many - few))
