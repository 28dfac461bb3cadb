"""What counts as mended and as worse in the repair study, and its summary."""

import math
import statistics
from collections.abc import Sequence

from pydantic import BaseModel

ENOUGH = 0.8  # Of the gap between a bug and its twin.
SEEDS = 3  # Of Keras' own `fit`, all of which a healthy program must trail to be worse.
_TOLERANCE, _RELATIVE_TOLERANCE = 0.01, 0.05


class Outcome(BaseModel, ser_json_inf_nan="constants"):
    """Of one program. All errors are the program's own, on its test data."""

    name: str
    healthy: list[float]  # The error of the twin, or of a healthy program under each seed tried.
    bug: float | None = None  # None for a healthy program.
    constant: float = math.nan  # The error of the same answer to every example.
    repaired: float = math.nan  # NaN also if the repair failed.
    changes: list[str] = []
    trials: int = 0
    cost: float = math.nan  # The repair's steps over those of the run.
    seconds: float = 0.0
    failure: str = ""

    def closed(self, *, capped: bool = True) -> float:
        """The share of the gap. Unless `capped`, only an error that is not finite is replaced."""
        assert self.bug is not None
        is_replaced = not math.isfinite(self.bug) or (capped and self.bug > self.constant)
        start = self.constant if is_replaced else self.bug
        return (start - self.repaired) / (start - self.healthy[0])

    def is_worse(self) -> bool:
        limit = max(self.healthy) * (1 + _RELATIVE_TOLERANCE) + _TOLERANCE
        return not self.failure and not self.repaired <= limit

    def __str__(self) -> str:
        if self.bug is None:
            before = f"fit {' '.join(f'{error:.3g}' for error in self.healthy)}"
            verdict = "WORSE" if self.is_worse() else "no worse"
        else:
            before = f"bug {self.bug:.3g}, constant {self.constant:.3g}, twin {self.healthy[0]:.3g}"
            verdict = f"closed {self.closed():.0%}{'' if self.closed() >= ENOUGH else ' (MISSED)'}"
        if self.failure:
            return f"{self.name}: {before}, FAILED: {self.failure}"
        return (
            f"{self.name}: {before}, repaired {self.repaired:.3g}, {verdict}, "
            f"cost {self.cost:.1f}, {self.trials} trials, {self.seconds:.0f} s: "
            f"{' '.join(self.changes) or 'no change'}"
        )


def summary(
    mendable: Sequence[Outcome], other_bugs: Sequence[Outcome], healthy: Sequence[Outcome]
) -> list[str]:
    """It names no program, so it may be read while the repair is tuned on another half."""
    bugs, lines = [*mendable, *other_bugs], []
    if bugs:
        lines.append(
            f"Of {len(mendable)} harmful bugs that a setting can mend, {_mended(mendable)}"
        )
        lines.append(f"Of all {len(bugs)} harmful bugs, {_mended(bugs)} {_cost(bugs)}")
    if healthy:
        worse = [outcome for outcome in healthy if outcome.is_worse()]
        lines.append(
            f"Of {len(healthy)} healthy programs, {sum(bool(o.changes) for o in healthy)} were "
            f"changed. {len(worse)} came out worse, {sum(bool(o.changes) for o in worse)} of them "
            f"with a change. {_cost(healthy)}"
        )
    return lines


def _mended(bugs: Sequence[Outcome]) -> str:
    capped, plain = (sum(o.closed(capped=c) >= ENOUGH for o in bugs) for c in (True, False))
    return (
        f"{capped} ({capped / max(len(bugs), 1):.0%}) closed {ENOUGH:.0%} of the gap, "
        f"or {plain} without the cap on finite errors."
    )


def _cost(outcomes: Sequence[Outcome]) -> str:
    costs = [outcome.cost for outcome in outcomes if not outcome.failure]
    return (
        f"The median cost was {statistics.median(costs or [math.nan]):.1f} times the run's steps. "
        f"{len(outcomes) - len(costs)} repairs failed."
    )
