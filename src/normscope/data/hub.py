"""A pretrained model's files, from a folder or from Hugging Face."""

import logging
import re
from pathlib import Path

from normscope.errors import UserError

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(@(?P<revision>[\w./-]+))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")


def pinned(key: str, source: str) -> str:
    """`source` is the value of the config's `key`: a folder, or OWNER/NAME[@REVISION].

    Returns a folder as it is, and a model on Hugging Face with the commit that it has now.
    Offline, that is the commit that it had when it was last asked for.
    """
    if Path(source).expanduser().is_dir():
        return source
    repository, revision = _hub_name(key, source)
    if revision and _COMMIT.fullmatch(revision):
        return source
    path = _fetch(key, repository, "config.json", revision)
    if path is None:
        raise UserError(f"{key} is {source}, which has no config.json.")
    commit = path.parent.name  # The client's cache has a folder for each.
    log.info("%s is at the commit %s, which the run keeps.", source, commit)
    return f"{repository}@{commit}"


def model_file(key: str, source: str, name: str) -> Path:
    path = optional_file(key, source, name)
    if path is None:
        raise UserError(f"{key} is {source}, which has no {name}.")
    return path


def optional_file(key: str, source: str, name: str) -> Path | None:
    """None if the model has no such file. It is an error if Hugging Face cannot be asked."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder / name if (folder / name).is_file() else None
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _hub_name(key, source)
    cached = try_to_load_from_cache(repository, name, revision=revision)
    if cached is not None:  # The cache also knows which files do not exist.
        return Path(cached) if isinstance(cached, str) else None
    log.info("Downloading %s of %s from Hugging Face, once.", name, repository)
    return _fetch(key, repository, name, revision)


def _fetch(key: str, repository: str, name: str, revision: str | None) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    client = logging.getLogger("huggingface_hub")
    level = client.level
    client.setLevel(logging.ERROR)  # Offline, it would warn of each retry.
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise UserError(
            f"{name} of {repository} cannot be downloaded from Hugging Face "
            f"({type(error).__name__}). Fetch the model's files elsewhere, and set {key} to their "
            "folder."
        ) from None
    finally:
        client.setLevel(level)


def _hub_name(key: str, source: str) -> tuple[str, str | None]:
    named = _HUB_NAME.fullmatch(source)
    if not named:
        raise UserError(
            f"{key} is {source}, but should be a folder, or a model on Hugging Face as "
            "OWNER/NAME or OWNER/NAME@REVISION."
        )
    return named["repository"], named["revision"]
