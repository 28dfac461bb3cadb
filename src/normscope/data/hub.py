"""A pretrained model's files, from a folder or from Hugging Face."""

import logging
import re
from pathlib import Path

from normscope.errors import UserError, warn_once

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(@(?P<revision>[\w./-]+))?")


def model_file(key: str, source: str, name: str) -> Path:
    """`source` is the value of the config's `key`: a folder, or OWNER/NAME@COMMIT."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise UserError(f"{key} is the folder {source}, which has no {name}.")
        return folder / name
    named = _HUB_NAME.fullmatch(source)
    if not named:
        raise UserError(
            f"{key} is {source}, but should be a folder, or a model on Hugging Face as "
            "OWNER/NAME@COMMIT."
        )
    if not named["revision"]:
        warn_once(
            f"{key} is {source}, which is no folder. It is taken for a model on Hugging Face, "
            "whose files may change. Add @COMMIT to pin it."
        )
    advice = f"Fetch the model's files elsewhere, and set {key} to their folder."
    return download(named["repository"], name, named["revision"], advice)


def download(repository: str, name: str, revision: str | None, advice: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cache comes first, so that later runs need no network and never see other weights.
    cached = try_to_load_from_cache(repository, name, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    log.info("Downloading %s of %s from Hugging Face, once.", name, repository)
    client = logging.getLogger("huggingface_hub")
    level = client.level
    client.setLevel(logging.ERROR)  # Offline, it would warn of each retry.
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise UserError(
            f"{name} of {repository} cannot be downloaded from Hugging Face "
            f"({type(error).__name__}). {advice}"
        ) from None
    finally:
        client.setLevel(level)
