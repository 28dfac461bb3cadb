"""Setting aside part of a split, in whole groups."""

import hashlib
from collections.abc import Iterable


def held_out(groups: Iterable[str], fraction: float, purpose: str) -> set[str]:
    """Picks a share of the distinct groups, at least one, and all only if `fraction` is 1.

    The choice depends on the names alone, not on their order or the run's seed, so that runs with
    different seeds are scored on the same examples.
    """
    ranked = sorted(
        set(groups), key=lambda name: hashlib.sha256(f"{purpose}/{name}".encode()).digest()
    )
    count = max(round(fraction * len(ranked)), 1) if fraction else 0
    return set(ranked if fraction == 1 else ranked[: min(count, len(ranked) - 1)])
