"""Which variables train, in which optimizer group, and which loss terms they minimise."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import keras

from normscope.config.groups import group_configs
from normscope.config.schema import OptimizerConfig, TrainerConfig
from normscope.errors import UserError, some_of
from normscope.patterns import matches, require_matches

DEFAULT = ""  # The name of the group of all other variables.


@dataclass(frozen=True)
class Group:
    name: str
    variables: list[str]
    settings: OptimizerConfig
    minimizes: Sequence[str] = ()
    start_step: int = 1
    clips_alone: bool = False
    factors: Mapping[str, float] = field(default_factory=dict)  # On some variables' rates.

    @property
    def key(self) -> str:
        is_configured = self.name in self.settings.groups
        return f"optimizer.groups.{self.name}" if is_configured else "optimizer"


def choose_trainable(
    trainer: TrainerConfig, weights: Mapping[str, keras.Variable], layers: Mapping[str, keras.Layer]
) -> dict[str, keras.Variable]:
    """Applies `train_only` and `freeze`. A layer with nothing left to train is marked as such."""
    only, freeze = trainer.train_only, trainer.freeze
    require_matches("trainer.train_only", only, weights)
    require_matches("trainer.freeze", freeze, weights)
    frozen = {
        id(weight)
        for name, weight in weights.items()
        if matches(name, freeze) or (only and not matches(name, only))
    }
    for layer in layers.values():
        learnt = layer.trainable_weights or layer.weights
        if learnt and all(id(weight) in frozen for weight in learnt):
            layer.trainable = False  # Batch norm then uses its statistics and keeps them.
    trainable = {
        name: weight
        for name, weight in weights.items()
        if weight.trainable and id(weight) not in frozen
    }
    if not trainable:
        raise UserError("trainer.train_only and trainer.freeze leave no variable to train.")
    return trainable


def make_groups(
    config: OptimizerConfig, trained: Sequence[str], in_call_order: Sequence[str]
) -> list[Group]:
    """Both list the trained variables. The default group comes first, unless it is empty."""
    groups, owners = [], dict[str, str]()
    for name, (selection, settings, clips_alone) in group_configs(config).items():
        require_matches(f"optimizer.groups.{name}.variables", selection.variables, trained)
        variables = [variable for variable in trained if matches(variable, selection.variables)]
        for variable in variables:
            if owners.setdefault(variable, name) != name:
                raise UserError(
                    f"{variable} is in both optimizer.groups.{owners[variable]} and "
                    f"optimizer.groups.{name}, but a variable can be in one group only."
                )
        own = (selection.minimizes, selection.start_step, clips_alone)
        groups.append(Group(name, variables, settings, *own))
    rest = Group(DEFAULT, [variable for variable in trained if variable not in owners], config)
    defaults = [rest]
    if config.layer_decay and rest.variables:
        defaults = _decayed(rest, [name for name in in_call_order if name not in owners])
        clashes = [group.name for group in defaults if group.name in config.groups]
        if clashes:
            raise UserError(f"optimizer.groups.{clashes[0]} is named like a layer of layer_decay.")
    return [group for group in (*defaults, *groups) if group.variables]


def variables_by_terms(
    groups: Sequence[Group], terms: Collection[str]
) -> dict[tuple[str, ...], list[str]]:
    """For each set of terms that some groups minimise, the variables of those groups."""
    named = [pattern for group in groups for pattern in group.minimizes]
    for group in groups:
        require_matches(f"{group.key}.minimizes", group.minimizes, terms, "loss term")
    others = tuple(term for term in terms if not matches(term, named))
    found: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for group in groups:
        if named and not (group.minimizes or set(others) - {"auxiliary"}):
            raise UserError(
                f"Every loss term is named in some group's `minimizes`, which leaves none for "
                f"{some_of(group.variables, 3)}. Put those in a group that names its terms too."
            )
        own = tuple(term for term in terms if matches(term, group.minimizes))
        found[own if group.minimizes else others] += group.variables
    return dict(found)


def _decayed(rest: Group, variables: list[str]) -> list[Group]:
    """The last level keeps the whole rate, and each one before it gets a share of the next."""
    config = rest.settings
    owners = {"/".join(n.split("/")[:end]) for n in variables for end in range(1, n.count("/") + 1)}
    require_matches("optimizer.layer_decay_starts", config.layer_decay_starts, owners, "layer")
    starts = {path for path in owners if matches(path, config.layer_decay_starts)}
    starts = starts or _main_parts(variables, "", len(variables))
    levels: dict[str, set[str]] = defaultdict(set)
    level = "first"
    for variable in variables:
        holders = [path for path in starts if variable.startswith(f"{path}/")]
        level = min(holders, key=len, default=level)
        levels[level].add(variable)
    groups = []
    for distance, (name, members) in enumerate(reversed(levels.items())):
        rate = config.learning_rate * (config.layer_decay or 1) ** distance
        own = [variable for variable in rest.variables if variable in members]
        settings = config.model_copy(update={"learning_rate": rate})
        groups.append(
            replace(rest, name=name if distance else DEFAULT, variables=own, settings=settings)
        )
    return groups


def _main_parts(variables: Sequence[str], prefix: str, total: int) -> set[str]:
    """The layers directly below `prefix`. One that holds most of all variables is opened up."""
    parts = defaultdict(list)
    for variable in variables:
        name, slash, _ = variable.removeprefix(prefix).partition("/")
        if slash:
            parts[prefix + name].append(variable)
    found = set()
    for path, members in parts.items():
        is_most = len(members) > total / 2
        found |= (_main_parts(members, f"{path}/", total) if is_most else None) or {path}
    return found
