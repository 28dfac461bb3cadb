"""Numbers and lists as the findings give them."""

from collections.abc import Sequence


def number(value: float, digits: int = 3) -> str:
    """Such as 0.0123, 12,300 and 1.23e+19."""
    rounded = float(f"{value:.{digits}g}") + 0.0  # The sum turns -0 into 0.
    return (
        f"{rounded:,.0f}" if 10 ** (digits - 1) <= abs(rounded) < 1e6 else f"{rounded:.{digits}g}"
    )


def from_to(first: float, second: float) -> str:
    """With enough digits to tell the two apart."""
    digits = next((n for n in range(3, 8) if number(first, n) != number(second, n)), 3)
    return f"from {number(first, digits)} to {number(second, digits)}"


def course(first: float, last: float) -> str:
    """What a curve did, such as "fell from 2.3 to 0.51"."""
    if number(first) == number(last):
        return f"stayed at {number(first)}"
    return f"{'fell' if last < first else 'rose'} {from_to(first, last)}"


def span(low: float, high: float) -> str:
    """The predicate for some values, as in "the targets run from 0 to 9"."""
    return f"are all {number(low)}" if low == high else f"run {from_to(low, high)}"


def and_others(names: Sequence[str], place: str) -> str:
    """A sentence about the layers that share the trouble of `place`, if any do."""
    others = [name for name in names if name != place]
    if not others:
        return ""
    if len(others) <= 2:
        return f" The same holds for {' and '.join(others)}."
    return f" The same holds for {len(others)} more layers, from {others[0]} to {others[-1]}."
