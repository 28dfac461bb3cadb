"""What the gradient noise scale of a run says of its batch size, in words."""

import math
from collections.abc import Mapping

from normscope.runs import tags

ADVICE_TAGS = (
    tags.NOISE_SCALE,
    tags.NOISE_IS_BOUND,
    tags.SUGGESTED_BATCH_SIZE,
    tags.USED_BATCH_SIZE,
)
_CAVEAT = "That holds for SGD with a retuned rate, and only roughly for Adam and its kin."


def batch_advice(last: Mapping[str, float]) -> str | None:
    """From the last value of each of the `ADVICE_TAGS`. None for a run that lacks one."""
    if not all(tag in last for tag in ADVICE_TAGS):
        return None
    scale, is_bound, suggested, used = (last[tag] for tag in ADVICE_TAGS)
    size = f"{scale:,.0f}" if scale >= 10 else f"{scale:.2g}"

    def steps_with(batch_size: float) -> float:
        """As a multiple of the run's own, for the same loss."""
        return (1 + scale / batch_size) / (1 + scale / used)

    doubling = f"Doubling the batch would save {1 - steps_with(2 * used):.0%} of the steps"
    if is_bound and scale < used:
        return (
            f"It is open whether the batch of {used:,.0f} is big enough: the gradient noise scale "
            f"is at least {size} examples, and may be far larger. The mean gradient cannot be told "
            "from 0. Unless the run has converged, a longer one or a smaller `every` would tell."
        )
    if is_bound:
        return (
            f"The batch of {used:,.0f} could be larger, unless the run has converged: the gradient "
            f"noise scale is at least {size} examples. {doubling} or more. {_CAVEAT}"
        )
    verdict, other = "is about right", ""
    if scale > math.sqrt(2) * used:  # Nearer to twice the batch.
        verdict = "could be larger"
        if suggested != 2 * used:
            other = f", and one of {suggested:,.0f} would save {1 - steps_with(suggested):.0%}"
    elif scale < used / math.sqrt(2) and suggested < used:
        verdict, more = "is big enough", steps_with(suggested)
        other = (
            f", and one of {suggested:,.0f} would take {more:.2f} times the steps on "
            f"{more * suggested / used:.0%} of the examples"
        )
    return (
        f"The batch of {used:,.0f} {verdict}: the gradient noise scale is about {size} examples. "
        f"{doubling}{other}. {_CAVEAT}"
    )
