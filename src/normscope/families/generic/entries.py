"""The names of a batch's entries, for data and models with several inputs or outputs.

A lone input or output has the name "". A position in a tuple is named by its number, and a nested
part by its path. So the entries are `input` and `label`, or `input/title` and `label/priority`.
"""

from collections.abc import Mapping
from typing import Any

import keras


def entry(kind: str, name: str) -> str:
    return f"{kind}/{name}" if name else kind


def entries_of(kind: str, batch: Mapping[str, Any]) -> dict[str, Any]:
    """Those of one kind, by name."""
    parts = ((*key.partition("/"), value) for key, value in batch.items())
    return {name: value for found, _, name, value in parts if found == kind}


def weights_for(output: str, batch: Mapping[str, Any]) -> Any:
    """Its own sample weights, or those of all outputs, or None."""
    return batch.get(entry("sample_weight", output), batch.get("sample_weight"))


def shares_weights(batch: Mapping[str, Any]) -> bool:
    return not any(entries_of("sample_weight", batch))


def metric_name(output: str, metric: str) -> str:
    return f"{output}/{metric}" if output else metric


def by_output(described: Mapping[str, Any]) -> dict[str, Any]:
    """From the `target` of the data's sizes or assets."""
    return dict(described.get("outputs", {"": described}))


def as_described(targets: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `by_output`."""
    return dict(targets[""]) if "" in targets else {"outputs": dict(targets)}


def flattened(nest: Any) -> dict[str, Any]:
    """The parts of any dicts and tuples, by name."""
    return {"/".join(map(str, path)): part for path, part in keras.tree.flatten_with_path(nest)}


def nested(parts: Mapping[str, Any]) -> Any:
    """Undoes `flattened`. No parts give None."""
    if not parts or "" in parts:
        return parts.get("")
    tops = dict.fromkeys(name.partition("/")[0] for name in parts)
    branches = {top: nested(entries_of(top, parts)) for top in tops}
    positions = [str(position) for position in range(len(branches))]
    return tuple(map(branches.get, positions)) if branches.keys() == {*positions} else branches
