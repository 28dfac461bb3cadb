"""For warm starts: what the inputs and outputs of a model of arrays or a table stand for."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from normscope.families.columns.column import plain_name
from normscope.families.generic.entries import as_described, by_output, entry
from normscope.interface import Vocabulary

Values = Mapping[str, Any]
Scale = tuple[float, float]  # A mean and a deviation.

_FARTHEST = 10  # Deviations between two means, and the ratio of two deviations.


def vocabularies(data: Values, sizes: Values, assets: Values) -> dict[str, Vocabulary]:
    if "target" not in assets:
        return {}
    found = of_columns(assets.get("columns", []), "input")
    for name, target in by_output(assets["target"]).items():
        if target["task"] != "other":
            what = "targets" if target["task"] == "regression" else "classes"
            own = Vocabulary(_output_names(target, assets), output=entry("prediction", name))
            found = {f"{what} of {name}" if name else what: own} | found
    return found


def with_earlier_scales(data: Values, assets: Values, earlier: Values) -> dict[str, Any]:
    found, others = dict(assets), by_output(earlier.get("target", {}))
    if "target" in assets:
        found["target"] = as_described(
            {
                name: target | _target_scale(target, assets, others.get(name, {}), earlier)
                for name, target in by_output(assets["target"]).items()
            }
        )
    inputs = assets.get("inputs", {"": {}})
    scales = {
        n: _input_scale(own, earlier.get("inputs", {}).get(n, {})) for n, own in inputs.items()
    }
    if any(scales.values()) and "columns" not in assets:
        found["inputs"] = {name: own | scales[name] for name, own in inputs.items()}
    return found | columns_with_earlier_scales(assets, earlier)


def _target_scale(target: Values, assets: Values, other: Values, earlier: Values) -> dict[str, Any]:
    """What changes in a `target`, given the `other` that the source run has for its output."""
    if not target["task"] == other.get("task") == "regression":
        return {}
    names, theirs = _output_names(target, assets), _output_names(other, earlier)
    if target["mean"] and other["mean"]:
        # One scale may stand for all columns.
        by_name = dict(zip(theirs, zip(other["mean"], other["std"], strict=True), strict=False))
        return _scales_to_use(target, map(by_name.get, names))
    if names == theirs and target["mean"]:  # The source's weights give the amounts as they are.
        return {"mean": [], "std": [], "gradient_factors": []}
    if names == theirs and other["mean"] and (target["spare_factors"] or "columns" not in assets):
        factors = target["spare_factors"] or other.get("gradient_factors", [])
        return {"mean": other["mean"], "std": other["std"], "gradient_factors": factors}
    return {}


def _input_scale(notes: Values, other: Values) -> dict[str, Any]:
    """The same for an input of arrays. It is scaled if the source's was, even unasked."""
    if "mean" not in other:
        return {}
    if "mean" not in notes:
        return {key: other[key] for key in ("mean", "std", "dtype")}
    if len(notes["mean"]) != len(other["mean"]):
        return {}
    return _scales_to_use(notes, zip(other["mean"], other["std"], strict=True))


def _scales_to_use(own: Values, earlier: Iterable[Scale | None]) -> dict[str, Any]:
    kept = list(map(scale_to_use, zip(own["mean"], own["std"], strict=True), earlier))
    return {"mean": [mean for mean, _ in kept], "std": [std for _, std in kept]}


def of_columns(columns: Sequence[Values], key: str) -> dict[str, Vocabulary]:
    """The vector that all columns are joined to, and the table of each that is embedded."""
    found, joined, keys = {}, [], [key]
    for column in columns:
        name, names = column["name"], _value_names(column)
        if column["embedding"]:
            keys.append(f"ids_{plain_name(name)}")
            found[f"values of {name}"] = Vocabulary(names, ids=keys[-1])
            names = [f"{name}[{place}]" for place in range(column["embedding"])]
        joined += names
    return found | ({"columns": Vocabulary(joined, features=keys)} if columns else {})


def columns_with_earlier_scales(assets: Values, earlier: Values) -> dict[str, Any]:
    scales = {c["name"]: (c["mean"], c["std"]) for c in earlier.get("columns", []) if _is_scaled(c)}
    columns = [dict(column) for column in assets.get("columns", [])]
    for column in filter(_is_scaled, columns):
        own = (column["mean"], column["std"])
        column["mean"], column["std"] = scale_to_use(own, scales.get(column["name"]))
    return {"columns": columns} if columns else {}


def scale_to_use(own: Scale, earlier: Scale | None) -> Scale:
    """The earlier one, under which the weights were learnt.

    If that is far off, the unit has probably changed, which the data's own scale makes up for.
    """
    if earlier is None:
        return own
    distance, ratio = abs(own[0] - earlier[0]) / earlier[1], own[1] / earlier[1]
    return earlier if max(distance, ratio, 1 / ratio) < _FARTHEST else own


def _output_names(target: Values, assets: Values) -> list[str]:
    """Classes that are mere numbers mean something else in another column."""
    columns = assets.get("target_columns", [])
    columns = [name for name in columns if name in (target.get("sources") or columns)]
    if target["classes"] and not target.get("is_renumbered"):
        return list(target["classes"])
    if columns and target["task"] == "regression":
        return list(columns)
    numbers = target["classes"] or range(target["shape"][-1])
    return ["=".join([*columns, str(number)]) for number in numbers]


def _value_names(column: Values) -> list[str]:
    name, kind = column["name"], column["kind"]
    if kind == "number":
        names = [name if _is_scaled(column) else f"{name} (unscaled)", f"{name} (missing)"]
        return names[: 1 + column["has_gaps"]]
    if kind in ("boolean", "date"):
        cycles = [f"{name} ({f} of {c})" for c in column["cycles"] for f in ("sine", "cosine")]
        return [f"{name} ({kind})", *cycles, *[f"{name} (missing)"] * column["has_gaps"]]
    if kind in ("category", "text"):
        return [f"{name}={category}" for category in column["categories"]]
    if kind == "buckets":
        edges = pairwise([-np.inf, *column["boundaries"], np.inf])
        return [f"{float(low)}<={name}<{float(high)}" for low, high in edges]
    suffix = f" (hash of {column['ids']})" if kind == "hash" else ""
    return [f"{name}={number}{suffix}" for number in range(column["ids"])]


def _is_scaled(column: Values) -> bool:
    return (column["mean"], column["std"]) != (0, 1)
