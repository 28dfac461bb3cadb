"""The machine's NVIDIA GPUs, as the driver sees them, whether or not TensorFlow does."""

import os
import subprocess
from itertools import takewhile


def installed_gpus() -> list[str]:
    """A line on each, such as `GPU 0: Tesla V100-SXM2-16GB`."""
    return [line.partition(" (UUID")[0] for line in ask_driver("-L") if line.startswith("GPU")]


def ask_driver(*options: str) -> list[str]:
    """The lines that nvidia-smi prints, and none if it is not there."""
    try:
        done = subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return done.stdout.splitlines()


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. CUDA stops reading that at a negative number."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    if given is None:
        return [str(number) for number in range(len(installed_gpus()))]
    names = (name.strip() for name in given.split(","))
    return list(takewhile(lambda name: name and name[0] != "-" and name != "NoDevFiles", names))


def why_gpus_are_unused(is_built_with_cuda: bool) -> str:
    if not visible_gpus() and "CUDA_VISIBLE_DEVICES" in os.environ:
        return f"CUDA_VISIBLE_DEVICES is {os.environ['CUDA_VISIBLE_DEVICES']!r}, which hides all"
    if not is_built_with_cuda:
        return (
            "This TensorFlow is the CPU build: run `scripts/setup cuda`, or install normscope's "
            "`cuda` extra"
        )
    return (
        "Check nvidia-smi. If it works, a CUDA library did not load or the driver is too old: "
        "TF_CPP_MIN_LOG_LEVEL=0 shows which"
    )
