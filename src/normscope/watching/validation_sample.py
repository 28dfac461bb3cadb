"""Some batches from all over the first pass of validation, whose length is not known ahead."""

from normscope.interface import Arrays
from normscope.watching.accumulator import Gate, Samples

_MOST_BATCHES = 32
_UNTOLD_BATCHES = 16


class ValidationSample:
    """Validation data is often sorted, so its first batches say little about the rest."""

    def __init__(self) -> None:
        self.samples, self.gate = Samples(), Gate()
        self.batches: list[Arrays] = []
        self.is_fair = False  # Whether they are spread evenly over a whole pass.
        self._passed, self._stride, self._is_done = 0, 1, False

    def end_batch(self) -> None:
        if self._is_done:
            return
        self._take()
        if len(self.batches) > _MOST_BATCHES:
            self.batches, self._stride = self.batches[::2], 2 * self._stride
        self._passed += 1
        self.gate.set(self._passed % self._stride == 0)

    def end_pass(self) -> bool:
        """Returns whether it has new batches. A user's own loop shows only its last one."""
        if self._is_done:
            return False
        self.is_fair = self._passed > 0
        is_new = self.is_fair or self._take()
        self._is_done = self.is_fair or len(self.batches) >= _UNTOLD_BATCHES
        self.gate.set(not self._is_done)
        return is_new

    def _take(self) -> bool:
        batch = self.samples.drain() if self.gate.is_open else {}
        self.batches += [batch] if batch else []
        return bool(batch)
