"""The collections `changes` and `spectra` of a watched model, which are measured between steps."""

from normscope.interface import Tensors
from normscope.loggers.failures import Failures
from normscope.measuring.probe_batch import PROBING, ProbeBatch
from normscope.measuring.spectra import DECOMPOSING, kernel_spectra
from normscope.watching.hooks import StepHooks
from normscope.watching.writer import RunWriter


class Geometry:
    def __init__(self, hooks: StepHooks, writer: RunWriter, failures: Failures) -> None:
        self._hooks, self._writer, self._failures = hooks, writer, failures
        self._probe: ProbeBatch | None = None

    def begin(self, first_weights: Tensors) -> None:
        """After the first step, which has shown a batch. `first_weights` are from before it."""
        hooks, writer = self._hooks, self._writer
        if hooks.first_calls is None:
            return
        earlier = writer.run if writer.continues_a_run else None
        with self._failures.tolerated(PROBING):
            weights = hooks.variables()
            self._probe = hooks.first_calls.open(hooks.measurer, weights, earlier, writer.renamed)
            if not earlier and first_weights.keys() == weights.keys():
                self._probe.begin(first_weights)
            if not (earlier and earlier.probe_batch_path.exists()):
                writer.keep_probe_batch(self._probe.inputs, self._probe.first)

    def measure(self) -> dict[str, float]:
        scalars: dict[str, float] = {}
        with self._failures.tolerated(DECOMPOSING):
            scalars |= kernel_spectra(self._hooks.measurer, self._hooks.variables())
        with self._failures.tolerated(PROBING):
            scalars |= self._probe.measure() if self._probe else {}
        return scalars
