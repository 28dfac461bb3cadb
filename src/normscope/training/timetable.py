"""What the loop has to do at which step."""

from dataclasses import dataclass
from typing import NamedTuple

from normscope.config.schema import Config


class Due(NamedTuple):
    record: bool  # Take the step that also computes the collections.
    log: bool
    check: bool  # That the whole state is finite.
    look: bool  # For wrong labels.
    evaluate: bool
    save: bool

    @property
    def is_nothing(self) -> bool:
        return not any(self)


@dataclass(frozen=True)
class Timetable:
    config: Config
    total: int  # The steps of the whole schedule.
    check_every: int

    @property
    def last(self) -> int:
        return min(self.total, self.config.trainer.stop_at or self.total)

    def at(self, step: int) -> Due:
        config, trainer, is_last = self.config, self.config.trainer, step == self.last
        record = step == 1 or is_last or step % config.collections.every == 0
        log = record or step % trainer.log_every == 0
        evaluate, save = step % trainer.eval_every == 0, step % trainer.checkpoint_every == 0
        # Fetching the state from parameter servers costs traffic, so it needs a better reason.
        is_routine = step % self.check_every == 0 and config.hardware.devices != "parameter_server"
        check = evaluate or save or is_routine
        look = check and step < self.total  # At the same steps, wherever the run stops.
        return Due(record, log, check or is_last, look, evaluate or is_last, save or is_last)
