"""What a sample of examples says about the task, before and apart from any model."""

from collections.abc import Mapping, Sequence

import numpy as np

from normscope.interface import Array, LossKind
from normscope.runs.task import Leak, Shift, Values

_GROUP = 16  # Smaller batches are joined, since one example has no mix of labels.
_FEWEST_EXAMPLES = 32
_PROBED_FEATURES = 256
_REGRESSED_EXAMPLES, _COMPARED_EXAMPLES = 2048, 768
_NEIGHBOURS = (4, 16)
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


def linear_skill(inputs: Array, targets: Array, weights: Array | None = None) -> float | None:
    """If even a ridge regression beats the mean, the labels do depend on the inputs.

    Each example is predicted from all the others, which has a closed form.
    """
    sample = _sample(inputs, targets, weights, _REGRESSED_EXAMPLES)
    if sample is None:
        return None
    x, y, weights = sample
    x, y = (np.sqrt(weights) * values for values in (x, y))
    strengths, axes = np.linalg.eigh(x.T @ x)
    x, own = x @ axes, weights / weights.sum()  # An example's own part in the mean.
    products, squares = x.T @ y, np.square(x)

    def error(penalty: float) -> float:
        scales = 1 / (strengths.clip(0)[:, None] + penalty)
        return float(np.square((y - x @ (scales * products)) / (1 - own - squares @ scales)).sum())

    errors = [error(share * len(x)) for share in (0.001, 0.1, 1.0, 10.0)]
    return 1 - min(errors) / error(np.inf)


def neighbour_skill(inputs: Array, targets: Array, weights: Array | None = None) -> float | None:
    """The same for the mean of the nearest other examples, which also finds a link like XOR."""
    sample = _sample(inputs, targets, weights, _COMPARED_EXAMPLES)
    if sample is None:
        return None
    x, y, weights = sample
    distances = np.square(x).sum(axis=1) - 2 * x @ x.T  # Up to a constant in each row.
    np.fill_diagonal(distances, np.inf)
    nearest = np.argsort(distances, axis=1)
    errors = [
        (weights * np.square(y - (weights * y)[some].sum(axis=1) / weights[some].sum(axis=1))).sum()
        for some in (nearest[:, :count] for count in _NEIGHBOURS)
    ]
    return float(1 - min(errors) / (weights * np.square(y / (1 - weights / weights.sum()))).sum())


def commonest_share(kind: LossKind, targets: Array) -> float | None:
    """The accuracy of always giving the commonest target. Those that do not count are NaN."""
    counted = targets[np.isfinite(targets)]
    if not counted.size:
        return None
    if kind not in ("categorical", "binary"):
        return float(np.unique(counted, return_counts=True)[1].max() / counted.size)
    rows = targets.reshape(-1, targets.shape[-1] if targets.ndim > 1 else 1)
    if kind == "categorical" and rows.shape[1] > 1:  # One column of 0 and 1 is two classes.
        return commonest_share("sparse", rows[np.isfinite(rows).all(axis=1)].argmax(axis=1))
    return float(np.maximum((rows > 0.5).sum(0), (rows <= 0.5).sum(0)).sum() / counted.size)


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


def _sample(
    inputs: Array, targets: Array, weights: Array | None, most: int
) -> tuple[Array, Array, Array] | None:
    """Centred inputs and targets, and weights [examples, 1] whose mean is 1."""
    weights = np.ones(len(inputs)) if weights is None else weights
    # Later epochs repeat examples, which would then predict themselves.
    distinct = {row.tobytes(): index for index, row in enumerate(inputs) if weights[index] > 0}
    rows = np.random.default_rng(0).permutation(list(distinct.values()))[:most]
    if len(rows) < _FEWEST_EXAMPLES or (targets[rows] == targets[rows[0]]).all():
        return None
    x, y = _standardized(inputs[rows, :: -(-inputs.shape[1] // _PROBED_FEATURES)]), targets[rows]
    weights = weights[rows, None] / weights[rows].mean()
    return x - (weights * x).mean(axis=0), y - (weights * y).mean(axis=0), weights


def _standardized(values: Array) -> Array:
    std = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(std > 0, std, 1))
