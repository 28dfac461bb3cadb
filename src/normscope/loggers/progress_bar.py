"""The progress bar, or plain lines when the output is not a terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn


def in_digits(value: float) -> str:
    return f"{value:.4f}" if abs(value) < 1e6 else f"{value:.3e}"


class ProgressBar:
    def __init__(
        self, console: Console, done: int, total: int, batch_size: int, print_every: int
    ) -> None:
        self._console, self._total = console, total
        self._batch_size, self._print_every = batch_size, print_every
        self._bar = Progress(
            TextColumn("step"),
            MofNCompleteColumn(),
            BarColumn(bar_width=24),
            TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=4,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("compiling", total=total, completed=done)
        # The first two steps trace the graphs, so timing starts after them.
        self._first_timed_step = done + 2
        self._started = self._paused_seconds = 0.0
        if console.is_terminal:
            self._bar.start()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def advance(self, step: int, loss: float) -> None:
        text = f"loss {in_digits(loss)}"
        timed_steps = step - self._first_timed_step
        if timed_steps > 0:
            elapsed = time.perf_counter() - self._started
            speed = timed_steps * self._batch_size / (elapsed - self._paused_seconds)
            left = (self._total - step) * elapsed / timed_steps
            text += f"  {speed:,.0f} examples/s  {clock(left)} left"
        else:
            self._started, self._paused_seconds = time.perf_counter(), 0.0
        if self._console.is_terminal:
            self._bar.update(self._task, completed=step, description=text)
        elif step in (1, self._total) or step % self._print_every == 0:
            self._console.print(f"step {step}/{self._total}  {text}", soft_wrap=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time spent inside counts towards the time left, but not against examples/s."""
        started = time.perf_counter()
        yield
        self._paused_seconds += time.perf_counter() - started


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
