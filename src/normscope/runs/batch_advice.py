"""What the gradient noise scale of a run says of its batch size, in words."""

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

    doubled = f"{1 - steps_with(2 * used):.0%} of the steps"
    if is_bound:
        return (
            f"The gradient noise scale is at least {size} examples: the mean gradient cannot be "
            f"told from 0 in the steps measured. Doubling the run's batch of {used:,.0f} would "
            f"save {doubled} or more, if there is anything left to learn. {_CAVEAT}"
        )
    gain = f"doubling the run's batch of {used:,.0f} would save {doubled}"
    if suggested < used:
        more = steps_with(suggested)
        gain += (
            f", and {suggested:,.0f} would take {more:.2f} times the steps on "
            f"{more * suggested / used:.0%} of the examples"
        )
    elif suggested > 2 * used:
        gain += f", and {suggested:,.0f} would save {1 - steps_with(suggested):.0%}"
    return (
        f"The gradient noise scale is about {size} examples, which suggests a batch of "
        f"{suggested:,.0f}: {gain}. {_CAVEAT}"
    )
