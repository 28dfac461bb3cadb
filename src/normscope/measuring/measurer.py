"""The `collections` config, applied: what is measured of a pass and of the variables."""

import logging
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Protocol

from normscope.config.schema import CollectionsConfig
from normscope.interface import Tensors
from normscope.measuring.aggregates import aggregate, aggregate_recorded, squares
from normscope.measuring.layer_norms import LayerNorms
from normscope.measuring.layer_signals import LayerSignals
from normscope.measuring.output_tracker import OutputTracker
from normscope.measuring.recorder import Collected, Recorder, marks_sent_to
from normscope.measuring.summary import Aggregates
from normscope.measuring.taps import Taps
from normscope.measuring.together import together
from normscope.measuring.variables import dead_units, norms_by_name, update_ratios
from normscope.patterns import matches
from normscope.runs import tags

log = logging.getLogger(__name__)

VARIABLE_COLLECTIONS = (tags.GRADIENTS, tags.WEIGHTS, tags.UPDATES)
_NOT_BY_ACTIVATION = (
    *VARIABLE_COLLECTIONS,
    *(tags.SPECTRAL_NORM, tags.STABLE_RANK),
    *("sigma", "signal_to_noise", tags.LOSSES, tags.GRADIENT_NOISE),
)

PassObserver = Callable[[], AbstractContextManager[Callable[[], Aggregates]]]
"""Such as `Measurer.forward_pass`: a block around a pass, which yields the way to its results."""


class MeasuredModel(Protocol):
    marks_norms: bool  # Whether it has a `collect("norms", ...)` of its own.
    takes_batch: bool  # Whether its input is the whole batch, with the targets in it.

    @property
    def taps(self) -> Taps: ...


class Measurer:
    """With `active` false it measures nothing, so a quiet step holds no trace of it.

    `signals` adds what the diagnosis reads of a training pass.
    """

    def __init__(
        self,
        config: CollectionsConfig,
        model: MeasuredModel,
        *,
        active: bool = True,
        signals: bool = False,
    ) -> None:
        self._config, self.model, self._signals = config, model, signals
        self.names = config.names if active else []
        # The collections in which a pass takes what `collect` marks.
        self.marked: Container[str] = set(self.names) - set(VARIABLE_COLLECTIONS)
        self._offered: dict[str, None] = {}  # In the order of the forward pass.

    @contextmanager
    def forward_pass(
        self, tracker: OutputTracker | None = None
    ) -> Iterator[Callable[[], Aggregates]]:
        """Observes the pass inside the block. What it yields then computes the aggregates.

        A model that marks no norms itself gets that of every layer. A caller that wants to know
        the model's last activations gives its own `tracker`.
        """
        has_norms, has_rms = tags.NORMS in self.names, tags.RMS in self.names
        signals = None

        def is_logged(tag: str) -> bool:
            return (has_norms or not _is_norm(tag)) and self.keeps(tag)

        recorder = Recorder(lambda tag: is_logged(tag) or (has_rms and _is_norm(tag)))

        def aggregates() -> Aggregates:
            complete()
            found: Aggregates = {}
            if has_rms:
                for name, entry in _activations_in(recorder).items():
                    if self.keeps(f"{tags.RMS}/{name}"):
                        found[f"signal:rms/{name}"] = squares(entry)
                    if not is_logged(f"{tags.NORMS}/{name}"):
                        del recorder.entries[tags.NORMS, name]
            found |= aggregate_recorded(recorder, self._config.histograms, spreads=self._signals)
            return found | (signals.aggregates(self._config.keeps) if signals else {})

        with ExitStack() as stack:
            marked = self.marked if has_norms or not has_rms else {*self.names, tags.NORMS}
            complete = stack.enter_context(self._recording(recorder, marked))
            if has_norms and self._signals:
                taps = self.model.taps
                tracker = tracker or OutputTracker(taps)
                signals = LayerSignals(taps, tracker)
                stack.enter_context(tracker.tracking())
                stack.enter_context(taps.observed_by(signals.observe))
            yield aggregates

    @contextmanager
    def activations(self) -> Iterator[Callable[[], dict[str, Collected]]]:
        """As `forward_pass`, but it gives the tensors behind `norms/<name>`, by name."""
        recorder = Recorder()

        def found() -> dict[str, Collected]:
            complete()
            return _activations_in(recorder)

        with self._recording(recorder, [tags.NORMS]) as complete:
            yield found

    @contextmanager
    def _recording(
        self, recorder: Recorder, marked: Container[str]
    ) -> Iterator[Callable[[], None]]:
        """What it yields completes the recorder, once the pass has shown the layers' names."""
        model = self.model
        if tags.NORMS in marked and (self._config.every_layer or not model.marks_norms):
            norms = LayerNorms(model.taps, model_ends=not model.takes_batch)
            with model.taps.observed_by(norms.observe), marks_sent_to(norms.note_mark, marked):
                yield lambda: norms.add_to(recorder)
        else:
            with recorder.recording(marked):
                yield lambda: None

    def variables(
        self, gradients: Tensors, weights: Tensors, before: Tensors, after: Tensors
    ) -> tuple[Tensors, Aggregates]:
        """Numbers by tag, and aggregates for the histograms. Any of the four may be empty.

        `gradients` are dense. `before` and `after` are the two sides of an update.
        """
        scalars: Tensors = {}
        histograms: Aggregates = {}
        for collection, tensors in ((tags.GRADIENTS, gradients), (tags.WEIGHTS, weights)):
            if collection not in self.names or not tensors:
                continue
            scalars |= self._kept(collection, norms_by_name(tensors))
            kept = {name: t for name, t in tensors.items() if f"{collection}/{name}" in scalars}
            if collection == tags.GRADIENTS:
                scalars |= dead_units(kept)
            if collection in self._config.histograms:
                binned = together([partial(aggregate, t, with_bins=True) for t in kept.values()])
                histograms.update(zip((f"{collection}/{n}" for n in kept), binned, strict=True))
        if tags.UPDATES in self.names and before:
            scalars |= self._kept(tags.UPDATES, update_ratios(before, after))
        return scalars, histograms

    @property
    def costs_anything(self) -> bool:
        return bool(set(self.names) - {tags.LOSSES})

    def keeps(self, tag: str) -> bool:
        self._offered[tag] = None
        return self._config.keeps(tag)

    def logs_loss(self, name: str) -> bool:
        is_on = tags.LOSSES in self._config.names
        return name == "total" or (is_on and self.keeps(f"{tags.LOSSES}/{name}"))

    def warn_of_idle_patterns(self) -> None:
        """The filters that matched nothing so far are most likely typos."""
        patterns = (*self._config.include, *self._config.exclude)
        if idle := [p for p in patterns if not any(matches(tag, [p]) for tag in self._offered)]:
            log.warning("These patterns in `collections` match nothing: %s", ", ".join(idle))

    def activation_order(self) -> list[str]:
        """The names that layers collected so far, from the input to the output."""
        parts = (tag.split("/", 1) for tag in self._offered)
        names = (name for collection, name in parts if collection not in _NOT_BY_ACTIVATION)
        return list(dict.fromkeys(names))

    def _kept(self, collection: str, values: Tensors) -> Tensors:
        by_tag = {f"{collection}/{name}": value for name, value in values.items()}
        return {tag: value for tag, value in by_tag.items() if self.keeps(tag)}


def _is_norm(tag: str) -> bool:
    return tag.startswith(f"{tags.NORMS}/")


def _activations_in(recorder: Recorder) -> dict[str, Collected]:
    entries = recorder.entries.items()
    return {name: entry for (collection, name), entry in entries if collection == tags.NORMS}
