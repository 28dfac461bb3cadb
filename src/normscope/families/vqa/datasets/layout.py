"""Finding a data set's files, and reading its JSON records."""

import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from normscope.data import accounting
from normscope.data.folders import contents, names_in, natural_key
from normscope.data.formats import IMAGE_SUFFIXES
from normscope.errors import UserError

_PREFERRED = (".jpg", ".jpeg", ".png")  # Where an image is there in several formats.


def find(root: Path, *patterns: str) -> list[Path]:
    """What the first fruitful pattern matches in `root`, or else one folder down."""
    for pattern in (*patterns, *(f"*/{pattern}" for pattern in patterns)):
        found = [p for p in root.glob(pattern) if not p.name.startswith("._")]
        found = [p for p in found if "__MACOSX" not in p.parts]
        if found:
            return sorted(found)
    return []


def require(root: Path, *patterns: str) -> Path:
    found = find(root, *patterns)
    if found:
        accounting.look_through(root)
        return found[0]
    if not root.is_dir():
        raise UserError(
            f"data.root is the file {root}, but should be the folder with {patterns[0]}."
        )
    wanted = " or ".join(patterns)
    raise UserError(f"data.root ({root}) should hold {wanted}, but has: {contents(root)}.")


def images_in(folder: Path) -> Callable[[str], Path]:
    """Finds an image by its name without the extension, since copies are often re-encoded."""
    names = image_names(folder)
    return lambda stem: folder / names.get(stem, f"{stem}.jpg")


def image_names(folder: Path) -> dict[str, str]:
    """The file names by their stems."""
    found: dict[str, str] = {}
    for name in names_in(folder):
        stem, _, suffix = name.rpartition(".")
        if stem and f".{suffix.lower()}" in IMAGE_SUFFIXES:
            stem = unicodedata.normalize("NFC", stem)
            found[stem] = max(found[stem], name, key=_preference) if stem in found else name
    return found


def _preference(name: str) -> tuple[bool, object]:
    return name.lower().endswith(_PREFERRED), natural_key(name)


@contextmanager
def expecting(path: Path, kind: str) -> Iterator[None]:
    """Words the failure to pick fields out of JSON that has another structure."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"{path} should hold {kind}, but a record lacks {error}.") from None
    except (TypeError, AttributeError, ValueError) as error:
        raise UserError(
            f"{path} should hold {kind}, but is laid out otherwise ({error})."
        ) from None
