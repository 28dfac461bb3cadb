"""Errors that the user can fix, shown as one message and no traceback."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache


class UserError(Exception):
    """Bad input. The message names the file or key, what was found and what was wanted."""


class Problems:
    """Gathers what is wrong, so that one message can name all of it."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, message: str) -> None:
        if message not in self.found:
            self.found.append(message)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """A `UserError` ends the block, but not the search."""
        try:
            yield
        except UserError as error:
            for message in error.messages if isinstance(error, _ProblemsError) else [str(error)]:
                self.add(message)

    def refuse_if_any(self) -> None:
        if self.found:
            raise _ProblemsError(*self.found)


class _ProblemsError(UserError):
    @property
    def messages(self) -> list[str]:
        return list(self.args)

    def __str__(self) -> str:
        if len(self.messages) == 1:
            return self.messages[0]
        return "\n- ".join([f"There are {len(self.messages)} problems:", *self.messages])


class ServerLostError(Exception):
    """A parameter server is gone, and its variables with it."""


@cache
def warn_once(message: str) -> None:
    """For what one command comes across many times."""
    logging.getLogger(__name__).warning("%s", message)


def suggest(found: str, choices: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest valid choice, or else lists the choices."""
    valid = list(dict.fromkeys(choices))
    nearest = difflib.get_close_matches(found, valid, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {some_of(valid, 20)}." if valid else "There is nothing to choose from."


def some_of(names: Iterable[str], limit: int = 8) -> str:
    """Joins names for a message, counting those past `limit`."""
    listed = list(names)
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest
