"""`normscope import-tf1 CHECKPOINT RUN model=...`."""

import argparse
from collections.abc import Sequence

from normscope.config.compose import Composer
from normscope.config.overrides import sets
from normscope.config.trust import foreign_code, remember_as_own
from normscope.errors import UserError
from normscope.files import local_path
from normscope.loggers.console import Console
from normscope.runs import provenance
from normscope.runs.directory import RunDirectory
from normscope.startup import load_tensorflow


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope import-tf1",
        description="Turn a name-based TensorFlow 1 checkpoint into a run directory.",
        epilog="example: normscope import-tf1 old/model.ckpt-600000 -o outputs/imported "
        "experiment=published_recurrent",
    )
    add = parser.add_argument
    add("checkpoint", type=local_path, help="its prefix, one of its files, or its folder")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="the model and its sizes, as for train")
    add("-o", "--output", type=local_path, required=True, help="the new run directory")
    add("--ema", action="store_true", help="take the moving-average shadows")
    add("--partial", action="store_true", help="allow missing, unused and misshapen variables")
    add(
        "--asset",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a list with one entry per line; for VQA, `words` and `answers`",
    )
    add("--config-dir", help="your own folder of config groups")
    options = parser.parse_intermixed_args(arguments)
    pairs = [asset.partition("=") for asset in options.asset]
    if not all(file for _, _, file in pairs):
        raise UserError(f"--asset is {' '.join(options.asset)}, but should be NAME=FILE.")
    files = {name: local_path(file, "--asset") for name, _, file in pairs}
    config = Composer(options.config_dir).compose(options.overrides, with_inputs=False).config
    remember_as_own(foreign_code(config.model_dump()))
    with RunDirectory.create(
        options.output,
        config.model_dump(),
        imported_from=str(options.checkpoint.absolute()),
        overrides=options.overrides,
        commit=provenance.commit(),
        versions=provenance.versions(),
    ) as run:
        load_tensorflow()
        from normscope.inference.tf1_import import import_weights, read_assets, store
        from normscope.tf1_checkpoint import Tf1Checkpoint

        checkpoint = Tf1Checkpoint(options.checkpoint, ema=options.ema)
        imported = import_weights(config, checkpoint)
        report, console = imported.report, Console()
        console.load_report(
            f"Import of {checkpoint.prefix}",
            loaded=report.loaded,
            missing=report.fresh,
            unused=report.unused,
            misshapen=report.misshapen,
            ignored=checkpoint.training_state,
        )
        if not report.loaded or not (imported.is_whole or options.partial):
            raise UserError(
                "The checkpoint does not fit the model, as listed above. Correct the model's "
                "settings, or pass --partial to keep the variables that fit."
            )
        for key, value in imported.data_settings.items():
            if config.data.get(key) != value and sets(options.overrides, f"data.{key}"):
                raise UserError(
                    f"data.{key} is {config.data[key]}, but the checkpoint has {value}."
                )
            config.data[key] = value
        run.write_config(config.model_dump())
        store(run, imported, read_assets(config, files, imported.sizes))
    console.say(f"Run: {run.path}")
    return 0
