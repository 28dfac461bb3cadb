"""Telling whether metrics.jsonl has lost rows, from its own lines and from run.json."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from normscope.errors import UserError, some_of
from normscope.runs.directory import SUCCESSES, RunDirectory


class LostRows:
    """Is told of each line as it is read. Make it first, since a live run's count only grows."""

    def __init__(self, path: Path) -> None:
        self._run = RunDirectory(path.parent)
        self._state: dict[str, Any] = {}
        with suppress(UserError):
            self._state = self._run.state()
        self._rows, self._last_step, self._is_torn = 0, 0, False
        self._holes: list[tuple[int, int]] = []  # The steps before and after each.

    def note_torn_line(self) -> None:
        self._is_torn = True

    def note_row(self, step: int) -> None:
        if self._is_torn:
            self._holes.append((self._last_step, step))
        self._rows, self._last_step, self._is_torn = self._rows + 1, step, False

    def described(self, resumed_at: int | None = None) -> list[str]:
        """A resumed run logs the steps after `resumed_at` again, so those are no loss.

        Nor is a torn last line, which a crash leaves after the last checkpoint.
        """
        places = [
            f"between steps {before} and {after}"
            for before, after in self._holes
            if resumed_at is None or before < resumed_at
        ]
        expected = self._state.get("logged_rows")
        missing = expected - self._rows if isinstance(expected, int) else 0
        if self._ends_early():
            places.append(f"after step {self._last_step}")
        earlier = self._state.get("lost_rows")
        found = [str(earlier)] if earlier else []
        if places or missing > 0:
            amount = f"{missing:,} of its rows" if missing > 0 else "rows"
            found.append(f"{amount} {some_of(places, 3)}".strip())
        return found

    def _ends_early(self) -> bool:
        """`watch` logs by its own interval, and may have logged nothing of its last step."""
        unlogged = self._state.get("step", 0) - self._last_step
        if unlogged <= 0 or self._state.get("watched"):
            return False
        with suppress(UserError, KeyError, TypeError):
            interval = self._run.config()["trainer"]["log_every"]
            has_count = "logged_rows" in self._state  # That knows better, if the interval changed.
            return self._state["status"] in SUCCESSES or (unlogged >= interval and not has_count)
        return False
