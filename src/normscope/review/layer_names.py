"""Which of a run's tags are a value per layer, and their order from the input to the output."""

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
