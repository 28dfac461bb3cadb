"""`normscope train` and `python src/train.py`: one run, a resumed run, or a sweep."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import hydra
from omegaconf import DictConfig, OmegaConf

from normscope.config.cluster import server_cluster
from normscope.config.compose import Composer
from normscope.config.option_files import CONF_DIR
from normscope.config.overrides import is_under, key_of, parse_override, sets
from normscope.config.trust import allowing_changed_code, trusting
from normscope.errors import UserError
from normscope.files import local_path
from normscope.runs.directory import Announce
from normscope.runs.sweep import SweepDirectory
from normscope.training.launch import resume, start
from normscope.training.servers.tasks import serve


def main(arguments: Sequence[str], announce: Announce = lambda _: None) -> int:
    parser = argparse.ArgumentParser("normscope train", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--trust", action="store_true")
    parser.add_argument("--allow-changed-code", action="store_true")
    options, rest = parser.parse_known_args(arguments)
    if os.environ.get("WANDB_SWEEP_ID"):  # By default, `wandb agent` writes --key=value.
        rest = [re.sub(r"^--(?=[\w./]+=)", "", argument) for argument in rest]
    with trusting(options.trust), allowing_changed_code(options.allow_changed_code):
        return _dispatch(rest, Composer(options.config_dir), options.multirun, announce)


def _dispatch(
    arguments: Sequence[str], composer: Composer, multirun: bool, announce: Announce
) -> int:
    if any(argument.startswith("-") for argument in arguments):
        return _run_hydra(arguments, composer)
    earlier_sweep = _sweep_to_resume(arguments, composer)
    is_sweep, cluster = earlier_sweep or multirun or sets(arguments, "sweep"), server_cluster()
    if is_sweep and sets(arguments, "fork"):
        raise UserError(
            "fork starts one run, and cannot be part of a sweep. Give each its command."
        )
    if cluster and is_sweep:
        raise UserError("TF_CONFIG lists parameter servers, which serve one run and not a sweep.")
    if cluster and cluster.role != "chief":
        own = [argument for argument in arguments if is_under(key_of(argument), ["hardware"])]
        serve(cluster, composer.compose(own).config.hardware)
    if not is_sweep:
        return (resume if sets(arguments, "resume") else start)(arguments, composer, announce)
    from normscope.sweeps import runner  # A single run should not wait for this import.

    if earlier_sweep:
        announce(earlier_sweep.path)
        return runner.resume(
            earlier_sweep, [a for a in arguments if key_of(a) != "resume"], composer
        )
    if sets(arguments, "resume"):
        raise UserError(
            "With -m, resume should name a sweep, whose folder has a sweep.json. To continue one "
            "run, leave out -m."
        )
    return runner.start(arguments, composer, announce)


def _run_hydra(arguments: Sequence[str], composer: Composer) -> int:
    """What Hydra's own front end serves: help, `--cfg` and `--info`."""

    def refuse(config: DictConfig) -> None:
        raise SystemExit("error: this flag cannot start a run. See --help.")

    # Hydra wants flags and overrides apart, and reads them from sys.argv only.
    overrides = [a for a in arguments if "=" in a and not a.startswith("-")]
    flags = [argument for argument in arguments if argument not in overrides]
    prepared = composer.prepare(overrides, sweeping=True)
    if set(flags) - {"--resolve"} in ({"--cfg", "job"}, {"-c", "job"}, {"--cfg=job"}):
        # Hydra's own answer would lack what the task and the recipe's options imply.
        config = composer.compose(overrides, with_inputs=False).config
        print(OmegaConf.to_yaml(config.model_dump()), end="")
        return 0
    # Under loss=by_task only the job knows the loss's keys, and it checks them.
    prepared = [f"++{a}" if a.startswith("loss.") else composer.with_free_keys(a) for a in prepared]
    if Path(sys.argv[0]).name != "train.py":
        prepared.append("hydra.help.app_name=normscope train")
    argv = [sys.argv[0], *prepared, *flags, f"--config-dir={CONF_DIR}"]
    with TemporaryDirectory() as copies, patch.object(sys, "argv", argv):
        composer.copy_own_options(Path(copies))  # Hydra looks there first, and then in conf/.
        hydra.main(copies, "train", version_base="1.3")(refuse)()
    return 0


def _sweep_to_resume(arguments: Sequence[str], composer: Composer) -> SweepDirectory | None:
    for argument in composer.prepare([a for a in arguments if key_of(a) == "resume"]):
        sweep = SweepDirectory(local_path(str(parse_override(argument).value()), "resume"))
        if sweep.exists():
            return sweep
    return None
