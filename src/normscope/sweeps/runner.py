"""Starting a sweep or continuing one, up to its closing table and its exit code."""

import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from omegaconf import OmegaConf

from normscope.config.compose import Composer
from normscope.config.fields import flatten
from normscope.config.overrides import is_under, key_of, merged, sets
from normscope.config.schema import Config
from normscope.config.stored import resumable_keys
from normscope.config.trust import remember_as_own, require_trust
from normscope.errors import UserError
from normscope.files import replacing
from normscope.loggers.wandb_client import mode_so_far
from normscope.runs.directory import Announce
from normscope.runs.sweep import Plan, SweepDirectory
from normscope.stop_requests import stop_requests
from normscope.sweeps.fork_server import shut_down
from normscope.sweeps.job_status import print_summary
from normscope.sweeps.launching import Launcher
from normscope.sweeps.space import Space, check_search, is_for_hydra

if TYPE_CHECKING:
    from normscope.sweeps.search import Search

_NAMES_CODE = re.compile(
    r"^-|_target_|\b(spec|custom_objects|safe_mode)\b|\$\{|\.\./|@.*=|^[^.=]*=['\"]?/"
)
_PLAIN_HYDRA = re.compile(r"hydra(/launcher=\w+$|\.(sweep\.(sub)?dir|\w+\.n_(jobs|trials))=)")


def start(arguments: Sequence[str], composer: Composer, announce: Announce) -> int:
    space = Space(arguments, composer)
    configs = space.check()
    sweep = SweepDirectory(space.folder())
    plan = sweep.new_plan(arguments, composer.config_dir)
    if space.is_grid:
        plan.jobs = [space.job(number, overrides) for number, overrides in enumerate(space.grid())]
    if len({job.directory for job in plan.jobs}) < len(plan.jobs):
        raise UserError(
            "hydra.sweep.subdir gives several jobs the same folder. Each needs its own."
        )
    search = None if space.is_grid else _search(sweep, plan, space, configs)
    with sweep.claimed():
        if sweep.exists() or (sweep.path / "run.json").exists():
            raise UserError(
                f"{sweep.path} already holds a sweep or a run, and neither is ever overwritten. "
                "Continue it with resume=DIR, or choose another directory."
            )
        for job in plan.jobs:
            sweep.run(job).refuse_if_taken()
        remember_as_own(_risky_parts(plan))
        sweep.write(plan)
        announce(sweep.path)
        with replacing(sweep.path / "multirun.yaml") as scratch:
            scratch.touch(0o600)  # It has the values of the user's files, which may be private.
            OmegaConf.save(space.hydra_config, scratch)
        return _run(sweep, space, search)


def resume(sweep: SweepDirectory, arguments: Sequence[str], composer: Composer) -> int:
    """`arguments` may repeat the first command, change the launcher, or say where things are."""
    with sweep.claimed():
        plan = sweep.plan()
        require_trust(_risky_parts(plan), sweep.path / "sweep.json")
        new = [a for a in arguments if a not in plan.overrides and key_of(a) != "hydra.sweep.dir"]
        amendments = composer.prepare([argument for argument in new if not is_for_hydra(argument)])
        kept = plan.overrides
        if "hydra/launcher" in map(key_of, new):  # The old launcher's settings go with it.
            kept = [a for a in kept if not key_of(a).startswith("hydra.launcher.")]
        plan.overrides = merged(kept, [argument for argument in new if is_for_hydra(argument)])
        plan.amendments = merged(plan.amendments, amendments)
        _keep_offline(sweep, plan)
        if composer.config_dir:
            plan.config_dir = str(composer.config_dir)
        composer = Composer(plan.config_dir)
        space, search = Space(plan.overrides, composer), None
        if amendments:
            _check_changes(plan, space, amendments, composer)
        if not space.is_grid:
            search = _search(sweep, plan, space, space.check(with_inputs=False))
        remember_as_own(_risky_parts(plan))
        sweep.write(plan)
        return _run(sweep, space, search)


def _search(sweep: SweepDirectory, plan: Plan, space: Space, configs: list[Config]) -> "Search":
    check_search(space, configs)
    from normscope.sweeps.search import Search  # Optuna is an extra.

    return Search(sweep, plan, space, configs[0])


def _keep_offline(sweep: SweepDirectory, plan: Plan) -> None:
    """The jobs that are still to come stay offline like the earlier ones, unless told otherwise."""
    key, modes = "logger.wandb.mode", set()
    for run in map(sweep.run, plan.jobs):
        modes.add(mode_so_far(run))
        with suppress(UserError):  # It may have ended before it logged anything.
            modes |= {flatten(run.config()).get(key)} & {"offline"}
    if modes - {None} == {"offline"} and not sets([*plan.overrides, *plan.amendments], key):
        plan.amendments.append(f"{key}=offline")


def _check_changes(plan: Plan, space: Space, changes: Sequence[str], composer: Composer) -> None:
    """Anything else would make the remaining jobs unlike the finished ones."""
    resumable = resumable_keys(space.check(with_inputs=False)[0].model_dump())
    allowed = [key for key in resumable if is_under(key, ["data", "hardware", "logger"])]
    for key in map(key_of, changes):
        if not is_under(key, allowed):
            raise UserError(
                f"{key} cannot change in an existing sweep. These can: {', '.join(allowed)}, and "
                "Hydra's launcher and sweeper settings."
            )
    if plan.jobs:
        composer.compose(merged(plan.jobs[0].overrides, plan.amendments), with_inputs=False)


def _risky_parts(plan: Plan) -> list[str]:
    """What in a plan could choose code, or read the environment into a config."""
    arguments = [*plan.overrides, *plan.amendments, *(a for j in plan.jobs for a in j.overrides)]
    risky = [
        argument
        for argument in arguments
        if _NAMES_CODE.search(argument.replace("\\", ""))  # Hydra reads `$\{` as `${`.
        or (key_of(argument).startswith("hydra") and not _PLAIN_HYDRA.match(argument))
    ]
    folder = [f"--config-dir={plan.config_dir}"] if plan.config_dir else []
    return list(dict.fromkeys([*folder, *risky]))


def _run(sweep: SweepDirectory, space: Space, search: "Search | None") -> int:
    with stop_requests() as request:
        launcher = Launcher(sweep, space, request)
        launcher.context.callbacks.on_multirun_start(space.hydra_config, config_name="train")
        launcher(sweep.plan().jobs)
        is_whole = search is None or search.run(launcher)
        launcher.context.callbacks.on_multirun_end(space.hydra_config, config_name="train")
    shut_down()
    all_finished = print_summary(sweep, unasked_trials=not is_whole)
    if search:
        search.report_best()
    if all_finished:
        return 0
    return 128 + (request.signal_number or signal.SIGTERM) if sweep.is_stopping() else 1
