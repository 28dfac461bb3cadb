"""The `collections` config, applied: which recorders a pass opens, and which tags it keeps."""

from normscope.config.schema import CollectionsConfig
from normscope.measuring.aggregates import aggregate_recorded
from normscope.measuring.layer_norms import LayerNorms
from normscope.measuring.layer_signals import LayerSignals
from normscope.measuring.recorder import Recorder
from normscope.measuring.summary import Aggregates
from normscope.patterns import matches
from normscope.runtime.network import Network

_VARIABLE_COLLECTIONS = ("gradients", "weights", "updates")


class Collector:
    """With `active` false every recorder is empty, so a quiet step holds no trace of them.

    `signals` adds what the diagnosis reads of a training pass.
    """

    def __init__(
        self,
        config: CollectionsConfig,
        network: Network,
        *,
        active: bool = True,
        signals: bool = False,
    ) -> None:
        self._config, self._network, self._signals = config, network, signals
        self.names = config.names if active else []
        self._offered: dict[str, None] = {}  # In the order of the forward pass.

    @property
    def costs_anything(self) -> bool:
        return bool(set(self.names) - {"losses"})

    def keeps(self, tag: str) -> bool:
        self._offered[tag] = None
        return self._config.keeps(tag)

    def idle_patterns(self) -> list[str]:
        """The filters that matched nothing so far, which are most likely typos."""
        patterns = (*self._config.include, *self._config.exclude)
        return [p for p in patterns if not any(matches(tag, [p]) for tag in self._offered)]

    def activation_order(self) -> list[str]:
        """The names that layers collected so far, from the input to the output."""
        parts = (tag.split("/", 1) for tag in self._offered)
        skipped = (*_VARIABLE_COLLECTIONS, "losses", "sigma", "signal_to_noise")
        return list(dict.fromkeys(name for collection, name in parts if collection not in skipped))

    def logs_loss(self, name: str) -> bool:
        return name == "total" or ("losses" in self._config.names and self.keeps(f"losses/{name}"))

    def forward_recorder(self) -> Recorder:
        """A model that marks no norms itself gets that of every layer."""
        names = [name for name in self.names if name not in _VARIABLE_COLLECTIONS]
        keep_layer = self._config.keeps if self._signals else None
        if "norms" in names and (self._config.every_layer or not self._network.marks_norms):
            return LayerNorms(self._network.taps, names, self.keeps, keep_layer)
        if "norms" in names and self._signals:
            return LayerSignals(self._network.taps, names, self.keeps, keep_layer)
        return Recorder(names, self.keeps)

    def variable_recorder(self) -> Recorder:
        return Recorder([n for n in self.names if n in _VARIABLE_COLLECTIONS], self.keeps)

    def aggregate(self, recorder: Recorder) -> Aggregates:
        return aggregate_recorded(recorder, self._config.histograms, spreads=self._signals)
