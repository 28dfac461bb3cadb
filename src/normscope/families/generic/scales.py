"""The statistics of arrays by feature, and inputs that are filled and standardised with them.

A feature is a place on the last axis. An input's notes may have a `fill`, a `mean` and a `std`,
each with a number for every feature, or with one for all.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from normscope.errors import UserError
from normscope.interface import Array

_MOST_VALUES = 2**25  # Of a larger array, the statistics take examples at even intervals.
_FEWEST_PIXELS = 49


class Scaling(NamedTuple):
    """`data.scale_inputs`, `data.scale_targets` and `data.fill_gaps`."""

    inputs: bool = False
    targets: bool = False
    fills_gaps: bool = False


NO_SCALING = Scaling()


def scale_of(values: Array) -> tuple[list[float], list[float]]:
    """The means and the deviations of the finite values. A constant's deviation counts as 1."""
    rows = _finite_rows(values)
    if values.ndim < 4 and values[0].size >= _FEWEST_PIXELS and _are_pixels(rows):
        # On its own scale, a pixel at the border that is hardly ever lit would become huge.
        mean, std = scale_of(rows.ravel())
        return mean * rows.shape[1], std * rows.shape[1]
    varies = np.nanmax(rows, axis=0) > np.nanmin(rows, axis=0)
    return np.nanmean(rows, axis=0).tolist(), np.where(varies, np.nanstd(rows, axis=0), 1).tolist()


def means_of(values: Array) -> list[float]:
    return [*np.nanmean(_finite_rows(values), axis=0).tolist()]


def prepared(
    values: Any,
    notes: Mapping[str, Any],
    cast: Callable[..., Any] = np.asarray,
    where: Callable[..., Any] = np.where,
) -> Any:
    """An input as the model gets it. A tensor needs its own `cast` and `where`."""
    values = cast(values, "float32") if is_prepared(notes) else values
    if "fill" in notes:
        values = where(abs(values) < np.inf, values, np.array(notes["fill"], np.float32))
    if "mean" in notes:
        mean, std = np.array([notes["mean"], notes["std"]], np.float32)
        values = (values - mean) / std
    return values


def is_prepared(notes: Mapping[str, Any]) -> bool:
    return "fill" in notes or "mean" in notes


def feature_count(notes: Mapping[str, Any]) -> int:
    return len(notes.get("mean", notes.get("fill", ())))


def require_fitting(values: Array, notes: Mapping[str, Any], scaling: Scaling, origin: str) -> None:
    """For an input that gets the `notes` of a stored run."""
    if (count := feature_count(notes)) > 1 and values.shape[1:][-1:] != (count,):
        raise UserError(
            f"{origin} has rows of shape {list(values.shape[1:])}, but the run has statistics for "
            f"{count} features."
        )
    is_unfilled = scaling.fills_gaps and "fill" not in notes and values.dtype.kind == "f"
    if is_unfilled and not np.isfinite(values).all():
        raise UserError(
            f"{origin} has NaN or infinite values, but the run has no means to fill them with, "
            "since it was trained without data.fill_gaps=true. Fill or drop those."
        )


def _finite_rows(values: Array) -> Array:
    """[rows, features], with NaN for the gaps. A feature that has only gaps is 0."""
    some = values[:: 1 + values.size // _MOST_VALUES]
    rows = some.reshape(-1, values.shape[-1] if values.ndim > 1 else 1).astype(float)
    rows[np.isinf(rows)] = np.nan
    rows[:, np.isnan(rows).all(axis=0)] = 0
    return rows


def _are_pixels(rows: Array) -> bool:
    """Whether nearly all features share a background, and many span most of the whole range."""
    low, high = np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)
    on_background = max((low == low.min()).mean(), (high == high.max()).mean())
    wide = (high - low >= 0.8 * (high.max() - low.min())).sum()
    return bool(on_background >= 0.9 and wide >= max(len(low) / 4, 6))
