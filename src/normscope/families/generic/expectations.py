"""What an output of the user's model says of its targets: their task, and whether to scale them."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from normscope.errors import UserError
from normscope.families.generic.targets import Target, are_flags, are_whole, fits, squeezed
from normscope.interface import Array, LossKind

_SQUASHING = ("softmax", "sigmoid")


@dataclass(frozen=True)
class Expectation:
    sources: list[str]  # The data's targets that the output is compared with. Empty is all.
    shape: list[int]  # Of an example's output.
    follows_the_data: bool  # Whether the factory takes that shape's width from the targets.
    function: str  # The activation that it went through last, or "".
    is_compiled: bool
    says_the_task: bool  # Whether it was compiled with a loss for this output.
    loss: LossKind  # What the loss in use compares.
    is_own_loss: bool  # Not one of Keras'.
    is_default_loss: bool  # Nobody has chosen one.
    takes_probabilities: bool
    ignored: int | None  # The loss's `ignore_class`.
    against_scaling: str | None  # Why a scale on the output would change what was meant.


def expected_target(values: Array, task: str | None, origin: str, expected: Expectation) -> Target:
    """`task` is the user's setting, which goes before all else."""
    target = _target(squeezed(values), task, origin, expected)
    is_text = squeezed(values).dtype.kind == "U"
    # Keras' losses want classes in one form. The other is converted, where `fit` would fail.
    wants_rows = expected.loss in ("binary", "categorical") and expected.shape[-1:] > [1]
    is_other_form = target.task == "classification" and (
        target.is_one_hot if expected.loss == "sparse" else wants_rows and not target.is_one_hot
    )
    is_other_form &= expected.shape != list(values.shape[1:]) or expected.loss == "sparse"
    return replace(
        target,
        sources=expected.sources,
        keeps_given=expected.is_compiled and not is_text and not is_other_form,
        is_probability=expected.takes_probabilities,
    )


def with_scaled_outputs(target: Target, amounts: Array, expected: Expectation) -> Target:
    """The model learns standardised `amounts`, but the loss compares them in their own units.

    The factors undo what that does to the gradient. An unchosen loss also weighs all columns alike.
    """
    target = replace(target)
    target.standardize_by(amounts)
    variances = np.square(target.std)
    if not expected.is_default_loss:
        variances[:] = variances.mean()
    target.gradient_factors = (variances ** (-0.5 if expected.loss == "absolute" else -1)).tolist()
    return target


def _target(values: Array, task: str | None, origin: str, expected: Expectation) -> Target:
    shape, output = list(values.shape[1:]), expected.shape
    if task not in (None, "classification") or values.dtype.kind == "U":
        return Target.of(values, task, origin)
    loss = expected.loss if expected.says_the_task else "other"
    has_a_row_each = bool(output) and output[:-1] == shape  # Of scores, for each target.
    if loss == "sparse" and not has_a_row_each and not expected.follows_the_data:
        return Target.of(values, "classification", origin)
    if expected.ignored is not None or (loss == "sparse" and has_a_row_each):
        return Target.of_class_numbers(values, origin, expected.ignored)
    if loss == "categorical" and output == shape and shape:
        return Target("classification", shape, is_one_hot=True)
    if task or loss in ("sparse", "categorical"):
        return Target.of(values, "classification", origin)

    guess = None
    with suppress(UserError):
        guess = Target.of(values, None, origin)
        if has_a_row_each and are_flags(values) and not fits(guess.key, guess.shape, output):
            guess = Target.of_class_numbers(values, origin)  # A class for each position.
    if guess and guess.task == "regression":
        guess = None
    if guess and not (expected.follows_the_data or fits(guess.key, guess.shape, output)):
        guess = None
    amounts = Target.of(values, "regression", origin)
    are_amounts_possible = fits(amounts.key, amounts.shape, output)
    is_squashed = expected.function in _SQUASHING

    if not expected.says_the_task:
        is_counted = are_whole(values) and not (guess or is_squashed or expected.follows_the_data)
        is_counted &= are_amounts_possible
        return guess or (amounts if is_counted else Target.of(values, None, origin))
    if loss == "binary" and not are_flags(values):
        are_shares = 0 <= values.min() <= values.max() <= 1
        if are_shares and are_amounts_possible and not expected.takes_probabilities:
            return Target.of(values, "multilabel", origin)
    elif guess:
        is_sized_for_classes = expected.is_own_loss and expected.follows_the_data
        if loss == "binary" or is_squashed or guess.is_one_hot or is_sized_for_classes:
            return guess
    return amounts if are_amounts_possible or expected.follows_the_data else Target("other", shape)
