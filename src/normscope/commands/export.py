"""`normscope export RUN`."""

import argparse
from collections.abc import Sequence

from normscope.commands.run_options import add_run_arguments, load_model
from normscope.files import local_path, require_new_folder


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope export",
        description="Write a SavedModel with the preprocessing and the vocabulary inside, and "
        "model.keras beside it where the model allows.",
    )
    add_run_arguments(parser)
    add = parser.add_argument
    usual = "RUN/saved_model, or RUN/saved_model-step-STEP"
    add("-o", "--output", type=local_path, metavar="DIR", help=f"a new folder ({usual})")
    add("--top", type=int, default=5, help="how many answers or classes to rank (5)")
    options = parser.parse_args(arguments)
    ending = f"-step-{int(options.checkpoint)}" if options.checkpoint.isdecimal() else ""
    folder = options.output or options.run / f"saved_model{ending}"
    require_new_folder(folder, "-o")
    model = load_model(options)
    model.export(folder)
    print(f"Wrote {folder}, with the weights of step {model.step}. Its `serve` function takes:")
    for name, spec in model.predictor.signature().items():
        print(f"  {name}: {spec.dtype.name} {spec.shape.as_list()}")
    return 0
