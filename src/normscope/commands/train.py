"""`normscope train` and `python src/train.py`: one run, a resumed run, or a sweep."""

import argparse
import os
import re
from collections.abc import Sequence

from normscope.commands.hydra_app import run_hydra
from normscope.config.cluster import server_cluster
from normscope.config.compose import Composer
from normscope.config.overrides import is_under, key_of, parse_override, sets
from normscope.config.trust import trusting
from normscope.errors import UserError
from normscope.runs.sweep import SweepDirectory
from normscope.training.launch import resume, start
from normscope.training.servers.tasks import serve


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("normscope train", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--trust", action="store_true")
    options, rest = parser.parse_known_args(arguments)
    if os.environ.get("WANDB_SWEEP_ID"):  # By default, `wandb agent` writes --key=value.
        rest = [re.sub(r"^--(?=[\w./]+=)", "", argument) for argument in rest]
    with trusting(options.trust):
        return _dispatch(rest, Composer(options.config_dir), options.multirun)


def _dispatch(arguments: Sequence[str], composer: Composer, multirun: bool) -> int:
    if any(argument.startswith("-") for argument in arguments):
        return run_hydra(arguments, composer)  # --help, --cfg, --info and the like.
    earlier_sweep = _sweep_to_resume(arguments, composer)
    is_sweep, cluster = earlier_sweep or multirun or sets(arguments, "sweep"), server_cluster()
    if cluster and is_sweep:
        raise UserError("TF_CONFIG lists parameter servers, which serve one run and not a sweep.")
    if cluster and cluster.role != "chief":
        own = [argument for argument in arguments if is_under(key_of(argument), ["hardware"])]
        serve(cluster, composer.compose(own).config.hardware)
    if not is_sweep:
        return (
            resume(arguments, composer) if sets(arguments, "resume") else start(arguments, composer)
        )
    from normscope.sweeps import runner  # A single run should not wait for this import.

    if earlier_sweep:
        return runner.resume(
            earlier_sweep, [a for a in arguments if key_of(a) != "resume"], composer
        )
    if sets(arguments, "resume"):
        raise UserError(
            "With -m, resume should name a sweep, whose folder has a sweep.json. To continue one "
            "run, leave out -m."
        )
    return runner.start(arguments, composer)


def _sweep_to_resume(arguments: Sequence[str], composer: Composer) -> SweepDirectory | None:
    for argument in composer.prepare([a for a in arguments if key_of(a) == "resume"]):
        sweep = SweepDirectory(str(parse_override(argument).value()))
        if sweep.exists():
            return sweep
    return None
