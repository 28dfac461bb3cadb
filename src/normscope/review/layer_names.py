"""Which of a run's tags are a value per layer, their order, and their names across runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from normscope.diagnosis.evidence import sorted_like

LEADING = (
    *("norms", "gradients", "weights", "updates"),
    *("rms", "changes", "effective_rank", "spectral_norm", "stable_rank"),
)
# What an axis or a colour bar calls the values of a collection.
MEANINGS = {
    "norms": "activation norm",
    "norms_max": "largest activation norm",
    "norms_spread": "spread across the batch",
    "gradients": "gradient norm",
    "weights": "weight norm",
    "updates": "update over weight norm",
    "dead_units": "share of dead units",
    "activations_zeros": "share of zeros",
    "saturation": "share of saturated outputs",
    "attention_entropy": "attention entropy in nats",
    "eval/norms": "activation norm in validation",
    "rms": "activation RMS",
    "eval/rms": "activation RMS in validation",
    "changes": "activation's RMS change",
    "effective_rank": "effective rank of the activation",
    "spectral_norm": "spectral norm of the kernel",
    "stable_rank": "stable rank of the kernel",
}
# These lie between 0 and about 1, where a log scale would hide what matters.
LINEAR = (
    "dead_units",
    "activations_zeros",
    "norms_spread",
    "kernel_spread",
    "saturation",
    "attention_entropy",
    "attention_ahead",
)
_NOT_BY_LAYER = (
    *("eval", "test", "epoch", "optimizer", "gradient_noise"),
    *("losses_mean", "losses_max", "losses_max_step", "losses_max_share"),
    *("losses_sampled", "losses_constant", "losses_floor"),
)
_NUMBER = re.compile(r"_?\d+(?![a-z\d])")  # Of `dense_3` or `stage2`, but not of `conv2d`.


def layers_by_collection(
    tags: Iterable[str], order: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """The leading collections come first. `order` is the content of layers.json."""
    found = defaultdict(list)
    for tag in sorted(tags):
        collection, _, name = tag.partition("/")
        if tag.startswith(("eval/norms/", "eval/rms/")):
            inner, _, name = name.partition("/")
            collection = f"eval/{inner}"
        if name not in ("", "global") and collection not in _NOT_BY_LAYER:
            found[collection].append(name)
    variables, activations = order.get("variables", ()), order.get("activations", ())
    owners = [name.rpartition("/")[0] for name in variables]
    called = [name.partition("/call_")[0] for name in activations]
    # A layer of layers, such as an attention, stands where its last variable does.
    paths = [name.split("/") for name in reversed(variables)]
    scopes = dict.fromkeys("/".join(path[:end]) for path in paths for end in range(1, len(path)))
    orders = variables, activations, owners, called, list(reversed(scopes))
    collections = dict.fromkeys([*(name for name in LEADING if name in found), *found])
    return {name: _in_order(found[name], orders) for name in collections}


def merged(orders: Iterable[Sequence[str]]) -> list[str]:
    """The layers of several runs. One that only some have follows its neighbour in those."""
    names: list[str] = []
    for order in dict.fromkeys(map(tuple, orders)):
        place = 0
        for name in order:
            if name not in names:
                names.insert(place, name)
            place = names.index(name) + 1
    return names


def _in_order(names: list[str], orders: Sequence[Sequence[str]]) -> list[str]:
    """By the order that has most of them."""
    return sorted_like(max(orders, key=lambda order: len(set(order) & set(names))), names)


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
