"""Errors that must not stop training: each is told once, and training goes on."""

import logging
from collections.abc import Callable
from contextlib import ContextDecorator, suppress
from typing import Any

from normscope.files import full_disk_reason

log = logging.getLogger(__name__)

_FULL_DISK = "full disk"


class Failures:
    """Without a `full_disk_advice`, a full disk is told only by `tell_postponed`.

    That suits a run that a full disk will most likely end, with a message of its own.
    """

    def __init__(self, full_disk_advice: str | None = None) -> None:
        self._full_disk_advice = full_disk_advice
        self._seen: set[object] = set()
        self._postponed: list[str] = []

    @property
    def met_full_disk(self) -> bool:
        return _FULL_DISK in self._seen

    def tolerated(self, name: str) -> "_Tolerated":
        """KeyboardInterrupt and SystemExit pass, since the user has asked for them."""
        return _Tolerated(self, name)

    def tolerated_around(self, name: str, hook: Callable[..., Any]) -> Callable[..., Any]:
        """`hook(method, ...)` calls the user's method. If the hook fails, that still runs once.

        The method's own errors are the user's, and are raised.
        """

        def guarded(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            calls, results = [], []

            def noted(*own_args: Any, **own_kwargs: Any) -> Any:
                calls.append(method)
                results.append(method(*own_args, **own_kwargs))
                return results[-1]

            try:
                return hook(noted, *args, **kwargs)
            except Exception as error:
                if len(results) < len(calls):
                    raise
                self.note(name, error)
            return results[-1] if results else method(*args, **kwargs)

        return guarded

    def note(self, name: str, error: Exception) -> None:
        """One fault of the disk fails many things, but is told once."""
        full_disk = full_disk_reason(error)
        key = _FULL_DISK if full_disk else (isinstance(error, OSError) and error.errno) or name
        if key in self._seen:
            return
        self._seen.add(key)
        if not full_disk:
            _warn(f"{name} failed, and training goes on: {error!r}")
        elif self._full_disk_advice:
            _warn(f"{name} failed, and training goes on: {full_disk}. {self._full_disk_advice}")
        else:
            self._postponed.append(f"{name} failed for a time, and may have gaps: {full_disk}.")

    def tell_postponed(self) -> None:
        while self._postponed:
            _warn(self._postponed.pop())


class _Tolerated(ContextDecorator):
    """A class, since a generator's block takes five times as long and each step has several."""

    def __init__(self, failures: Failures, name: str) -> None:
        self._failures, self._name = failures, name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self._failures.note(self._name, error)
        return isinstance(error, Exception)


def _warn(message: str) -> None:
    with suppress(OSError):  # Standard error may go to the same disk.
        log.warning("%s", message)
