"""The parts of `train` that Hydra's own front end serves: help, `--cfg` and `--info`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import hydra
from omegaconf import DictConfig, OmegaConf

from normscope.config.compose import Composer
from normscope.config.option_files import CONF_DIR


def run_hydra(arguments: Sequence[str], composer: Composer) -> int:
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
