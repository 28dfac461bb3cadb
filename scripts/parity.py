"""Checks models against reference numbers from their TensorFlow 1 originals.

.venv/bin/python scripts/parity.py tests/reference/*
"""

import argparse
from pathlib import Path

from normscope.commands.main import run_command
from normscope.startup import load_tensorflow


def main() -> int:
    parser = argparse.ArgumentParser(description="Check models against reference numbers.")
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    folders = parser.parse_args().folders
    load_tensorflow()
    from originals.harness import TOLERANCE, check_folder

    verdicts, failures = [], 0
    for folder in folders:
        comparisons = check_folder(folder)
        print(folder)
        for comparison in comparisons:
            mark = "ok" if comparison.passed else "FAIL"
            print(f"  {mark:4}  {comparison.error:7.1e}  {comparison.name}")
        failed = sum(not comparison.passed for comparison in comparisons)
        failures += failed or not comparisons
        worst = max((comparison.error for comparison in comparisons), default=float("nan"))
        verdicts.append(
            f"{folder}: {len(comparisons) - failed} of {len(comparisons)} arrays within "
            f"{TOLERANCE:.0e}, largest error {worst:.1e}"
        )
    print("", *verdicts, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    run_command(main)
