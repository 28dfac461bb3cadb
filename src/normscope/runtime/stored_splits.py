"""Opening data for a trained model, so that no example that it was trained on is scored."""

import logging
from contextlib import suppress
from pathlib import Path

from normscope.config.checks import parse_stored
from normscope.config.schema import Config
from normscope.data.accounting import taking_account
from normscope.data.split_record import SplitRecord, keeping_splits
from normscope.errors import UserError
from normscope.interface import DataSource
from normscope.runs.directory import RunDirectory
from normscope.runtime.devices import Devices
from normscope.runtime.restoring import build_data

log = logging.getLogger(__name__)

KEYS_THAT_SPLIT = (
    *("validation_fraction", "test_fraction", "validation_by", "split_file"),
    *("group", "order_by", "folds", "fold", "plain_split"),
)
KEYS_FOR_SPEED = ("cache", "workers", "refine")  # They change no example.


def splits_of(run: RunDirectory, devices: Devices) -> SplitRecord | None:
    """A run without splits.npz is split again, if its data is still there and unchanged."""
    record, settings = SplitRecord.read(run.splits_path), run.config().get("data") or {}
    if record or not ("plain_split" in settings and settings.get("root")):
        return record
    with suppress(UserError), taking_account(), keeping_splits() as keeper:
        if Path(settings["root"]).exists():
            data = build_data(parse_stored(run.config_to_build()), devices)
            record = keeper.record if data.fingerprint == run.state().get("fingerprint") else None
    return record


def tested_on_seen(run: RunDirectory, config: Config, devices: Devices) -> int | None:
    """How many test examples of `config` the run was trained on, or None if that is unknown."""
    with taking_account(), keeping_splits(splits_of(run, devices)) as keeper:
        build_data(config, devices)
    return keeper.seen.get("test", 0) if keeper.earlier and keeper.record else None


def data_to_score(run: RunDirectory, config: Config, split: str, devices: Devices) -> DataSource:
    """The run's own examples of `split`, unless `config` names other data or splits it anew."""
    own = run.config()["data"]
    changed = [key for key, value in config.data.items() if own.get(key) != value]
    changed = [key for key in changed if key not in KEYS_FOR_SPEED]
    new_split = [key for key in changed if key in KEYS_THAT_SPLIT]
    is_other = bool({"_target_", "root", "factory"} & set(changed))
    is_own = not (new_split or is_other)
    record = SplitRecord.read(run.splits_path) if is_own else splits_of(run, devices)
    with keeping_splits(record, restores=is_own) as keeper:
        data = build_data(config, devices)

    origin = f"data.root ({own['root']})" if own.get("root") else f"data={config.choices['data']}"
    is_unchanged = run.state().get("fingerprint") in (None, data.fingerprint)
    if is_own and keeper.gone.get(split):
        others = ", or score all that it was not trained on with data.test_fraction=1"
        raise UserError(
            f"{origin} has changed: {keeper.gone[split]:,} of the run's {split} examples are no "
            f"longer in it. Put them back{'' if keeper.gone.get('train') else others}."
        )
    if new_split and not is_other and keeper.gone.get("train"):
        raise UserError(
            f"{origin} has changed: {keeper.gone['train']:,} of the run's training examples are no "
            "longer in it. If they were edited, they could be scored as new ones. Put them back."
        )
    if keeper.seen.get(split) and split not in data.splits:
        has_groups = record and record.columns.get("group")
        raise UserError(
            f"The run was trained on all {keeper.seen[split]:,} examples of this {split} split, so "
            "its scores would mean nothing. Give other data, or use normscope predict."
            + (" If only the identifiers recur, set data.group=null." if has_groups else "")
        )
    if is_unchanged or (record and keeper.record) or "imported_from" in run.state():
        return data

    # Neither a list nor the fingerprint vouches for this data. The test split is taken first, so
    # the keys of validation do not move it.
    moving = [key for key in new_split if split != "test" or not key.startswith("validation_")]
    if moving and not is_other:
        raise UserError(
            f"data.{moving[0]} splits the run's own data anew, so examples that it was trained "
            "on could be scored. Leave it out, or give other data with data.root."
        )
    if not (changed or data.is_generated):
        raise UserError(
            f"{origin} has changed since the run was trained, so examples that it was trained on "
            "could be scored. Put it back as it was. Give new examples in a data.root of their own."
        )
    if is_other and "_target_" not in changed:
        log.warning("The run has no list of its examples, so any that this data shares are scored.")
    return data
