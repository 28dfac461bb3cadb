"""Short labels for runs and settings, from the keys that tell them apart. As in page/labels.js."""

from collections.abc import Sequence

from normscope.review.entries import RunEntry
from normscope.review.settings import as_text, setting_of
from normscope.review.tables import setting_text

_LONGEST_VALUE = 32


def labels(
    entries: Sequence[RunEntry], keys: Sequence[str], least: int = 0, spare: Sequence[str] = ()
) -> list[str]:
    """What was swept in an entry's own folder comes first, then what tells it from the others.

    A label has no more keys than that takes, or `least` keys if as many were swept. The `spare`
    keys are only for entries that are otherwise alike.
    """
    texts = {key: [as_text(setting_of(entry, key)) for entry in entries] for key in (*keys, *spare)}
    sweepable = {key: texts[key] for key in keys}
    folders = [entry.path.parent for entry in entries]
    swept = {
        folder: _swept_keys([i for i, own in enumerate(folders) if own == folder], sweepable, least)
        for folder in set(folders)
    }
    found = []
    for index, entry in enumerate(entries):
        own, alike = list(swept[folders[index]]), list(range(len(entries)))
        for key in [*own, *texts]:
            still_alike = [other for other in alike if texts[key][other] == texts[key][index]]
            if len(still_alike) < len(alike) and key not in own:
                own.append(key)
            alike = still_alike
        shown = [key for key in own if setting_of(entry, key) is not None]
        found.append(" ".join(brief(entry, key, list(texts)) for key in shown))
    return found


def telling_keys(entries: Sequence[RunEntry], keys: Sequence[str]) -> list[str]:
    """Those that tell entries apart which the keys before them do not."""
    texts = {key: [as_text(setting_of(entry, key)) for entry in entries] for key in keys}
    return _swept_keys(list(range(len(entries))), texts, 0)


def _swept_keys(siblings: list[int], texts: dict[str, list[str]], least: int) -> list[str]:
    keys: list[str] = []
    kinds = 1  # How many of the siblings those keys tell apart.
    for key, values in texts.items():
        with_it = len({tuple(texts[k][index] for k in (*keys, key)) for index in siblings})
        if with_it > kinds or (len(keys) < least and len({values[i] for i in siblings}) > 1):
            keys.append(key)
            kinds = with_it
    return keys


def brief(entry: RunEntry, key: str, keys: Sequence[str]) -> str:
    """`key=value`. The key's last part will do if no other of `keys` ends in it."""
    end, value = key.rpartition(".")[2], setting_of(entry, key)
    name = end if [other.rpartition(".")[2] for other in keys].count(end) == 1 else key
    text = setting_text(value) if isinstance(value, float) else as_text(value)
    return f"{name}={text if len(text) <= _LONGEST_VALUE else '…' + text[1 - _LONGEST_VALUE :]}"
