"""Reading `key=value` arguments as people type them."""

from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from normscope.errors import UserError

# Hydra's grammar rejects accents, brackets and `=`, and would read the name 007 as a number.
_TEXT_KEYS = (
    "name",
    "resume",
    "init.checkpoint",
    "hydra.run.dir",
    "hydra.sweep.dir",
    "logger.wandb.name",
)
_TEXT_LEAVES = (
    "root",
    "features",
    "split_file",
    "test_files",
    "static_frames",
    "images",
    "targets",
    "weights",
    "project",
    "entity",
    "group",
)


def key_of(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def quoted(key: str, value: str) -> str:
    """The override that sets `key` to exactly this text."""
    return f"{key}={QuotedString(value, Quote.single).with_quotes()}"


def prepare(arguments: Sequence[str], *, sweeping: bool = False) -> list[str]:
    """Quotes paths and names, and refuses what Hydra's grammar cannot read."""
    prepared = [_quote_if_text(argument, sweeping) for argument in arguments]
    for argument in prepared:
        if parse_override(argument).is_sweep_override() and not sweeping:
            key, _, value = argument.partition("=")
            raise UserError(
                f"{argument} gives several values. Add -m to sweep over them, or write "
                f"'{key}=[{value}]' for a list."
            )
    if all(sets(prepared, key) for key in ("trainer.steps", "trainer.epochs")):
        raise UserError("trainer.steps and trainer.epochs are both given. Choose one.")
    return prepared


def sets(arguments: Sequence[str], key: str) -> bool:
    """Whether the arguments give `key` a value other than null."""
    return any(key_of(a) == key and a.partition("=")[2] != "null" for a in arguments)


def parse_override(argument: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException:
        key, equals, value = argument.partition("=")
        if not equals:
            raise UserError(f"{argument!r} is not of the form key=value.") from None
        raise UserError(
            f"The value of {key} cannot be read: {value!r}. Text with special characters needs "
            f"quotes that reach the program, as in \"{key}='...'\" or \"{key}=['...']\"."
        ) from None


def _quote_if_text(argument: str, sweeping: bool) -> str:
    key, equals, value = argument.partition("=")
    is_text = key_of(key) in _TEXT_KEYS or key.rpartition(".")[2] in _TEXT_LEAVES
    is_quoted = len(value) > 1 and value[0] in "'\"" and value[-1] == value[0]
    if key_of(key) == "data.representations" and not is_quoted:
        if value.startswith("[") and value.endswith("]") and not set(value) & set("'\""):
            paths = [quoted("", part.strip())[1:] for part in value[1:-1].split(",") if part]
            return f"{key}=[{','.join(paths)}]"
        is_text = not value.startswith("[")
    if not (equals and is_text) or is_quoted or value == "null":
        return argument
    if sweeping and not key.startswith("hydra."):
        return f"{key}=" + ",".join(quoted("", part)[1:] for part in value.split(","))
    return quoted(key, value)
