"""Reading what a comparison needs from runs and sweeps, whatever state they are in."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from normscope.config.fields import flatten, mapping_at
from normscope.diagnosis.curves import Curves
from normscope.errors import UserError
from normscope.runs.directory import RunDirectory
from normscope.runs.metrics import SCORED_SHARE, in_percent
from normscope.runs.sweep import NOT_STARTED, SweepDirectory
from normscope.runs.tags import LOSS, VALIDATION_LOSS

FAILURES = ("diverged", "failed", "killed", "unreadable")
# These differ between any two jobs, and say nothing about either.
_BOOKKEEPING = ("resume", "logger.wandb.name", "logger.wandb.group")
_SHOWN_TEST_METRICS = 2


@dataclass
class RunEntry:
    """A run, or a sweep's job that has none yet."""

    path: Path
    status: str
    name: str = ""  # This, the label and the replicate are set by a `Report`.
    label: str = ""
    replicate: tuple[str, ...] | None = None  # Its seed and fold, or whatever else is averaged.
    created: str = ""
    fingerprint: str | None = None  # Of its data.
    step: int | None = None
    seconds: float | None = None
    note: str = ""  # Why it failed, or its first finding.
    settings: dict[str, Any] = field(default_factory=dict)  # A group's choice is under its name.
    groups: list[str] = field(default_factory=list)
    typed: dict[str, str] = field(default_factory=dict)  # What its command line set.
    fitted: list[str] = field(default_factory=list)  # The keys that followed from its data.
    metrics: dict[str, float] = field(default_factory=dict)
    headline_metrics: list[str] = field(default_factory=list)


class Score(NamedTuple):
    tag: str
    value: float
    share: float = 1.0  # Of the validation split, that it was scored on.

    @property
    def text(self) -> str:
        part = f" (on {in_percent(self.share)} of the split)" if self.share < 1 else ""
        return f"{self.value:.4g}{part}"


def best_monitored(config: Mapping[str, Any], curves: Curves) -> Score | None:
    """The best value of `trainer.monitor`, which is that of the best checkpoint."""
    trainer = config.get("trainer") or {}
    tag, higher = str(trainer.get("monitor")), trainer.get("monitor_mode") == "max"
    values = curves[tag].values
    finite = values[np.isfinite(values)]
    if not len(finite):
        return None
    share = float(curves[f"eval/{SCORED_SHARE}"].values.min(initial=1))
    return Score(tag, float(finite.max() if higher else finite.min()), share)


def best_known(entries: Iterable[RunEntry]) -> RunEntry:
    """The one that knows most of its settings. A waiting job knows few."""
    return max(entries, key=lambda entry: len(entry.settings))


def read_entry(run: RunDirectory, curves: Curves | None = None) -> RunEntry:
    """Without `curves`, the entry has the settings and the status but no metrics."""
    try:
        state, config = run.state(), run.config()
        entry = RunEntry(run.path, run.status(), step=state["step"], seconds=state.get("seconds"))
        entry.created, entry.fingerprint = state.get("created") or "", state.get("fingerprint")
        entry.note = str(state.get("error") or "").strip().partition("\n")[0]
        choices = dict(config.get("choices") or {})
        settings = flatten({key: value for key, value in config.items() if key != "choices"})
        entry.settings = {k: v for k, v in (choices | settings).items() if k not in _BOOKKEEPING}
        entry.fitted = mapping_at(mapping_at(config, "model"), "spec").get("fitted", [])
        if state.get("watched"):
            entry.settings = {key: _as_typed(key, value) for key, value in entry.settings.items()}
        entry.groups, entry.typed = list(choices), _typed(state.get("overrides") or [])
        if curves is not None:
            _add_metrics(entry, config, state, curves)
            if curves.damage:
                lost = f"metrics.jsonl has lost {'; '.join(curves.damage)}."
                entry.note = f"{entry.note} {lost}".strip()
    except UserError as error:
        # The note goes into tables and pages that are passed on, beside the run's name.
        return RunEntry(run.path, "unreadable", note=str(error).replace(f"{run.path}/", ""))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        return RunEntry(
            run.path, "unreadable", note=f"run.json or config.yaml is damaged: {error!r}"
        )
    return entry


def waiting_jobs(paths: Sequence[Path], runs: Sequence[RunDirectory]) -> Iterator[RunEntry]:
    """The jobs without a run, of the sweeps that are among `paths` or hold `runs` below them."""
    given = [Path(os.path.normpath(path.expanduser().absolute())) for path in paths]
    tops = [path.parent if path.is_file() else path for path in given]  # Such as sweep.json.
    holders = (f for run in runs for f in run.path.parents if any(map(f.is_relative_to, tops)))
    folders = dict.fromkeys([*tops, *holders])
    for sweep in filter(SweepDirectory.exists, map(SweepDirectory, folders)):
        with suppress(UserError):  # Its runs can be compared all the same.
            for job in sweep.plan().jobs:
                if sweep.status(job) == NOT_STARTED:
                    folder = Path(os.path.normpath(sweep.run(job).path))
                    yield RunEntry(folder, NOT_STARTED, typed=_typed(job.overrides))


def _as_typed(key: str, value: Any) -> Any:
    """Keras numbers the optimizers of one process, and rounds a learning rate to float32."""
    if key == "optimizer.name":
        return re.sub(r"_\d+$", "", str(value))
    is_rounded = key == "optimizer.learning_rate" and isinstance(value, float)
    return float(str(np.float32(value))) if is_rounded else value


def _typed(overrides: Sequence[str]) -> dict[str, str]:
    return {key.lstrip("+~"): value for key, _, value in (o.partition("=") for o in overrides)}


def _add_metrics(
    entry: RunEntry, config: dict[str, Any], state: dict[str, Any], curves: Curves
) -> None:
    if len(curves.steps):  # run.json is only as new as the last checkpoint.
        entry.step = max(entry.step or 0, int(curves.steps[-1]))
    collections = (config.get("collections") or {}).get("names") or []
    inner = ("norms", "activations", "histograms", *(n for n in collections if n != "losses"))
    inner = tuple(
        f"eval/{name}{end}" for name in inner for end in ("/", "_max/", "_spread/", "_zeros/")
    )
    tags = [t for t in curves.tags if t.startswith(("eval/", "test/")) and not t.startswith(inner)]
    last = {tag: float(curves[tag].values[-1]) for tag in (*tags, "losses/total") if tag in curves}
    best = best_monitored(config, curves)
    if state.get("result_step") is not None:
        _add_result(entry, state, curves, best)
        return
    if best:
        entry.metrics[f"best {best.tag}"] = best.value
    outputs = ("", *((config.get("loss") or {}).get("outputs") or ()))
    by_output = [
        [tag for tag in state["metrics"] if tag.rpartition("/")[0] == f"test/{name}".rstrip("/")]
        for name in outputs
    ]
    leading = [tag for tags in zip_longest(*by_output) for tag in tags if tag]  # Each one's first.
    leading = [tag for tag in leading if not tag.endswith(SCORED_SHARE)]
    twin = best.tag.replace("eval/", "test/", 1) if best else ""
    if twin in leading:
        leading = [twin]
    entry.headline_metrics = [*entry.metrics, *leading[:_SHOWN_TEST_METRICS]] or ["losses/total"]
    entry.headline_metrics += [tag for tag in last if tag.endswith(f"/{SCORED_SHARE}")][-1:]
    entry.metrics |= last


def _add_result(entry: RunEntry, state: dict[str, Any], curves: Curves, best: Score | None) -> None:
    """Of a watched `fit`. No checkpoint holds the best weights, so the model's own scores lead."""
    entry.metrics = {tag: float(value) for tag, value in state["metrics"].items()}
    tested = [tag for tag in entry.metrics if tag.startswith("test/") and tag.count("/") == 1]
    leading = [tag for tag in entry.metrics if tag == VALIDATION_LOSS]
    entry.headline_metrics = leading + tested[:_SHOWN_TEST_METRICS] or [LOSS]
    losses = curves[LOSS].values[curves[LOSS].steps <= state["result_step"]]
    if len(losses):
        entry.metrics[LOSS] = float(losses[-1])
    if best:
        entry.metrics[f"best {best.tag}"] = best.value
