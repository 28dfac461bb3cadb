"""One name for the layers that do the same job in models of different sizes."""

import re
from collections import defaultdict
from collections.abc import Sequence

_NUMBER = re.compile(r"_?\d+(?![a-z\d])")  # Of `dense_3` or `stage2`, but not of `conv2d`.


def shared_names(orders: Sequence[Sequence[str]]) -> list[list[str]]:
    """The layers of each run, renamed so that equal names can be compared.

    Keras numbers the layers of all models in a process, so one model's `dense_3` is the next one's
    `dense_6`. Those are numbered afresh. Where deeper models have more layers of a kind, the final
    one of each is called, say, `last block`.
    """
    paths = [[name.split("/") for name in order] for order in orders]
    for level in range(max((len(path) for own in paths for path in own), default=0)):
        # By their parent and their name without its number, and then by run.
        kinds: dict[tuple[str, ...], dict[int, list[list[str]]]] = defaultdict(dict)
        for run, own in enumerate(paths):
            for path in (path for path in own if len(path) > level):
                kinds[*path[:level], _NUMBER.sub("", path[level])].setdefault(run, []).append(path)
        for (*_, kind), by_run in kinds.items():
            _rename(list(by_run.values()), level, kind)
    return [["/".join(path) for path in own] for own in paths]


def _rename(by_run: list[list[list[str]]], level: int, kind: str) -> None:
    """Changes the part at `level` of the paths of one kind of layer."""
    names = [list(dict.fromkeys(path[level] for path in paths)) for paths in by_run]
    most = max(names, key=len)
    are_alike = all(set(own) <= set(most) for own in names)
    afresh = [kind, *(f"{kind}_{number}" for number in range(1, len(most)))]
    for paths, own in zip(by_run, names, strict=True):
        renamed = dict(zip(own, own if are_alike else afresh, strict=False))
        if min(map(len, names)) < len(most):
            renamed[own[-1]] = f"last {kind}".strip()
        for path in paths:
            path[level] = renamed[path[level]]
