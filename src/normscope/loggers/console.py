"""What a run prints. Rich's markup is off throughout, so that users' text stays text."""

import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console as RichConsole
from rich.table import Table

from normscope.config.components import spec_of
from normscope.config.schema import Config, LoggedConfig, TrainerConfig
from normscope.errors import some_of
from normscope.interface import DataSource
from normscope.loggers.progress_bar import ProgressBar, clock, in_digits
from normscope.runs.directory import SUCCESSES, RunDirectory
from normscope.runs.faults import fault_folder
from normscope.runs.metrics import SCORED_SHARE, in_percent, partial_scores
from normscope.runs.skipped_checks import skipped_checks

_SUMMARY_ROWS = 24


class _OutlivingConsole(RichConsole):
    def on_broken_pipe(self) -> None:
        """Rich would end the program."""
        self.quiet = True


class Console:
    def __init__(self, *, quiet: bool = False, outlives_reader: bool = False) -> None:
        kind = _OutlivingConsole if outlives_reader else RichConsole
        self._out = kind(quiet=quiet, markup=False, emoji=False, highlight=False)

    def say(self, text: str, style: str | None = None) -> None:
        self._out.print(text, style=style, soft_wrap=True)  # Unwrapped, for copying.

    def opening(
        self, config: Config, hardware: str, data: DataSource, run: RunDirectory | None
    ) -> None:
        shown = ("model", "backbone", "head", "data", "loss", "optimizer", "schedule")
        chosen = [f"{g}={config.choices[g]}" for g in shown if config.choices.get(g)]
        self.say(" ".join(chosen), "bold")
        self.say(f"Run: {short_path(run.path) if run else ''}")
        self.say(f"Hardware: {hardware}")
        sizes = [f"{len(split):,} {name}" for name, split in data.splits.items()]
        stream = ["a stream to train on"] if data.stream else []
        self.say(f"Examples: {', '.join(stream + sizes)}")

    def model_summary(
        self, weights: Mapping[str, Any], trainable: Mapping[str, Any], graph: Any
    ) -> None:
        """Lists the layers as deep as fits on a screen."""
        paths = {name: name.split("/")[:-1] or [name] for name in weights}
        depth = 3
        while depth > 1 and len({tuple(path[:depth]) for path in paths.values()}) > _SUMMARY_ROWS:
            depth -= 1
        trained: Counter[str] = Counter()
        fixed: Counter[str] = Counter()
        for name, weight in weights.items():
            layer, size = "/".join(paths[name][:depth]), prod(weight.shape)
            trained[layer] += size if name in trainable else 0
            fixed[layer] += 0 if name in trainable else size
        table = Table(box=box.SIMPLE, show_footer=True)
        table.add_column("layer", "total", overflow="fold")
        table.add_column("trainable parameters", f"{trained.total():,}", justify="right")
        table.add_column("frozen or statistics", f"{fixed.total():,}", justify="right")
        for layer in trained:
            table.add_row(layer, f"{trained[layer]:,}", f"{fixed[layer]:,}")
        self._out.print(table)
        if graph is not None:
            nodes = [*graph.node, *(n for f in graph.library.function for n in f.node_def)]
            ops = Counter(node.op for node in nodes)
            common = ", ".join(f"{count:,} {op}" for op, count in ops.most_common(6))
            self.say(f"Graph of the training step: {ops.total():,} ops ({common}, ...)")

    def load_report(self, title: str, **groups: Sequence[str]) -> None:
        labels = {"fresh": "left fresh", "misshapen": "of another shape"}
        self.say(title, "bold")
        for group, names in groups.items():
            limit = 4 if group in ("loaded", "ignored") else 40
            listed = f": {some_of(names, limit)}" if names else ""
            self.say(f"  {len(names)} {labels.get(group, group)}{listed}")

    def progress(self, done: int, total: int, trainer: TrainerConfig) -> ProgressBar:
        if done:
            self.say(f"Continuing after step {done}.")
        return ProgressBar(self._out, done, total, trainer.batch_size, trainer.log_every)

    def evaluation(
        self, step: int, scalars: Mapping[str, float], monitor: str, is_best: bool
    ) -> None:
        tags = dict.fromkeys([monitor, "eval/losses/total"])
        values = "  ".join(f"{tag} {in_digits(scalars[tag])}" for tag in tags)
        share = scalars.get(f"eval/{SCORED_SHARE}")
        remarks = ([f"on {in_percent(share)} of the split"] if share else []) + ["best"] * is_best
        self.say(f"step {step}  {values}" + (f"  ({', '.join(remarks)})" if remarks else ""))

    def results(self, metrics: Mapping[str, float], config: LoggedConfig) -> None:
        """Prints the metrics, the total losses, and the breakdowns that the data's `spec` names.

        A breakdown that comes before the metric, as in test/refined/abs_rel, is a column.
        """
        breakdowns = spec_of(config.data).breakdowns if isinstance(config, Config) else []
        outputs = config.loss.get("outputs") or () if isinstance(config, Config) else ()
        shown = ["/losses/total", *(f"/{name}/" for name in breakdowns)]
        by_output = tuple(f"{split}/{name}/" for name in outputs for split in ("eval", "test"))
        columns: dict[str, dict[str, float]] = {n: {} for n in ("value", *breakdowns, "baseline")}
        for tag, value in metrics.items():
            beside = [name for name in breakdowns if tag.partition("/")[2].startswith(f"{name}/")]
            beside += ["baseline"] if "/baseline/" in tag else []
            if beside:
                columns[beside[0]][tag.replace(f"/{beside[0]}/", "/")] = value
            else:
                columns["value"][tag] = value
        columns = {name: values for name, values in columns.items() if values}
        table = Table("result", *columns, box=box.SIMPLE)
        for tag in sorted({tag for values in columns.values() for tag in values}):
            if tag.endswith(SCORED_SHARE):
                continue
            if (
                tag.count("/") == 1
                or tag.startswith(by_output)
                or any(part in tag for part in shown)
            ):
                cells = (in_digits(own[tag]) if tag in own else "" for own in columns.values())
                table.add_row(tag, *cells)
        if table.row_count:
            self._out.print(table)
        if partial_scores(metrics):
            self.say(f"{partial_scores(metrics)} `normscope evaluate` scores all of it.", "yellow")

    def table(self, rows: Sequence[Sequence[str | float]]) -> None:
        """The first row is the header."""
        table = Table(*map(str, rows[0]), box=box.SIMPLE)
        for row in rows[1:]:
            cells = [str(cell) if isinstance(cell, str | int) else f"{cell:.3f}" for cell in row]
            table.add_row(*cells)
        self._out.width = max(self._out.width, 0 if self._out.is_terminal else 200)
        self._out.print(table)

    def replay_hint(self, run: RunDirectory) -> None:
        folder = fault_folder(run)
        if folder:
            self.say(f"The batch and the state before that step are in {short_path(folder)}.")
            self.say(f"Replay it: {command_line('normscope', 'diagnose', run.path, '--replay')}")

    def note_skipped_checks(self, run: RunDirectory) -> None:
        if note := skipped_checks(run):
            self.say(note, "dim")

    def closing(
        self, run: RunDirectory, monitor: str, metrics: Mapping[str, float], hints: Sequence[str]
    ) -> None:
        state = run.state()
        status = state["status"]
        self.say(
            f"{status.capitalize()} at step {state['step']} after {clock(state['seconds'])}.",
            "bold green" if status in SUCCESSES else "bold red",
        )
        if status == "finished" and state["best_step"]:
            tested = any(tag.startswith("test/") for tag in metrics)
            use = "It is the one tested." if tested else "The data has no test split."
            if not tested and (run.path / "predictions").is_dir():
                use = "The test split has no labels. Its predictions are in predictions/."
            self.say(f"The best checkpoint by {monitor} is step {state['best_step']}. {use}")
        if (state.get("result_step") or state["step"]) < state["step"]:
            self.say(
                f"The result is that of step {state['result_step']}, whose weights the model has."
            )
        self.note_skipped_checks(run)
        self.say(f"Run: {short_path(run.path)}")
        for hint in hints:
            self.say(hint)
        self.replay_hint(run)
        if status in ("interrupted", "stopped") and not state.get("watched"):
            self.say(f"Continue with: {resume_command(run.path)}")


def command_line(program: str, *arguments: str | Path) -> str:
    """A command to paste into this shell, even if the environment is not activated."""
    installed = Path(sys.executable).with_name(program)
    found = shutil.which(program)
    on_path = not installed.exists() or (found is not None and Path(found) == installed)
    words = [program if on_path else short_path(installed)]
    return shlex.join(words + [short_path(a) if isinstance(a, Path) else a for a in arguments])


def resume_command(run_path: Path) -> str:
    return command_line("normscope", "train", f"resume={short_path(run_path)}")


def short_path(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
