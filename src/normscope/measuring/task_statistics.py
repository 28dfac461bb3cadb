"""What a sample of examples says about the task, before and apart from any model."""

from collections.abc import Mapping, Sequence

import numpy as np

from normscope.interface import Array
from normscope.runs.task import Leak, Shift, Values

_GROUP = 16  # Smaller batches are joined, since one example has no mix of labels.
_FEWEST_EXAMPLES = 32
_PROBED_FEATURES = 256
_COPY, _NEIGHBOUR = 0.99, 0.95  # Correlations. A smooth series has many that are nearly a copy.


def values_of(array: Array) -> Values:
    finite = array[np.isfinite(array)].astype(float)
    if not finite.size:
        finite = np.zeros(1)
    return Values(
        low=finite.min(),
        high=finite.max(),
        mean=finite.mean(),
        std=finite.std(),
        whole=bool((finite == np.round(finite)).all()),
        distinct=len(np.unique(finite[:4096])),
    )


def shift(training: Array, validation: Array) -> Shift | None:
    """Both are [examples, features]. What sampling alone would explain is taken off the offset."""
    std = training.std(axis=0)
    varies = std > 1e-3 * std.max(initial=0)
    if min(len(training), len(validation)) < _GROUP or not varies.any():
        return None
    std = np.maximum(std, np.median(std[varies]) / 10)[varies]  # A rare feature says little.
    offsets = (validation.mean(axis=0) - training.mean(axis=0))[varies] / std
    noise = 1 / len(training) + 1 / len(validation)
    return Shift(
        validation=values_of(validation),
        offset=np.sqrt(max(np.mean(offsets**2) - noise, 0)),
        scale=np.sqrt(np.mean((validation.std(axis=0)[varies] / std) ** 2))
        / np.sqrt(np.mean((training.std(axis=0)[varies] / std) ** 2)),
    )


def drift(batches: Sequence[Array]) -> float | None:
    """Of targets [examples, features]: about 0 if shuffled, and 1 if each batch has one label."""
    joined = int(np.ceil(_GROUP / len(batches[0])))
    groups = [np.concatenate(batches[i : i + joined]) for i in range(0, len(batches), joined)]
    groups = [group for group in groups if len(group) >= _GROUP // 2]
    if len(groups) < 3:
        return None
    every = np.concatenate(groups)
    if (every == every[0]).all():  # Their variance would be rounding alone.
        return None
    total = every.var(axis=0).sum()
    within = np.mean([group.var(axis=0, ddof=1).sum() for group in groups])
    return float(max(1 - within / total, 0)) if total else None


def linear_skill(inputs: Array, targets: Array) -> float | None:
    """If even a ridge regression beats the mean, the labels do depend on the inputs."""
    # Later epochs repeat examples, which would then be on both sides of the split.
    rows = np.unique(inputs, axis=0, return_index=True)[1]
    rows = np.random.default_rng(0).permutation(rows)
    if len(rows) < _FEWEST_EXAMPLES:
        return None
    x, y = _standardized(inputs[rows, :: -(-inputs.shape[1] // _PROBED_FEATURES)]), targets[rows]
    fitted, held_out = slice(len(rows) // 3, None), slice(len(rows) // 3)
    x, y = x - x[fitted].mean(axis=0), y - y[fitted].mean(axis=0)
    variance = np.square(y[held_out]).sum()
    gram, products = x[fitted].T @ x[fitted], x[fitted].T @ y[fitted]
    errors = [
        np.square(
            x[held_out] @ np.linalg.solve(gram + penalty * np.eye(len(gram)), products)
            - y[held_out]
        ).sum()
        for penalty in (1.0, len(rows), 10.0 * len(rows))
    ]
    return float(1 - min(errors) / variance) if variance else None


def feature_leak(inputs: Mapping[str, Array], targets: Array) -> Leak | None:
    """One of several features that is the target [examples] over again."""
    if len(targets) < _FEWEST_EXAMPLES or not targets.std():
        return None
    found = [
        (float(abs(correlation)), name, index)
        for name, features in inputs.items()
        for index, correlation in enumerate(_standardized(features).T @ _standardized(targets))
    ]
    found.sort(reverse=True)
    if len(found) < 3:
        return None
    (best, name, index), (second, _, _) = found[:2]
    best, second = best / len(targets), second / len(targets)
    if best > 1 - 1e-6 or (best > _COPY and second < _NEIGHBOUR):
        return Leak(how="feature", input=name, feature=index, correlation=best)
    return None


def token_leak(inputs: Mapping[str, Array], labels: Array) -> Leak | None:
    """Labels [examples, positions] that stand in an input, in their own place or in the next."""
    for name, tokens in inputs.items():
        if tokens.shape == labels.shape and labels.shape[1] > 2 and labels.std():
            if (tokens == labels).all():
                return Leak(how="same_tokens", input=name)
            if (tokens[:, 1:] == labels[:, :-1]).mean() > 0.9:
                return Leak(how="next_tokens", input=name)
    return None


def _standardized(values: Array) -> Array:
    std = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(std > 0, std, 1))
