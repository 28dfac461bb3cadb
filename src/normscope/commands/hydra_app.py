"""The parts of `train` that Hydra's own front end serves: help, `--cfg`, `--info` and sweeps."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from normscope.config.compose import CONF_DIR, Composer
from normscope.config.overrides import key_of, parse_override, prepare, quoted, sets
from normscope.errors import UserError
from normscope.training.interruption import stop_requests


def run_hydra(
    arguments: Sequence[str], composer: Composer, task: Callable[[DictConfig], Any] | None = None
) -> int:
    def refuse(config: DictConfig) -> None:
        raise SystemExit("error: this flag cannot start a run. See --help.")

    # Hydra wants flags and overrides apart, and reads them from sys.argv only.
    overrides = [a for a in arguments if "=" in a and not a.startswith("-")]
    flags = [argument for argument in arguments if argument not in overrides]
    prepared = prepare(overrides, sweeping=True)
    if set(flags) - {"--resolve"} in ({"--cfg", "job"}, {"-c", "job"}, {"--cfg=job"}):
        # Hydra's own answer would lack what the task and the recipe's options imply.
        config = composer.compose(overrides, with_inputs=False).config
        print(OmegaConf.to_yaml(config.model_dump()), end="")
        return 0
    # Under loss=by_task only the job knows the loss's keys, and it checks them.
    prepared = [f"++{a}" if a.startswith("loss.") else a for a in prepared]
    entry = hydra.main(str(CONF_DIR), "train", version_base="1.3")(task or refuse)
    with patch.object(sys, "argv", [sys.argv[0], *prepared, *flags, *_folder_flags(composer)]):
        entry()
    return 0


def sweep(arguments: Sequence[str], composer: Composer) -> int:
    """Runs each job as a `train` command of its own: TensorFlow's settings outlive a job."""
    if sets(arguments, "resume"):
        raise UserError("resume continues one run, so it cannot be combined with -m.")
    _check_each_value(prepare(arguments, sweeping=True), composer)
    command = [sys.executable, "-m", "normscope", "train", *_folder_flags(composer)]
    failed = []

    def run_job(config: DictConfig) -> None:
        job = HydraConfig.get()
        folder = quoted("hydra.run.dir", job.runtime.output_dir)
        overrides = [override for override in job.overrides.task if key_of(override) != "sweep"]
        if _run_to_its_end([*command, *overrides, folder]):
            failed.append(job.runtime.output_dir)

    run_hydra([*arguments, "--multirun"], composer, run_job)
    for folder in failed:
        print(f"error: the job in {folder} did not finish.", file=sys.stderr)
    return 1 if failed else 0


def _run_to_its_end(command: Sequence[str]) -> int:
    """Passes SIGINT and SIGTERM on, so that the job can save, and then ends the sweep."""
    with stop_requests() as request, subprocess.Popen(command) as process:
        while process.poll() is None and request.signal_number is None:
            time.sleep(0.1)
        if request.signal_number:
            process.send_signal(request.signal_number)
    if request.signal_number:
        raise SystemExit(128 + request.signal_number)
    return process.returncode


def _folder_flags(composer: Composer) -> list[str]:
    return [f"--config-dir={folder}" for folder in composer.folders[1:]]


def _check_each_value(overrides: Sequence[str], composer: Composer) -> None:
    """Composes the first job, and each swept value once, so that a typo stops the sweep early."""
    values: list[list[str]] = []
    for argument in overrides:
        parsed = parse_override(argument)
        key = argument.partition("=")[0]
        if not parsed.is_sweep_override():
            values.append([argument])
        elif parsed.is_choice_sweep() or parsed.is_range_sweep():
            values.append([f"{key}={value}" for value in parsed.sweep_string_iterator()])
    first = [options[0] for options in values if options]
    composer.compose(first)
    for position, options in enumerate(options for options in values if options):
        for option in options[1:10]:
            composer.compose([*first[:position], option, *first[position + 1 :]])
