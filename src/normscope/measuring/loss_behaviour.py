"""What kind of loss some code is, by its name or by what it makes of made-up outputs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from normscope.interface import Array, LossKind
from normscope.measuring.labelled import Labelled
from normscope.measuring.reach import logits_of, reached

# By the name of the function in `keras.losses`. Any other loss is of the kind "other".
LOSS_KINDS: dict[str, LossKind] = {
    "mean_squared_error": "squared",
    "mean_absolute_error": "absolute",
    "huber": "absolute",
    "log_cosh": "absolute",
    "binary_crossentropy": "binary",
    "binary_focal_crossentropy": "binary",
    "categorical_crossentropy": "categorical",
    "categorical_focal_crossentropy": "categorical",
    "kl_divergence": "categorical",
    "sparse_categorical_crossentropy": "sparse",
}
SQUASHED_BY = {"sparse": "softmax", "categorical": "softmax", "binary": "sigmoid"}


class Formula(NamedTuple):
    """One of the textbook losses."""

    kind: LossKind
    from_logits: bool = False
    pads_with_0: bool = False  # As many a hand-written loss for text does.

    def counted(self, batch: Labelled) -> Labelled:
        if not self.pads_with_0:
            return batch
        return replace(batch, weights=batch.element_weights() * (batch.targets != 0))


_FORMULAS = [
    *(Formula("sparse", logits, pads) for pads in (False, True) for logits in (True, False)),
    *(Formula("binary", True), Formula("binary", False)),
    *(Formula("categorical", True), Formula("categorical", False)),
    *(Formula("squared"), Formula("absolute")),
]


def formula_of(batch: Labelled, kind: LossKind, guess: Formula | None = None) -> Formula | None:
    """The one that the loss equals up to a positive factor. `guess` is tried first."""
    for formula in sorted(_FORMULAS, key=lambda formula: formula != guess):
        if kind in ("other", formula.kind):
            with np.errstate(all="ignore"):
                ratios = _ratios(formula, formula.counted(batch))
                first = next(ratios, np.nan)
                if 0 < first < np.inf and all(abs(ratio / first - 1) < 2e-4 for ratio in ratios):
                    return formula
    return None


def ignores_pairing(batch: Labelled) -> bool:
    """Shapes (n,) and (n, 1) broadcast to (n, n), where every output meets every target."""
    random = np.random.default_rng(0)
    low, span = np.nanmin(batch.targets), np.nanmax(batch.targets) - float(np.nanmin(batch.targets))
    shares = random.uniform(0.05, 0.95, batch.output_shape)
    if batch.is_like_outputs:  # Nearly right outputs have the most to lose.
        shares = 0.2 * shares + 0.7 * (batch.targets.reshape(shares.shape) - low) / span + 0.05

    def swapping_cost(outputs: Array) -> tuple[float, float]:
        loss = batch.loss_of(outputs)
        swapped = [batch.loss_of(random.permutation(outputs)) for _ in range(3)]
        return float(np.ptp([loss, *swapped])), loss

    # Beyond the targets an absolute error ignores the pairing, and beyond 0 to 1 a clipped loss.
    amounts = low + shares * span
    cost, loss = swapping_cost(amounts)
    if not cost < 1e-4 * abs(batch.loss_of(low + shares * span / 4) - loss) + 1e-6 * abs(loss):
        return False
    share_cost, share_loss = swapping_cost(shares)
    reads_outputs = batch.loss_of(amounts / 2) != loss or batch.loss_of(shares / 2) != share_loss
    return reads_outputs and not share_cost > 1e-5 * abs(share_loss)


def prefers_errors(batch: Labelled) -> bool:
    """Only where outputs are meant to equal targets."""
    if not batch.is_like_outputs:
        return False
    right = batch.targets.reshape(batch.output_shape).astype("f4")
    right = 0.98 * right + 0.02 * right.mean()  # A probability of 0 may have no loss.
    swapped = [batch.loss_of(np.roll(right, shift, axis=0)) for shift in (1, 2, 3)]
    return bool(batch.loss_of(right) > max(swapped) + 0.01 * abs(max(swapped)))


def _ratios(formula: Formula, batch: Labelled) -> Iterator[float]:
    """Of the loss to the formula, on outputs that are ever further off. None if it cannot apply."""
    kind, random = formula.kind, np.random.default_rng(0)
    if kind == "sparse":
        known = None if batch.is_like_outputs else batch.as_labels()
    else:
        known = batch.as_rows() if batch.is_like_outputs else None
    if known is None or not known[1].any():
        return
    targets, weights = known
    for size, lean in ((0.3, 0.0), (1.0, 1.0), (2.0, -0.5)):
        # The lean favours some targets, which shows weights that are hidden in the loss.
        noise = random.uniform(-size, size, (len(targets), batch.width))
        if kind in SQUASHED_BY:
            logits = noise + lean * np.cos(np.arange(batch.width))
            shares = reached(SQUASHED_BY[kind], logits)
            outputs, costs = (
                logits if formula.from_logits else shares,
                _costs(kind, targets, shares),
            )
        else:
            errors = noise * (targets.std() or 1) * size + lean * (targets - targets.mean())
            outputs, costs = targets + errors, errors**2 if kind == "squared" else abs(errors)
        yield batch.loss_of(outputs.reshape(batch.output_shape)) / (costs * weights).sum()


def _costs(kind: LossKind, targets: Array, shares: Array) -> Array:
    logs = logits_of("softmax", shares)
    if kind == "sparse":
        return -np.take_along_axis(logs, targets, axis=1)
    others = (1 - targets) * np.log1p(-shares) if kind == "binary" else 0
    return np.asarray(-targets * logs - others)
