"""The `collections` config, applied: what a step records, and how it crosses replicas."""

import tensorflow as tf

from normscope.config.schema import CollectionsConfig
from normscope.patterns import matches
from normscope.recording.recorder import Recorder
from normscope.recording.tallies import Tallies, Tally, tally_recorded
from normscope.runtime.devices import gather

_VARIABLE_COLLECTIONS = ("gradients", "weights", "updates")


class Collector:
    """With `active` false every recorder is empty, so a quiet step holds no trace of them."""

    def __init__(self, config: CollectionsConfig, *, active: bool = True) -> None:
        self._config = config
        self.names = config.names if active else []
        self._offered: dict[str, None] = {}  # In the order of the forward pass.

    @property
    def costs_anything(self) -> bool:
        return bool(set(self.names) - {"losses"})

    def keeps(self, tag: str) -> bool:
        self._offered[tag] = None
        include, exclude = self._config.include, self._config.exclude
        return (not include or matches(tag, include)) and not matches(tag, exclude)

    def idle_patterns(self) -> list[str]:
        """The filters that matched nothing so far, which are most likely typos."""
        patterns = (*self._config.include, *self._config.exclude)
        return [p for p in patterns if not any(matches(tag, [p]) for tag in self._offered)]

    def activation_order(self) -> list[str]:
        """The names that layers collected so far, from the input to the output."""
        parts = (tag.split("/", 1) for tag in self._offered)
        skipped = (*_VARIABLE_COLLECTIONS, "losses")
        return list(dict.fromkeys(name for collection, name in parts if collection not in skipped))

    def logs_loss(self, name: str) -> bool:
        return name == "total" or ("losses" in self._config.names and self.keeps(f"losses/{name}"))

    def forward_recorder(self) -> Recorder:
        return Recorder([n for n in self.names if n not in _VARIABLE_COLLECTIONS], self.keeps)

    def variable_recorder(self) -> Recorder:
        return Recorder([n for n in self.names if n in _VARIABLE_COLLECTIONS], self.keeps)

    def tally(self, recorder: Recorder) -> Tallies:
        return tally_recorded(recorder, self._config.histograms)


def merge_over_replicas(tallies: Tallies) -> Tallies:
    """All tallies travel in one message, since each collective op has a fixed cost."""
    if not tallies or tf.distribute.get_replica_context().num_replicas_in_sync == 1:
        return tallies
    tags = sorted(tallies)
    parts = [part for tag in tags for part in tallies[tag]]
    rows = gather(tf.concat(parts, axis=0)[None])  # [replicas, numbers]
    columns = tf.split(rows, [part.shape[0] for part in parts], axis=1)
    return {
        tag: Tally(tf.reduce_sum(sums, axis=0), tf.reduce_max(peaks, axis=0))
        for tag, sums, peaks in zip(tags, columns[::2], columns[1::2], strict=True)
    }
