"""What can be said of the machine and its packages without TensorFlow."""

import os
import platform
from importlib import metadata

import psutil

from normscope.config.gpus import ask_driver
from normscope.runs import provenance

_VARIABLES = ("CUDA_VISIBLE_DEVICES", "TF_ENABLE_ONEDNN_OPTS", "TF_XLA_FLAGS", "XLA_FLAGS")


def describe_machine() -> list[str]:
    versions = ", ".join(f"{name} {version}" for name, version in provenance.versions().items())
    commit, memory = provenance.commit(), psutil.virtual_memory().total / 2**30
    cuda = {
        f"{p.name} {p.version}" for p in metadata.distributions() if p.name.startswith("nvidia")
    }
    gpus = ask_driver("--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")
    return [
        f"Versions: {versions}" + (f", commit {commit[:7]}" if commit else ""),
        f"System: {platform.platform()}, {os.cpu_count()} cores, {memory:.0f} GiB",
        f"GPUs by nvidia-smi (name, memory, driver): {'; '.join(gpus) or 'none'}",
        f"CUDA packages: {', '.join(sorted(cuda)) or 'none'}",
        *(f"{name}={os.environ[name]}" for name in _VARIABLES if name in os.environ),
    ]
