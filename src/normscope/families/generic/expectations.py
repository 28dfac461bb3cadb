"""What an output of the user's model says of its targets: their task, and whether to scale them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from normscope.errors import UserError
from normscope.families.generic.class_values import plain_task
from normscope.families.generic.targets import Target, are_flags, are_whole, fits, squeezed
from normscope.interface import CROSS_ENTROPIES, Array, LossKind

_SQUASHING = ("softmax", "sigmoid")
_BOUNDED = (*_SQUASHING, "hard_sigmoid", "tanh", "hard_tanh", "softsign", "relu6")


@dataclass(frozen=True)
class Expectation:
    sources: list[str]  # The data's targets that the output is compared with. Empty is all.
    shape: list[int]  # Of an example's output.
    follows_the_data: bool  # Whether the factory takes that shape's width from the targets.
    function: str  # The activation that it went through last, or "".
    is_compiled: bool
    says_the_task: bool  # Whether it was compiled with a loss for this output.
    loss: LossKind  # What the loss in use compares, or a compiled one for classes that it replaces.
    is_cross_entropy: bool  # Of the loss in use alone.
    is_hinge: bool  # It is for classes too, and takes two of them as -1 and 1.
    is_own_loss: bool  # Not one of Keras'.
    makes_own_loss: bool  # Whether `compute_loss` does, which gets the outputs as they are.
    takes_probabilities: bool
    takes_distances: bool  # Whether the compiled loss in use is a squared or an absolute error.
    has_classes_last: bool  # Unless the loss has another `axis`.
    ignored: int | None  # The loss's `ignore_class`.
    ends_linearly: bool  # In a fresh linear layer, which could learn amounts of any scale.
    against_scaling: str | None  # Why a scale on the output would change what was meant.
    loss_of: Callable[[Array, Array], float] | None  # Of amounts and predictions, if one is chosen.


def expected_target(values: Array, task: str | None, origin: str, expected: Expectation) -> Target:
    """`task` is the user's setting, which goes before all else."""
    plain = squeezed(values)
    is_text = plain.dtype.kind == "U"
    if is_text or task not in (None, "classification"):
        target = Target.of(plain, task, origin)
    elif not expected.has_classes_last:
        target = Target("other", list(plain.shape[1:]))
    elif task or expected.ignored is not None or _is_for_one_class_of_many(expected):
        target = _as_classes(plain, origin, expected)
    elif expected.says_the_task:
        target = _for_a_compiled_loss(plain, origin, expected)
    else:
        target = _for_the_usual_loss(plain, origin, expected)
    is_converted = is_text or _needs_other_numbers(target, expected)
    is_converted |= _needs_another_form(target, list(values.shape[1:]), expected)
    is_meant_so = expected.takes_probabilities or expected.takes_distances
    is_meant_so |= expected.function in _SQUASHING
    return replace(
        target,
        sources=expected.sources,
        keeps_given=expected.is_compiled and not is_converted,
        is_probability=expected.takes_probabilities,
        gives_probabilities=is_meant_so and target.task in ("classification", "multilabel"),
    )


def scale_up(target: Target, amounts: Array, expected: Expectation) -> None:
    """Gives the `target` the scale of the training `amounts`, if its output can take one."""
    if expected.function in _BOUNDED or expected.is_cross_entropy or expected.makes_own_loss:
        return
    has_columns = expected.shape[-1:] == target.shape[-1:]
    target.standardize_by(amounts.reshape(-1, *target.shape) if has_columns else amounts.ravel())
    if expected.function not in ("", "linear"):  # A ReLU could not reach what is below the mean.
        target.std = np.hypot(target.mean, target.std).tolist()
        target.mean = [0.0] * len(target.std)
    target.gradient_factors = gradient_factors(target, expected)


def leave_to_the_last_layer(target: Target, *, is_asked_for: bool) -> None:
    """For a saved model that scales its outputs itself. Only the gradient's factors stay."""
    if is_asked_for:
        raise UserError(
            "data.scale_targets is true, but the saved model gives amounts in the data's units. "
            "Leave that setting out."
        )
    target.mean, target.std = [0.0] * len(target.mean), [1.0] * len(target.std)


def gradient_factors(target: Target, expected: Expectation) -> list[float]:
    """For outputs that are scaled up by the target's deviations. These undo that in the gradient.

    A loss that grows by `rise` over one deviation would grow by about 1 on standardised amounts.
    Without a chosen loss, each column counts alike, as in the squared error of standardised ones.
    """
    if expected.loss_of is None:
        return (1 / np.square(target.std)).tolist()
    ones = np.ones(target.shape, np.float32)
    mean, std = (ones * np.array(own, np.float32) for own in (target.mean, target.std))
    mean, errors = np.stack([mean, mean]), np.stack([std, -std])
    rise = expected.loss_of(mean, mean + errors) - expected.loss_of(mean, mean)
    if not 0 < rise < np.inf:
        rise = float(np.square(target.std).mean())
    return [1 / rise] * len(target.std)


def _is_for_one_class_of_many(expected: Expectation) -> bool:
    return expected.says_the_task and expected.loss in ("sparse", "categorical")


def _as_classes(values: Array, origin: str, expected: Expectation) -> Target:
    values = _without_a_last_axis_of_one(values, expected)
    shape = list(values.shape[1:])
    if expected.ignored is not None or (shape and _has_scores_for_each(values, expected)):
        return Target.of_class_numbers(values, origin, expected.ignored)
    if expected.says_the_task and expected.loss == "categorical" and shape == expected.shape != []:
        return Target("classification", shape, is_one_hot=True)  # Perhaps of soft labels.
    # An output with a unit for each number is used as `fit` uses it, even if some never occur.
    units = expected.shape[-1] if expected.shape else 1
    return Target.of(values, "classification", origin).numbered_from_zero(units)


def _for_the_usual_loss(values: Array, origin: str, expected: Expectation) -> Target:
    """The targets decide, unless they look like classes that the output cannot tell apart."""
    classes = _classes_that_fit(values, origin, expected)
    if classes and not (expected.follows_the_data and _are_amounts(values, origin, expected)):
        return classes
    amounts = Target.of(values, "regression", origin)
    is_linear = expected.function not in _SQUASHING
    if expected.follows_the_data or (is_linear and fits("vector", amounts.shape, expected.shape)):
        return amounts
    # The model then says how its output differs from what the targets need.
    return Target.of(values, "classification" if _are_a_list_of_whole(values) else None, origin)


def _for_a_compiled_loss(values: Array, origin: str, expected: Expectation) -> Target:
    amounts = Target.of(values, "regression", origin)
    are_possible = fits(amounts.key, amounts.shape, expected.shape)
    if expected.loss == "binary" and not (are_flags(values) or _are_two_classes(values)):
        are_shares = 0 <= values.min() <= values.max() <= 1
        if are_shares and are_possible and not expected.takes_probabilities:
            return Target.of(values, "multilabel", origin)  # The outputs are logits, not amounts.
    elif classes := _classes_that_fit(values, origin, expected):
        is_for_classes = expected.loss == "binary" or expected.is_hinge or classes.is_one_hot
        if is_for_classes or expected.function in _SQUASHING:
            return classes
        is_sized_for_classes = expected.is_own_loss and expected.follows_the_data
        if is_sized_for_classes and not _are_amounts(values, origin, expected):
            return classes
    if are_possible or expected.follows_the_data:
        return amounts
    return Target("other", list(values.shape[1:]))


def _classes_that_fit(values: Array, origin: str, expected: Expectation) -> Target | None:
    """The classes or labels that the targets could be, if the output can stand for them."""
    values = _without_a_last_axis_of_one(values, expected)
    try:
        if _are_a_list_of_whole(values):
            target = _as_classes(values, origin, expected)
        else:
            target = Target.of(values, None, origin)
    except UserError:
        return None
    if target.task == "regression":
        return None
    if fits(target.key, target.shape, expected.shape):
        return target
    if are_flags(values) and _has_scores_for_each(values, expected):
        return Target.of_class_numbers(values, origin)  # Two classes at each position.
    return target if expected.follows_the_data else None


def _are_amounts(values: Array, origin: str, expected: Expectation) -> bool:
    """Of whole numbers, for an output whose width says nothing, since it follows from them."""
    values = _without_a_last_axis_of_one(values, expected)
    if expected.function == "softmax" or expected.loss in CROSS_ENTROPIES or are_flags(values):
        return False
    if values.ndim > 1:
        return not _has_scores_for_each(values, expected) and plain_task(values) != "classification"
    if expected.loss in ("squared", "absolute") and not plain_task(values):
        return True
    return Target.of(values, None, origin).task == "regression"


def _are_a_list_of_whole(values: Array) -> bool:
    return values.ndim == 1 and are_whole(values)


def _are_two_classes(values: Array) -> bool:
    ends = (values == values.min()) | (values == values.max())
    return _are_a_list_of_whole(values) and bool(ends.all())


def _without_a_last_axis_of_one(values: Array, expected: Expectation) -> Array:
    """Class numbers may come with one, as the masks of a segmentation often do."""
    is_spare = values.shape[1:] == (*expected.shape[:-1], 1) and expected.shape[-1:] > [1]
    return values[..., 0] if is_spare else values


def _has_scores_for_each(values: Array, expected: Expectation) -> bool:
    return bool(expected.shape) and expected.shape[:-1] == list(values.shape[1:])


def _needs_other_numbers(target: Target, expected: Expectation) -> bool:
    """Whether the loss must get the classes' places. Any that `fit` can use gets their values."""
    if not target.is_renumbered:
        return False
    if expected.loss in CROSS_ENTROPIES or expected.follows_the_data or not expected.says_the_task:
        return True
    return expected.is_hinge and target.classes != ["-1", "1"]


def _needs_another_form(target: Target, given_shape: list[int], expected: Expectation) -> bool:
    """Keras' losses take classes either as numbers or as rows. `fit` would fail on the other."""
    if target.task != "classification":
        return False
    if expected.loss == "sparse":
        return target.is_one_hot
    takes_rows = expected.loss in ("binary", "categorical") or expected.is_hinge
    return takes_rows and expected.shape[-1:] > [1] and given_shape != expected.shape
