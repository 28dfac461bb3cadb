"""What was set for one option or class leaves with it, when something later replaces that.

Hydra merges files key by key, so on its own it would hand a rate that was tuned for Adam to SGD.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig, OmegaConf

from normscope.config.class_defaults import default_rate, own_defaults
from normscope.config.components import spec_of
from normscope.config.groups import Selection
from normscope.config.schema import OptimizerConfig
from normscope.config.tasks import task_table

Key = tuple[Any, ...]

COMMAND_LINE = "command line"
# Groups whose option files list their own valid keys.
PARTS_OF_THE_MODEL = ("backbone", "head", "text_encoder")
OPTION_GROUPS = ("model", *PARTS_OF_THE_MODEL, "data", "loss", "optimizer", "schedule")
# The groups whose files set values for other groups' options, and those other groups.
PRESETS = {"model": ("backbone", "loss", "optimizer", "schedule"), "experiment": OPTION_GROUPS}

_RATE = ("optimizer", "learning_rate")
_FOR_ANY_OPTIMIZER = {*OptimizerConfig.model_fields, *Selection.model_fields} - {"learning_rate"}


@dataclass
class Source:
    """A file, or the command line."""

    group: str  # Of the option that the file belongs to.
    settings: dict[Key, Any]


def leaves(tree: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    if isinstance(tree, Mapping) and (tree or not key):
        for name, branch in tree.items():
            yield from leaves(branch, (*key, name))
    else:
        yield key, tree


class Replacements:
    """Changes `config`, which Hydra has merged from the `sources`, in their order."""

    def __init__(self, config: DictConfig, sources: list[Source]) -> None:
        self._config, self._sources = config, sources
        self._with_other_optimizer: set[str] = set()  # Presets.

    def keys_set(self, *, but_by: Iterable[str]) -> list[str]:
        """The dotted keys that the sources still set, apart from those of some groups."""
        sources = [source for source in self._sources if source.group not in but_by]
        return [".".join(map(str, key)) for source in sources for key in source.settings]

    def replace_option(self, preset: str, group: str) -> None:
        """Drops what the preset's files set for the option of `group` that it had chosen."""
        section, stays = _section_of(group), self._what_stays(group)
        for source in self._of(preset):
            self._drop(source, _keys_in(source, section, but=stays))
        if group == "optimizer":
            self._with_other_optimizer.add(preset)
        if preset == "model":
            self._drop_tuned_for(group)

    def replace_classes(self) -> None:
        """A class that stands in for the option's own starts from its own defaults."""
        for group in ("model", *PARTS_OF_THE_MODEL, "loss", "schedule"):
            section = _section_of(group)
            if earlier := self._before_the_class(section, group):
                self._take_own_defaults(section, earlier)
                if group != "model" and any(source.group == "model" for source in earlier):
                    self._drop_tuned_for(group)
        earlier = self._before_the_class(("optimizer",), "optimizer")
        self._start_afresh(("optimizer",), earlier)
        self._with_other_optimizer |= PRESETS.keys() & {source.group for source in earlier}
        if any(source.group == "model" for source in earlier):
            self._drop_tuned_for("optimizer")
        whole = self._at(("optimizer", "_target_"))
        for section in self._groups():
            if target := self._at((*section, "_target_")):
                earlier = self._before_the_class(section, "", whole)
                self._start_afresh(section, earlier, inherits_rate=target == whole)

    def follow_the_optimizer(self, rate_of: Callable[[str], float]) -> None:
        """A preset's group that has no class of its own keeps its share of the preset's rate."""
        for section in self._groups():
            if self._at((*section, "_target_")):
                continue
            for source in self._of(*self._with_other_optimizer):
                self._drop(source, _keys_in(source, section, {*_FOR_ANY_OPTIMIZER, _RATE[1]}))
            key = (*section, "learning_rate")
            setters = [source.group for source in self._sources if key in source.settings]
            if setters and setters[-1] in self._with_other_optimizer:
                rates = own, whole, tuned = self._at(key), self._at(_RATE), rate_of(setters[-1])
                if tuned and all(isinstance(rate, int | float) for rate in rates):
                    self._set(key, float(f"{own * whole / tuned:.6g}"))

    def _what_stays(self, group: str) -> set[str]:
        if group != "data":
            return {"model": {"backbone"}, "optimizer": _FOR_ANY_OPTIMIZER}.get(group, set())
        data: Any = OmegaConf.to_container(self._config.data)
        kept = set(spec_of(data).kept)  # These belong to the recipe's model as much as to its data.
        return kept if data.get("task") in task_table(data) else kept - {"task"}

    def _drop_tuned_for(self, group: str) -> None:
        declaration = ("model", "spec", "tuned_for", group)
        for source in self._of("model"):
            names = source.settings.get(declaration) or ()
            self._drop(source, [tuple(str(name).split(".")) for name in names])

    def _before_the_class(self, section: Key, group: str, target: Any = None) -> list[Source]:
        """The sources that were written for another class than the section has in the end.

        An option's own files count as one, so that it may derive from another option.
        """
        earlier: list[Source] = []
        for place, source in enumerate(self._sources):
            named = source.settings.get((*section, "_target_"), target)
            if named != target and target and source.group != group:
                earlier = self._sources[:place]
            target = named
        return earlier

    def _start_afresh(
        self, section: Key, earlier: list[Source], *, inherits_rate: bool = False
    ) -> None:
        for source in earlier:
            self._drop(source, _keys_in(source, section, but=_FOR_ANY_OPTIMIZER))
        target = self._at((*section, "_target_"))
        lacks_rate = "learning_rate" not in (self._at(section) or ())
        if lacks_rate and isinstance(target, str) and not inherits_rate:
            self._set((*section, "learning_rate"), default_rate(".".join(section), target))

    def _take_own_defaults(self, section: Key, earlier: list[Source]) -> None:
        """An argument for which the class has no default stays, since the class needs it."""
        for name, value in own_defaults(str(self._at((*section, "_target_")))).items():
            key = (*section, name)
            is_given = any(key in source.settings for source in self._sources[len(earlier) :])
            if any(key in source.settings for source in earlier) and not is_given:
                self._set(key, value) if value is not None else self._delete(key)

    def _groups(self) -> list[Key]:
        groups = self._at(("optimizer", "groups"))
        names = groups if isinstance(groups, DictConfig) else ()
        return [("optimizer", "groups", name) for name in names]

    def _of(self, *groups: str) -> list[Source]:
        return [source for source in self._sources if source.group in groups]

    def _drop(self, source: Source, keys: Iterable[Key]) -> None:
        """Each key falls back to what the other sources give it."""
        for key in source.settings.keys() & set(keys):
            others = [s for s in self._sources if key in s.settings]
            is_in_force = others.pop() is source
            del source.settings[key]
            if is_in_force and others:
                self._set(key, others[-1].settings[key])
            elif is_in_force:
                while not any(_keys_in(other, key[:-1]) for other in self._sources):
                    key = key[:-1]  # No source is left for the block that held it.
                self._delete(key)

    def _at(self, key: Key) -> Any:
        found: Any = self._config
        for name in key:
            found = found.get(name) if isinstance(found, DictConfig) else None
        return found

    def _set(self, key: Key, value: Any) -> None:
        if isinstance(block := self._at(key[:-1]), DictConfig):
            block[key[-1]] = value

    def _delete(self, key: Key) -> None:
        if isinstance(block := self._at(key[:-1]), DictConfig) and key[-1] in list(block):
            del block[key[-1]]


def _section_of(group: str) -> Key:
    return ("model", group) if group in PARTS_OF_THE_MODEL else (group,)


def _keys_in(source: Source, section: Key, but: Iterable[str] = ()) -> list[Key]:
    depth, spared = len(section), {(name,) for name in but}
    inside = [key for key in source.settings if key[:depth] == section]
    return [key for key in inside if key[depth : depth + 1] not in spared]
