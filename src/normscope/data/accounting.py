"""Where each file, frame, class and question went: used, or left out for a reason.

Readers report here while an `Account` is open. It also looks through their folders, so that a
file that no reader took cannot go unmentioned. Without an account, each report is a warning.
"""

import logging
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from normscope.data.formats import IMAGE_SUFFIXES, UNREAD_SUFFIXES, VIDEO_SUFFIXES, is_litter
from normscope.errors import some_of

log = logging.getLogger(__name__)

_OTHER_FILES = "of other kinds"
_NOT_ASKED_FOR = "that the data's layout or lists do not name"
_MOST_UNUSED_FILES = 200_000  # Counted one by one. Past that, whole folders are counted.
_MOST_LISTED_COLUMNS = 30
_SINGULARS = {"classes": "class"}


@dataclass
class _Entry:
    names: dict[str, None] = field(default_factory=dict)  # In order, and each once.
    files: int = 0  # Those that go with them.


class Account:
    """`what` is a plural such as "frames". A reason or a remark continues "12 frames ..."."""

    def __init__(self) -> None:
        self.used: Counter[str] = Counter()
        self.used_files: set[str] = set()
        self.folders: dict[str, bool] = {}  # Whether the data set owns all that is in each.
        self.used_folders: dict[str, int] = {}  # With the number of files that each has.
        self.derived: list[str] = []  # Folders in the cache, whose files are not the user's.
        self.choices: list[str] = []  # Sentences on what a reader chose for the user.
        self.columns: list[tuple[str, str, str]] = []  # A table's, each with its kind and its use.
        self._left_out: dict[tuple[str, str], _Entry] = {}
        self._remarks: dict[tuple[str, str], _Entry] = {}
        self._files_left_out: set[str] = set()

    def leave_out(
        self, what: str, reason: str, names: Iterable[object], files: Iterable[Path] = ()
    ) -> None:
        """The first reason that a file is given is the one that counts."""
        paths = dict.fromkeys(map(_plain, names if what == "files" else files))
        new = [path for path in paths if path not in self._files_left_out]
        new = [path for path in new if not path.startswith(tuple(self.derived))]
        self._files_left_out.update(new)
        listed = dict.fromkeys(new if what == "files" else map(str, names))
        if listed:
            entry = self._left_out.setdefault((what, reason), _Entry())
            entry.names |= listed
            entry.files += len(new)

    def remark(self, what: str, text: str, names: Iterable[object]) -> None:
        listed = dict.fromkeys(map(str, names))
        if listed:
            self._remarks.setdefault((what, text), _Entry()).names |= listed

    def close(self) -> None:
        """Leaves out every file in the folders that no reader has used or left out."""
        self.used_files = {p for p in self.used_files if not p.startswith(tuple(self.derived))}
        known = self.used_files | self._files_left_out
        parents = {*map(os.path.dirname, known), *self.used_folders}
        holders = {str(above) for p in map(Path, parents) for above in (p, *p.parents)}
        unused, visited = 0, set()
        waiting = sorted(self.folders.items(), key=lambda pair: (pair[1], pair[0]))
        while waiting:
            folder, is_owned = waiting.pop()
            is_visited = os.path.realpath(folder) in visited and folder not in holders
            if is_visited or folder in self.used_folders:
                continue
            visited.add(os.path.realpath(folder))
            if unused > _MOST_UNUSED_FILES and folder not in holders:
                self.leave_out("folders", "from which nothing is read", [folder])
                continue
            try:
                with os.scandir(folder) as listing:
                    found = sorted(listing, key=lambda entry: entry.name)
            except OSError:
                self.leave_out("folders", "that cannot be listed", [folder])
                continue
            for entry in found:
                if is_litter(entry.name) or entry.path in known:
                    continue
                if not os.path.isdir(entry.path):  # noqa: PTH112
                    reason = _reason_for(entry.name)
                    if is_owned or reason != _OTHER_FILES:
                        self.leave_out("files", reason, [entry.path])
                        unused += 1
                elif is_owned:
                    waiting.append((entry.path, True))

    @property
    def is_clean(self) -> bool:
        """A licence or a README beside the data is no cause for a warning."""
        return not self._remarks and set(self._left_out) <= {("files", _OTHER_FILES)}

    def as_json(self) -> dict[str, Any]:
        def is_counted(path: str) -> bool:
            return os.path.dirname(path) in self.used_folders  # noqa: PTH120

        singly = sum(not is_counted(path) for path in self.used_files - self._files_left_out)
        by_folder = sum(self.used_folders.values()) - sum(map(is_counted, self._files_left_out))
        used = {"files": singly + by_folder, **self.used}
        return {
            "used": {what: count for what, count in used.items() if count},
            "choices": self.choices,
            **({"columns": list(map(list, self.columns))} if self.columns else {}),
            "left_out": [
                _described(what, entry) | {"reason": reason, "files": entry.files}
                for (what, reason), entry in self._left_out.items()
            ],
            "remarks": [
                _described(what, entry) | {"remark": text}
                for (what, text), entry in self._remarks.items()
            ],
        }

    def report(self) -> None:
        described = self.as_json()
        used = ", ".join(_counted(count, what) for what, count in described["used"].items())
        lines = [f"The data in use: {used}." if used else "Of the data:"]
        lines += [f"  {line}" for line in (*_table_of(self.columns), *self.choices)]
        for entry in described["left_out"]:
            amount = _counted(entry["count"], entry["what"])
            if entry["files"] and entry["what"] != "files":
                amount += f" ({_counted(entry['files'], 'files')})"
            lines.append(f"  Left out: {amount} {entry['reason']}, such as {entry['example']}")
        for entry in described["remarks"]:
            amount = _counted(entry["count"], entry["what"])
            lines.append(f"  Used, but: {amount} {entry['remark']}, such as {entry['example']}")
        if used or lines[1:]:
            log.log(logging.INFO if self.is_clean else logging.WARNING, "%s", "\n".join(lines))


_OPEN: ContextVar[Account | None] = ContextVar("account", default=None)


@contextmanager
def taking_account() -> Iterator[Account]:
    """The account is whole once the block has ended."""
    account = Account()
    token = _OPEN.set(account)
    try:
        yield account
    finally:
        _OPEN.reset(token)
    account.close()


def use(what: str, count: int) -> None:
    _current().used[what] += count


def use_files(paths: Iterable[Path]) -> None:
    _current().used_files.update(map(_plain, paths))


def use_folder(folder: Path, count: int, others: Iterable[str]) -> None:
    """For sets too large to keep every path: `count` files are used, and the `others` are not."""
    account = _current()
    for name in others:
        is_folder = (folder / name).is_dir()
        reason = "from which nothing is read" if is_folder else _reason_for(name)
        account.leave_out("folders" if is_folder else "files", reason, [folder / name])
        count += not is_folder
    account.used_folders[_plain(folder)] = count


def leave_out(what: str, reason: str, names: Iterable[object], files: Iterable[Path] = ()) -> None:
    """`files` are left out with them. If `what` is "files", the names are their paths."""
    with _open_or_own() as account:
        account.leave_out(what, reason, names, files)


def remark(what: str, text: str, names: Iterable[object]) -> None:
    """On data that is used, but only in part, or that may not be what the user thinks."""
    with _open_or_own() as account:
        account.remark(what, text, names)


def say(sentence: str) -> None:
    """What a reader has chosen, and the setting that chooses otherwise."""
    with _open_or_own() as account:
        account.choices.append(sentence)


def list_columns(columns: Iterable[tuple[str, str, str]]) -> None:
    """Each has a name, a kind and a use. What follows the use's first comma is a detail."""
    _current().columns = list(columns)


def look_through(folder: Path, *, is_owned: bool = True) -> None:
    """A folder that the data set does not own is searched only for media, and not below."""
    folders = _current().folders
    folders[_plain(folder)] = folders.get(_plain(folder)) or is_owned


def mark_derived(folder: Path) -> None:
    _current().derived.append(_plain(folder) + os.sep)


def _current() -> Account:
    """Without an open account, a new one that nobody keeps."""
    return _OPEN.get() or Account()


@contextmanager
def _open_or_own() -> Iterator[Account]:
    """Without an open account, a new one that is reported at once."""
    account = _current()
    yield account
    if account is not _OPEN.get():
        account.report()


def _reason_for(name: str) -> str:
    suffix = Path(name).suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        return f"in a format that is not read ({suffix})"
    return _NOT_ASKED_FOR if suffix in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES) else _OTHER_FILES


def _table_of(columns: list[tuple[str, str, str]]) -> list[str]:
    """Of a wide table, the columns of one kind and use share a row."""
    rows = [(" ".join(name.split()), kind, use) for name, kind, use in columns]
    if len(rows) > _MOST_LISTED_COLUMNS:
        alike = defaultdict(list)
        for name, kind, use in rows:
            alike[kind, use.partition(",")[0]].append(name)
        rows = [
            (part, *(own if number == 0 else ("", "")))
            for own, names in alike.items()
            for number, part in enumerate(textwrap.wrap(some_of(names, 60), 60))
        ]
    rows = [("column", "kind", "use"), *rows] if rows else []
    widths = [max((len(row[place]) for row in rows), default=0) for place in range(2)]
    return [f"{name:{widths[0]}}  {kind:{widths[1]}}  {use}".rstrip() for name, kind, use in rows]


def _described(what: str, entry: _Entry) -> dict[str, Any]:
    return {"what": what, "count": len(entry.names), "example": next(iter(entry.names))}


def _counted(count: int, what: str) -> str:
    return f"{count:,} {what if count != 1 else _SINGULARS.get(what, what.removesuffix('s'))}"


def _plain(path: Any) -> str:
    return os.path.abspath(path)  # noqa: PTH100 - Unlike Path.absolute, it resolves "..".
