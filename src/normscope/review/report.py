"""Runs side by side: the settings that differ, their results, and the results over seeds."""

import json
import math
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from normscope.review.entries import FAILURES, RunEntry, waiting_jobs
from normscope.review.loaded_run import LoadedRun, load_run
from normscope.review.tables import Column, Table, setting_text
from normscope.runs.directory import SUCCESSES
from normscope.runs.sweep import runs_under

_LEADING_METRICS = 8
_SEEDS = ("seed", "settings.seed")  # The second is of a watched run.
_HIGHER_IS_BETTER = re.compile(
    r"acc|score|precision|recall|psnr|ssim|wups|(?<![a-z])(m?iou|auc|m?ap|f1|r2|a[123])(?![a-z])"
)


class Report:
    """What the page, the tab, the tables and the figures take. It names and labels the runs."""

    def __init__(self, paths: Sequence[Path], runs: list[LoadedRun]) -> None:
        entries = [run.entry for run in runs]
        self.paths, self.runs, self.entries = paths, runs, entries
        self.chosen, implied = _differing_keys(entries)
        self._incidental = _incidental_keys(entries, self.chosen)
        self._settings = [Column(key, "setting", key in implied) for key in self.chosen + implied]
        self._metrics = _metric_columns(entries)
        _label(entries, self.chosen)

    @property
    def title(self) -> str:
        names = [path.resolve().name for path in self.paths]
        return ", ".join([*names[:3], "…"] if len(names) > 3 else names)

    def indices(self, runs: Iterable[LoadedRun]) -> list[int]:
        places = {run.entry.path: index for index, run in enumerate(self.runs)}
        return [places[run.entry.path] for run in runs]

    @cached_property
    def runs_table(self) -> Table:
        settings, metrics = self._settings, self._metrics
        columns = [Column("run", "run"), Column("status", "status"), *settings]
        columns += [Column("step", "count"), *metrics, Column("seconds", "count", extra=True)]
        rows = [
            [
                entry.name,
                entry.status,
                *(setting_of(entry, column.name) for column in settings),
                entry.step,
                *(entry.metrics.get(column.name) for column in metrics),
                entry.seconds,
                entry.note,
            ]
            for entry in self.entries
        ]
        if any(run.repair for run in self.runs):
            columns.insert(2, Column("outcome", "status"))
            for row, run in zip(rows, self.runs, strict=True):
                row.insert(2, run.repair.outcome(run.findings) if run.repair else None)
        return Table([*columns, Column("note", "note")], rows)

    @cached_property
    def groups(self) -> list[list[int]]:
        """For each row of `seeds_table`, the indices of entries that differ in seed or fold."""
        groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
        keys = [key for key in self.chosen if key not in self._incidental]
        for index, entry in enumerate(self.entries):
            own = ("" if key in entry.fitted else _text(setting_of(entry, key)) for key in keys)
            groups[tuple(own)].append(index)
        return list(groups.values())

    @property
    def has_seeds(self) -> bool:
        return len(self.groups) < len(self.entries)

    @cached_property
    def group_labels(self) -> list[str]:
        """Names each group of seeds by no more of its settings than tell the groups apart."""
        known = [_best_known(self.entries[index] for index in group) for group in self.groups]
        labels: list[list[str]] = [[] for _ in known]
        seen: list[tuple[str, ...]] = [() for _ in known]
        for key in self.chosen:
            values = [setting_of(entry, key) for entry in known]
            longer = [(*own, _text(value)) for own, value in zip(seen, values, strict=True)]
            if key not in self._incidental and len(set(longer)) > len(set(seen)):
                seen = longer
                for label, value in zip(labels, values, strict=True):
                    if value is not None:
                        label.append(_brief(key, value, self.chosen))
        return [
            " ".join(label) or str(entry.settings.get("name") or entry.path.name)
            for label, entry in zip(labels, known, strict=True)
        ]

    @cached_property
    def seeds_table(self) -> Table:
        """Only finished or stopped runs are averaged. The spread is the sample deviation."""
        settings = [column for column in self._settings if column.name not in self._incidental]
        columns = [*settings, *(Column(name, "count") for name in ("n", "failed", "unfinished"))]
        for metric in self._metrics:
            columns.append(metric._replace(name=f"{metric.name} mean"))
            columns.append(Column(f"{metric.name} std", "spread", metric.extra))
        rows = []
        for members in ([self.entries[index] for index in group] for group in self.groups):
            finished = [entry for entry in members if entry.status in SUCCESSES]
            failed = sum(entry.status in FAILURES for entry in members)
            row = [setting_of(_best_known(members), column.name) for column in settings]
            row += [len(finished), failed, len(members) - len(finished) - failed]
            for metric in self._metrics:
                values = [e.metrics[metric.name] for e in finished if metric.name in e.metrics]
                has_spread = len(values) > 1 and all(map(math.isfinite, values))
                row.append(sum(values) / len(values) if values else None)
                row.append(statistics.stdev(values) if has_spread else None)
            rows.append(row)
        return Table(columns, rows)


def load_report(paths: Sequence[Path]) -> Report:
    runs = runs_under(paths)
    return Report(paths, [*map(load_run, runs), *map(LoadedRun, waiting_jobs(paths, runs))])


def averaged_seeds(runs: Sequence[LoadedRun]) -> list[LoadedRun]:
    """Of a setting's seeds, those that finished. Until one has, all that did not fail."""
    finished = [run for run in runs if run.entry.status in SUCCESSES]
    return finished or [run for run in runs if run.entry.status not in FAILURES]


def _differing_keys(entries: Sequence[RunEntry]) -> tuple[list[str], list[str]]:
    """Those that were chosen, and those that only follow, as a width does from the model."""
    known = [entry for entry in entries if entry.settings]
    keys = dict.fromkeys(key for entry in known for key in entry.settings)
    texts = {key: [_text(e.settings.get(key, "")) for e in known] for key in keys}
    differing = [key for key in keys if len(set(texts[key])) > 1]
    typed = _united(entry.typed for entry in entries)
    deciders = {"data.task", *(group for entry in known for group in entry.groups)}
    # A setting that only a waiting job changes differs all the same.
    waiting = [k for k in typed if k in keys and len({e.typed.get(k) for e in entries}) > 1]
    chosen = [k for k in typed if k in differing or (k in waiting and len(known) < len(entries))]
    first = ("experiment", "model")
    for key in sorted(differing, key=lambda key: (key not in first, key not in deciders)):
        choices = [tuple(texts[k][i] for k in chosen if k in deciders) for i in range(len(known))]
        follows = len(set(zip(choices, texts[key], strict=True))) == len(set(choices))
        mirrors = any(texts[key] == texts[other] for other in chosen)
        is_fitted = all(key in entry.fitted for entry in known)
        if key not in chosen and (key in _SEEDS or not (follows or mirrors or is_fitted)):
            chosen.append(key)
    return chosen, [key for key in differing if key not in chosen]


def _label(entries: Sequence[RunEntry], keys: Sequence[str]) -> None:
    """Names each by as much of its path as tells it apart, and by its settings."""
    root = Path(os.path.commonpath([entry.path.parent for entry in entries]))
    for entry in entries:
        values = ((key, setting_of(entry, key)) for key in keys[:4])
        shown = [_brief(key, value, keys) for key, value in values if value is not None]
        entry.name = entry.path.relative_to(root).as_posix()
        entry.label = f"{entry.name}: {' '.join(shown)}" if shown else entry.name


def _best_known(entries: Iterable[RunEntry]) -> RunEntry:
    return max(entries, key=lambda entry: len(entry.settings))


def _brief(key: str, value: Any, keys: Sequence[str]) -> str:
    """`key=value` for a label. The key's last part will do if no other of `keys` ends in it."""
    end = key.rpartition(".")[2]
    name = end if [other.rpartition(".")[2] for other in keys].count(end) == 1 else key
    text = setting_text(value) if isinstance(value, float) else _text(value)
    return f"{name}={text}" if len(text) <= 32 else f"{name}=…{text[-31:]}"


def _incidental_keys(entries: Sequence[RunEntry], chosen: Sequence[str]) -> set[str]:
    """Runs that differ only in these are seeds or folds of one setting.

    A name counts as a setting where it is all that tells two runs apart, as of watched models.
    """
    known = [entry for entry in entries if entry.settings]
    others = [key for key in chosen if key not in ("name", "tags")]
    choices = {tuple(_text(setting_of(entry, key)) for key in others) for entry in known}
    is_needless = len(choices) == len(known) and all(e.settings.keys() & _SEEDS for e in known)
    fitted = {key for entry in known for key in entry.fitted if key not in chosen}
    return {*_SEEDS, "data.fold", *fitted, "tags", *(["name"] if is_needless else [])}


def setting_of(entry: RunEntry, key: str) -> Any:
    """A number or a text; None if the run has no such key."""
    if not entry.settings and key in entry.typed:
        try:
            number = float(entry.typed[key])
        except ValueError:
            return entry.typed[key].strip("'\"")
        return int(number) if entry.typed[key].isdigit() else number
    if key not in entry.settings:
        return None
    value = entry.settings[key]
    return value if type(value) in (int, float) else _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _metric_columns(entries: Sequence[RunEntry]) -> list[Column]:
    leading = _united(entry.headline_metrics for entry in entries)[:_LEADING_METRICS]
    names = _united([leading, *(entry.metrics for entry in entries)])
    return [
        Column(name, "metric", name not in leading, higher_is_better(name, entries))
        for name in names
    ]


def higher_is_better(tag: str, entries: Sequence[RunEntry]) -> bool:
    """As the runs' `monitor_mode` says of this metric on any split, or else by its name."""
    metric = tag.partition("/")[2]
    for settings in (entry.settings for entry in entries):
        if str(settings.get("trainer.monitor")).partition("/")[2] == metric:
            return bool(settings.get("trainer.monitor_mode") == "max")
    return "loss" not in metric and bool(_HIGHER_IS_BETTER.search(metric.lower()))


def _united(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
