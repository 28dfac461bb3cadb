"""Which settings tell runs apart, and which are averaged or cannot change a result."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from normscope.errors import UserError, some_of, suggest
from normscope.patterns import matches
from normscope.review.entries import RunEntry

SEEDS = ("seed", "settings.seed")  # The second is of a watched run.
FOLD = "data.fold"
AVERAGED = (*SEEDS, FOLD)  # By default.
# These decide what is recorded of a run, or how fast it goes, but not what it computes.
_INERT = (
    *("tags", "logger", "logger.*", "collections", "collections.*", "sweep"),
    *("trainer.log_every", "trainer.checkpoint_every", "trainer.keep_checkpoints"),
    *("trainer.profile_steps", "hardware.threads", "hardware.slurm_port"),
    *("data.cache", "data.workers"),
)


def setting_of(entry: RunEntry, key: str) -> Any:
    """A number or a text; None if the run has no such key."""
    if not entry.settings and key in entry.typed:
        try:
            number = float(entry.typed[key])
        except ValueError:
            return entry.typed[key].strip("'\"")
        return int(number) if number.is_integer() and abs(number) < 1e15 else number
    if key not in entry.settings:
        return None
    value = entry.settings[key]
    return value if type(value) in (int, float) else as_text(value)


def as_text(value: Any) -> str:
    """Equal settings have equal texts, such as 0 and 0.0."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def values_of(entry: RunEntry, keys: Iterable[str]) -> tuple[str, ...]:
    """To compare runs by. What followed from a run's data, as from its fold's size, is blank."""
    return tuple("" if key in entry.fitted else as_text(setting_of(entry, key)) for key in keys)


def differing_keys(entries: Sequence[RunEntry]) -> tuple[list[str], list[str]]:
    """Those that were chosen, and those that only follow, as a width does from the model."""
    known = [entry for entry in entries if entry.settings]
    keys = dict.fromkeys(key for entry in known for key in entry.settings)
    texts = {key: [as_text(e.settings.get(key, "")) for e in known] for key in keys}
    differing = [key for key in keys if len(set(texts[key])) > 1]
    typed = united(entry.typed for entry in entries)
    deciders = {"data.task", *(group for entry in known for group in entry.groups)}
    # A setting that only a waiting job changes differs all the same.
    waiting = [k for k in typed if k in keys and len({e.typed.get(k) for e in entries}) > 1]
    chosen = [k for k in typed if k in differing or (k in waiting and len(known) < len(entries))]
    inert, first = _inert_keys(known, differing), ("experiment", "model")
    for key in sorted(differing, key=lambda key: (key not in first, key not in deciders)):
        # A setting that matters must not hide behind one that does not.
        causes = [other for other in chosen if key in inert or other not in inert]
        choices = [tuple(texts[k][i] for k in causes if k in deciders) for i in range(len(known))]
        follows = len(set(zip(choices, texts[key], strict=True))) == len(set(choices))
        mirrors = any(texts[key] == texts[other] for other in causes)
        is_fitted = all(key in entry.fitted for entry in known)
        if key not in chosen and (key in AVERAGED or not (follows or mirrors or is_fitted)):
            chosen.append(key)
    chosen.sort(key=lambda key: key in AVERAGED)  # They say least about a run.
    return chosen, [key for key in differing if key not in chosen]


def incidental_keys(
    entries: Sequence[RunEntry], chosen: Sequence[str], implied: Sequence[str]
) -> set[str]:
    """Runs that differ only in these are of one setting.

    A name counts as a setting where it is all that tells two runs apart, as of watched models.
    """
    known = [entry for entry in entries if entry.settings]
    incidental = _inert_keys(known, [*chosen, *implied])
    incidental |= {key for entry in known for key in entry.fitted if key not in chosen}
    others = [key for key in chosen if key != "name" and key not in incidental]
    unnamed = {values_of(entry, others) for entry in known}
    named = {values_of(entry, [*others, "name"]) for entry in known}
    if len(named) == len(unnamed) and all(map(has_a_seed, known)):
        incidental.add("name")
    return incidental


def has_a_seed(entry: RunEntry) -> bool:
    """A watched run has one only if its user has given it among the settings."""
    return any(entry.settings.get(key) is not None for key in SEEDS)


def keys_to_average(entries: Sequence[RunEntry], over: Sequence[str]) -> list[str]:
    """`over` has whole keys or their ends. Only the seed and the fold need not differ."""
    usual = {"seed": SEEDS, "fold": [FOLD], FOLD: [FOLD]}
    found = (usual.get(name) or [swept_key(entries, name, "--over")] for name in one_by_one(over))
    return united(found) or list(AVERAGED)


def one_by_one(typed: Sequence[str]) -> list[str]:
    """The names of an option that may be repeated, or have commas between them."""
    return [name.strip() for names in typed for name in names.split(",") if name.strip()]


def swept_key(entries: Sequence[RunEntry], typed: str, option: str) -> str:
    """The whole key of a setting that differs, from the key or its end."""
    chosen, implied = differing_keys(entries)
    exact = [typed] if typed in (*chosen, *implied) else []
    if found := exact or ending_in(typed, chosen) or ending_in(typed, implied):
        return full_name(typed, found, option)
    choices = f"They differ in {some_of(chosen) or 'no setting'}."
    if ending_in(typed, united(entry.settings for entry in entries)):
        raise UserError(f"{option} is {typed!r}, a setting that all these runs share. {choices}")
    raise UserError(f"{option} is {typed!r}, which is no setting of these runs. {choices}")


def ending_in(end: str, names: Iterable[str]) -> list[str]:
    """The name that is `end`, or else those whose last parts are. Case does not matter."""
    end, lowered = end.lower(), {name: name.lower() for name in names}
    exact = [name for name, text in lowered.items() if text == end]
    return exact or [n for n, text in lowered.items() if text.endswith((f".{end}", f"/{end}"))]


def full_name(end: str, names: Sequence[str], option: str) -> str:
    found = ending_in(end, names)
    if len(found) > 1:
        raise UserError(f"{option} is {end!r}, which could be {' or '.join(found)}. Name one.")
    if not found:
        raise UserError(f"{option} is {end!r}, which no run has. {suggestion(end, names)}")
    return found[0]


def suggestion(end: str, names: Sequence[str]) -> str:
    ends = (name.replace("/", ".").rpartition(".")[2] for name in names)
    return suggest(end, united([names, ends]))


def united(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _inert_keys(known: Sequence[RunEntry], keys: Iterable[str]) -> set[str]:
    inert = {key for key in keys if matches(key, _INERT)}
    contents = {(entry.settings.get(FOLD), entry.fingerprint) for entry in known}
    is_one_data_set = len(contents) == len(dict(contents)) and all(e.fingerprint for e in known)
    return inert | {"data.root"} if is_one_data_set else inert
