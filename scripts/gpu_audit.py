"""Checks, without a GPU, that the training step would run on one. See docs/hardware.md."""

import argparse
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING

from audit.cases import all_cases, config_of

from normscope.config.schema import Config
from normscope.startup import collect_garbage_less_often, load_tensorflow

if TYPE_CHECKING:
    from audit.placement import Audit

PRECISIONS = ["float32", "mixed_bfloat16", "mixed_float16"]


def audit_steps(config: Config) -> tuple["Audit", "Audit | None"]:
    """Of a logged step, and of one between them. That has fewer ops, so only float32 traces it."""
    from audit.placement import audit

    from normscope.runtime.devices import Devices
    from normscope.runtime.network import Network
    from normscope.runtime.restoring import build_data, example_batch
    from normscope.training.setup import sizes_of
    from normscope.training.step import TrainStep

    devices = Devices(config.hardware)
    data = build_data(config, devices)
    example = example_batch(data)
    step = TrainStep(config, Network(config, sizes_of(config, data), example, devices), devices)
    batch = {key: v[:1].repeat(config.trainer.batch_size, axis=0) for key, v in example.items()}
    logged = audit(step.graph({0: batch}, recording=True))
    return logged, audit(step.graph({0: batch})) if config.hardware.precision == "float32" else None


def audit_case(case: str, precisions: list[str]) -> int:
    """Prints a row for each precision, and returns how many have a fault."""
    collect_garbage_less_often()
    load_tensorflow()
    from audit.placement import has_gpu_kernels

    if not has_gpu_kernels():
        raise SystemExit("error: this needs the `tensorflow` wheel. The CPU build has no kernels.")
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        for precision in precisions:
            logged, quiet = audit_steps(config_of(case, precision, Path(folder)))
            lacking, on_host = logged.without_kernel, logged.large_on_host
            cells = [case, precision, f"{logged.ops:,}", *map(_listed, (lacking, on_host))]
            cells.append(_listed(quiet.waits) if quiet else "")
            print(f"| {' | '.join(cells)} |", flush=True)
            faults += bool(lacking or on_host)
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="model=NAME|experiment=NAME", help="(all)")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    options = parser.parse_args()
    print("| Case | Precision | Ops | Without a GPU kernel | Bytes of large host tensors | Waits |")
    print("|---|---|---|---|---|---|", flush=True)
    faults, cases = 0, options.cases or all_cases()
    for case in cases:
        # A process each, since TensorFlow keeps a gigabyte of a large recipe's graphs.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            faults += pool.submit(audit_case, case, options.precisions).result()
    print(f"{faults} of {len(cases) * len(options.precisions)} have a fault.")
    return int(faults > 0)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common()) or "none"


if __name__ == "__main__":
    sys.exit(main())
