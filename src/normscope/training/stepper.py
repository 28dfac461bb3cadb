"""Taking a job's steps: loading their batches ahead, launching them, and reading their results."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from normscope.config.components import loading_workers
from normscope.data.batches import Batches, prefetched
from normscope.loggers.progress_bar import ProgressBar
from normscope.measuring.gradient_noise import Measurement, note_noise
from normscope.measuring.spikes import JumpDetector
from normscope.runs.progress import Progress
from normscope.runtime.devices import as_tensors
from normscope.stop_requests import StopRequest
from normscope.training.profiling import Profiler
from normscope.training.quiet_loop import QuietLoop, in_stacks, is_worth_looping
from normscope.training.servers.step import ServerStep
from normscope.training.step import StepResult, TrainStep
from normscope.training.timetable import Timetable
from normscope.training.validation import is_out_of_patience

_MOST_UNREAD_STEPS = 100  # Another worker's request to stop arrives with a step's results.
_SECONDS_OF_A_CALL = 0.05  # So long may quiet steps keep a signal and the progress bar waiting.


class _Call(NamedTuple):
    steps: range
    batch: Any  # In the loop, a stack of the steps' batches.
    stream_position: Any  # After the last step.


@dataclass(kw_only=True)
class Stepper:
    """It moves `progress` on, and tells `jumps` of every step's loss."""

    step: TrainStep
    on_servers: ServerStep | None
    batches: Batches
    timetable: Timetable
    rate_at: Callable[[int], float]
    progress: Progress
    request: StopRequest

    def __post_init__(self) -> None:
        self._config, self.jumps = self.step.config, JumpDetector()
        can_loop = not self.on_servers and is_worth_looping(self.step)
        self._loop = QuietLoop(self.step) if can_loop else None
        self._steps_per_call, self._has_ended = 1, False

    def run(
        self, bar: ProgressBar, profile_folder: Path | None
    ) -> Generator[tuple[Any, StepResult], None, None]:
        """Takes the remaining steps, and yields the batch and the result at `progress.step`.

        It does so at least wherever something is due. In between, a small model on a CPU takes
        several steps in one call. A GPU would stand idle while the host reads a result, so it is
        given the next step at once.
        """
        trainer, progress, devices = self._config.trainer, self.progress, self.step.devices
        first = upcoming = progress.step + 1
        workers = loading_workers(self._config.data)
        unread: dict[int, Callable[[], StepResult]] = {}  # By the first step of each call.
        with (
            closing(Profiler(trainer.profile_steps, profile_folder)) as profiler,
            closing(prefetched(self._load, self._spans(first), workers)) as loaded,
            ExitStack() as at_the_end,
        ):
            at_the_end.callback(setattr, self, "_has_ended", True)
            calls = chain.from_iterable(loaded)
            while upcoming <= self.timetable.last and not is_out_of_patience(trainer, progress):
                started = time.perf_counter()
                with profiler.step(upcoming):
                    steps, batch, progress.stream_position = next(calls)
                    stop = self._is_ending()  # Only now, since a signal may have cut the span.
                    unread[upcoming] = self._launch(steps, batch, stop)
                seconds_per_step = (time.perf_counter() - started) / len(steps)
                self._steps_per_call = max(1, int(_SECONDS_OF_A_CALL / seconds_per_step))
                due, upcoming = self.timetable.at(steps[-1]), steps.stop

                # All workers must wait at the same steps, so a signal counts only for a lone one.
                is_stopping = stop and devices.worker.count == 1
                is_compiling = steps[-1] < first + 2  # The progress bar does not time these.
                must_wait = due.log or due.check or is_stopping or is_compiling
                if must_wait or not devices.on_gpu or len(unread) >= _MOST_UNREAD_STEPS:
                    yield batch, self._read(unread, bar)

    def _is_looped(self, step: int) -> bool:
        return self._loop is not None and not self.timetable.at(step).record

    def _spans(self, first: int) -> Iterator[range]:
        """The steps of each call. Only the last of them may have something due."""
        timetable, profiled = self.timetable, self._config.trainer.profile_steps
        while first <= timetable.last:
            # A jump before the first snapshot is looked into with the weights right after it.
            goes_alone = first <= timetable.check_every or (profiled and first <= profiled[1])
            last, limit = first, first + (1 if goes_alone else self._steps_per_call)
            while last + 1 < limit and timetable.at(last).is_nothing and self._is_looped(last + 1):
                last += 1
            yield range(first, last + 1)
            first = last + 1

    def _is_ending(self) -> bool:
        return self._has_ended or self.request.signal_number is not None

    def _load(self, span: range) -> Iterable[_Call]:
        """Off the training thread. A run that is ending loads no more ahead, only on demand."""
        calls = self._calls(span)
        return calls if self._is_ending() else list(calls)

    def _calls(self, span: range) -> Iterator[_Call]:
        """A batch follows from its step, whichever thread loads it."""
        batches, positions = [], {}
        for step in span:
            batches.append(self.batches.at(step))
            positions[step] = self.batches.position_after(step)  # A stream soon forgets it.
            if self._is_ending():  # It does not wait for the others, which may be slow to load.
                break
        if self._is_looped(span[0]):
            for steps, stack in in_stacks(span, [shards[0] for shards in batches]):
                yield _Call(steps, stack, positions[steps[-1]])
        else:
            yield _Call(span, as_tensors(batches[0]), positions[span[0]])

    def _launch(self, steps: range, batch: Any, stop: bool) -> Callable[[], StepResult]:
        first, rates = steps[0], [self.rate_at(step) for step in steps]
        if self._loop and self._is_looped(first):
            return self._loop.launch(batch, first, rates, stop=stop)
        launch, recording = (self.on_servers or self.step).launch, self.timetable.at(first).record
        return launch(batch, first, rates[0], recording=recording, stop=stop)

    def _read(self, unread: dict[int, Callable[[], StepResult]], bar: ProgressBar) -> StepResult:
        """Waits for the calls in turn, up to a step that diverged. Gives the last result."""
        for first, read in unread.items():
            result = read()
            for step, numbers in enumerate(result.earlier, first):
                self._note(step, *numbers)
            step, scalars = first + len(result.earlier), result.summary.scalars
            scalars |= self._note(step, result.loss, result.gradient_norm)
            if result.noise:
                scalars |= self._note_noise(result.noise)
            bar.advance(step, result.loss)
            if result.diverged:
                break
        unread.clear()
        return result

    def _note(self, step: int, loss: float, gradient_norm: float | None = None) -> dict[str, float]:
        """Gives the tags that describe the steps since the last logged one."""
        progress, log_every = self.progress, self._config.trainer.log_every
        progress.step = step
        self.jumps.note(step, loss, gradient_norm)
        return progress.note_loss(loss, log_every) | progress.note_gradient(
            gradient_norm, log_every
        )

    def _note_noise(self, noise: Measurement) -> dict[str, float]:
        config, progress = self._config, self.progress
        size = config.trainer.batch_size * config.optimizer.update_every
        is_scheduled = progress.step == 1 or progress.step % config.collections.every == 0
        return note_noise(config.collections, progress, noise, size, is_scheduled=is_scheduled)
