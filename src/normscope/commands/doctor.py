"""`normscope doctor`."""

import argparse
import logging
from collections.abc import Sequence

from normscope.doctor.machine import describe_machine
from normscope.startup import load_tensorflow


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "normscope doctor",
        description="Describe this machine, train each family for a few steps against stored CPU "
        "results, and time each precision with and without XLA. Attach the output to a bug report.",
    )
    parser.add_argument("--no-speed", action="store_true", help="leave out the timings")
    parser.add_argument("--cpu", action="store_true", help="use the CPU, even beside a GPU")
    options = parser.parse_args(arguments)
    print("\n".join(describe_machine()), flush=True)  # First, in case TensorFlow does not load.
    logging.getLogger("normscope").setLevel(logging.WARNING)
    load_tensorflow()
    from normscope.doctor.examination import examine

    return examine(on_cpu=options.cpu, with_speed=not options.no_speed)
