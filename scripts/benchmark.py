"""Times normscope's training step against its peers. docs/performance.md has the method."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from operator import truediv
from pathlib import Path
from typing import Any

from benchmarks import tricks, whole_runs
from benchmarks.contest import Contender, contest, failure, worker_environment
from benchmarks.large_sets import large_sets
from benchmarks.large_tables import large_tables
from benchmarks.layers_tab import opening_seconds
from benchmarks.loading import loading
from benchmarks.long_runs import long_runs
from benchmarks.refinement import refinement
from benchmarks.scaling import scaling
from benchmarks.shapes import FLOPS, LOG_EVERY
from benchmarks.small_step import small_step

from normscope.loggers.console import Console
from normscope.runs.provenance import versions
from normscope.startup import load_tensorflow

ROOT = Path(__file__).resolve().parents[1]
_SHAPES = ["vqa", "depth", "vqa_bfloat16", "depth_bfloat16"]
_USUAL_PARTS = [*_SHAPES, "default", "small", "input", "start", "sweep", "watch"]
_PEERS = ["keras", "histograms", "torch", "compiled", "jax", "t2t"]
_OURS, _MATMUL = "normscope", "matmul"


def contenders(shape: str, precision: str, options: argparse.Namespace) -> list[Contender]:
    here, common = Path(sys.executable), (shape, str(options.threads), precision)
    found = [Contender(_OURS, here, "ours", *common)]
    if shape == "default":
        return found
    torch, jax = (
        own if own.exists() else here for own in (options.torch_python, options.jax_python)
    )
    peers = {
        "keras": Contender("Keras fit", here, "keras_peer", *common),
        "histograms": Contender("Keras fit, histograms", here, "keras_peer", *common, "histograms"),
        "torch": Contender("PyTorch eager", torch, "torch_peer", *common),
        "compiled": Contender("PyTorch compiled", torch, "torch_peer", *common, "compiled"),
        "jax": Contender("JAX", jax, "jax_peer", *common),
    }
    if (shape, precision) == ("vqa", "float32"):  # TensorFlow 1 has no bfloat16 products on a CPU.
        peers["t2t"] = Contender("tensor2tensor", options.t2t_python, "t2t_peer", *common[:2])
    found += [peer for name, peer in peers.items() if name in options.peers]
    return [*found, Contender(_MATMUL, here, "matmul", *common[:2])]


def has_bfloat16() -> bool:
    """Without such instructions, each library would be timed on its emulation."""
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and "bf16" in cpuinfo.read_text()


def measure_shape(part: str, options: argparse.Namespace) -> dict[str, Any]:
    shape, _, precision = part.partition("_")
    if precision and not has_bfloat16():
        return {"skipped": "this CPU has no bfloat16 instructions"}
    steps = options.steps * (10 if shape == "default" else 1)
    found = contest(contenders(shape, precision or "float32", options), options.repeats, steps)
    ours = found[_OURS]
    if "failed" in ours:
        raise SystemExit(f"error: normscope's own step failed: {ours['failed']}")
    matmul = found.pop(_MATMUL, {})
    rate = matmul["flops"] / matmul["seconds"] if "seconds" in matmul else None
    for name, figures in (item for item in found.items() if "seconds" in item[1]):
        # PyTorch's stock attention has biases, which ours lacks.
        if abs(figures["parameters"] / ours["parameters"] - 1) > 1e-3:
            raise SystemExit(f"error: {name} has another architecture than ours.")
        figures["ratio"] = figures["seconds"] / ours["seconds"]
        if rate:
            figures["matmul_share"] = FLOPS[shape] / figures["seconds"] / rate
    every_step = ours["logging_seconds"] / ours["quiet_seconds"]
    ratios = [f["ratio"] for name, f in found.items() if name != _OURS and "ratio" in f]
    return {
        "contenders": found,
        "speedup": min(ratios, default=None),
        "matmul_flops_per_second": rate,
        "collections_overhead": every_step / LOG_EVERY,
        "collections_overhead_every_step": every_step,
    }


def measure_watch(options: argparse.Namespace) -> dict[str, Any]:
    subjects = ("mobilenet", "mobilenet_fit", "dense", "dense_fit")
    found = {subject: watched_steps(subject, options) for subject in subjects}
    return found | {
        deep: watched_process(deep, options.threads) for deep in ("deep_fit", "deep_fit_sgd")
    }


def watched_process(subject: str, threads: int) -> dict[str, Any]:
    """The CPU seconds of a whole process and its children, from the imports to the exit."""
    seconds = {}
    for variant in ("plain", "watched"):
        command = [sys.executable, "-m", "benchmarks.watched_fit", subject, variant, str(threads)]
        before = os.times()
        ended = subprocess.run(command, env=worker_environment(), capture_output=True, text=True)
        if ended.returncode:
            return {"failed": failure(ended.returncode, ended.stderr)}
        after = os.times()
        user = after.children_user - before.children_user
        seconds[variant] = user + after.children_system - before.children_system
    return {"cpu_seconds": seconds, "cpu_ratio": seconds["watched"] / seconds["plain"]}


def watched_steps(subject: str, options: argparse.Namespace) -> dict[str, Any]:
    """`overhead` is the median over pairs of turns, which a drift in speed hardly moves."""
    found, (plain, watched) = two_variants("watched_fit", subject, ("plain", "watched"), options)
    turns = zip(watched.seconds["step"], plain.seconds["step"], strict=False)
    shares = [with_it / without - 1 for with_it, without in turns]
    return {**found, "overhead": statistics.median(shares) if shares else None}


def measure_geometry(options: argparse.Namespace) -> dict[str, Any]:
    """What `collections=geometry` adds to the default collections, under `train` and `watch`.

    Two processes differ in speed by a few percent, so each is measured in its own quiet steps.
    """

    def overhead(module: str, model: str, usual: str) -> dict[str, Any]:
        found, pair = two_variants(module, model, (usual, "geometry"), options)
        if not all(each.seconds["step"] for each in pair):
            return found
        without, with_it = (
            statistics.median(map(truediv, each.seconds["step"], each.seconds["quiet"]))
            for each in pair
        )
        return {**found, "overhead": with_it / without - 1}

    trained, watched = ("default", "vqa", "depth", "keras"), ("mobilenet", "dense")
    return {
        **{shape: overhead("geometry", shape, "norms") for shape in trained},
        **{f"watched_{size}": overhead("watched_fit", size, "watched") for size in watched},
    }


def two_variants(
    module: str, model: str, variants: tuple[str, str], options: argparse.Namespace
) -> tuple[dict[str, Any], list[Contender]]:
    pair = [
        Contender(name, Path(sys.executable), module, model, name, str(options.threads))
        for name in variants
    ]
    # These have short turns, and so take more of them.
    more = {"default": 5, "keras": 25, "dense": 25, "dense_fit": 25}.get(model, 1)
    return contest(pair, max(options.repeats, 2) * more, LOG_EVERY), pair


def measure_tricks(options: argparse.Namespace) -> dict[str, Any]:
    in_the_step = tricks.step_tricks(options.threads, options.repeats)
    return in_the_step | {
        "small": tricks.small_tricks(options.threads),
        "short_job": tricks.start_tricks(options.threads),
    }


def measure_programs(options: argparse.Namespace) -> dict[str, Any]:
    """Only writes them. The folder has its own runner, which needs JAX."""
    load_tensorflow()
    from benchmarks.program_writer import all_programs, write_programs

    write_programs(options.programs, all_programs(), options.threads)
    files = [path for path in options.programs.rglob("*") if path.is_file()]
    size = sum(path.stat().st_size for path in files)
    return {"bytes": size, "runner": str(options.programs / "run.py")}


PARTS: dict[str, Callable[[argparse.Namespace], dict[str, Any]]] = {
    **{shape: partial(measure_shape, shape) for shape in (*_SHAPES, "default")},
    "small": lambda o: small_step(o.threads),
    "input": lambda o: whole_runs.input_wait(o.data, o.threads),
    "start": lambda o: whole_runs.start_up(o.threads, o.release),
    "sweep": lambda o: whole_runs.sweep_seconds(o.threads),
    "accuracy": lambda o: whole_runs.time_to_accuracy(o.threads, o.release, o.seeds),
    "memory": lambda o: {"bytes_by_step": whole_runs.memory_by_step(o.threads)},
    "tricks": measure_tricks,
    "watch": measure_watch,
    "geometry": measure_geometry,
    "refinement": lambda _: refinement(),
    "tab": lambda _: opening_seconds(),
    "files": lambda _: scaling(),
    "tables": lambda o: large_tables(o.threads),
    "loading": lambda o: loading(o.release),
    "large": lambda o: large_sets(o.threads),
    "long": lambda _: long_runs(),
    "programs": measure_programs,
}


def headline(parts: dict[str, Any]) -> dict[str, float | None]:
    """The worst of each kind. None where nothing was measured."""

    def worst(key: str, results: Any) -> float | None:
        values = (result.get(key) for result in results if isinstance(result, dict))
        return max((value for value in values if value is not None), default=None)

    return {
        "vqa_speedup": parts.get("vqa", {}).get("speedup"),
        "depth_speedup": parts.get("depth", {}).get("speedup"),
        "vqa_speedup_bfloat16": parts.get("vqa_bfloat16", {}).get("speedup"),
        "depth_speedup_bfloat16": parts.get("depth_bfloat16", {}).get("speedup"),
        "sweep_job_over_import": parts.get("sweep", {}).get("sweep_job_over_import"),
        "small_step_over_fit": parts.get("small", {}).get("small_step_over_fit"),
        "first_step_over_import": parts.get("start", {}).get("first_step_over_import"),
        "collections_overhead": worst("collections_overhead", parts.values()),
        "collections_overhead_every_step": worst("collections_overhead_every_step", parts.values()),
        "watch_overhead": worst("overhead", parts.get("watch", {}).values()),
        "watch_deep_cpu_over_fit": worst("cpu_ratio", parts.get("watch", {}).values()),
        "geometry_overhead": worst("overhead", parts.get("geometry", {}).values()),
        "input_wait": worst("share", parts.get("input", {}).values()),
    }


def lacking(tree: dict[str, Any], why: str, path: str = "") -> list[str]:
    """Everything that was `skipped` or has `failed`, and so is missing from the headline."""
    if why in tree:
        return [f"{path.strip()}: {tree[why]}"]
    branches = ((key, value) for key, value in tree.items() if isinstance(value, dict))
    named = ((path if key == "contenders" else f"{path} {key}", value) for key, value in branches)
    return [line for name, value in named for line in lacking(value, why, name)]


def show(part: str, result: dict[str, Any], console: Console) -> None:
    if "contenders" not in result:
        console.say(json.dumps(result))
        return
    rows: list[list[str | float]] = [
        [part, "s/step", "quartiles", "over ours", "peak GB", "of matmul rate", "parameters"]
    ]
    for name, f in result["contenders"].items():
        if "seconds" not in f:
            continue
        share = f"{f['matmul_share']:.0%}" if "matmul_share" in f else ""
        spread, peak = "{:.3f} to {:.3f}".format(*f["quartiles"]), f"{f['peak_bytes'] / 1e9:.1f}"
        rows.append([name, f["seconds"], spread, f["ratio"], peak, share, f"{f['parameters']:,}"])
    console.table(rows)
    console.say(
        f"Collections add {result['collections_overhead']:.2%} at every {LOG_EVERY}th step, and "
        f"{result['collections_overhead_every_step']:.1%} at every step."
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, cores = parser.add_argument, getattr(os, "sched_getaffinity", None)
    add("--parts", nargs="+", choices=PARTS, default=_USUAL_PARTS)
    add("--peers", nargs="+", choices=_PEERS, default=_PEERS)
    add("--release", type=Path, metavar="DIR", help="a checkout of another commit, to compare with")
    add("--programs", type=Path, metavar="DIR", help="a new folder, for the part of that name")
    add("--seeds", type=int, default=3, help="for the time to accuracy (3)")
    add("--json", type=Path, metavar="FILE", help="write the figures here")
    add("--repeats", type=int, default=6, help="turns for each contender (6)")
    add("--steps", type=int, default=3, help="steps in a turn (3)")
    add("--threads", type=int, default=len(cores(0)) if cores else os.cpu_count())
    beside = ROOT.parent / "shared" / "data"
    data = os.environ.get("NORMSCOPE_TEST_DATA") or (beside if beside.is_dir() else None)
    add("--data", type=Path, default=data, help="holds daquar/, kitti_raw/ and omniglot/")
    for peer in ("torch", "jax", "t2t"):
        python = ROOT / ".peers" / peer / "bin" / "python"
        add(f"--{peer}-python", type=Path, default=python, help=f"(.peers/{peer}/bin/python)")
    options = parser.parse_args()
    if min(options.steps, options.threads) < 1 or options.repeats * options.steps < 2:
        parser.error("it takes one thread or more, and two timed steps or more")
    if options.release and not (options.release / "src" / "train.py").is_file():
        parser.error(f"--release is {options.release}, which has no src/train.py")
    if ("programs" in options.parts) != bool(options.programs):
        parser.error("--parts programs and --programs DIR need each other")
    if options.programs and options.programs.exists():
        parser.error(f"--programs is {options.programs}, which exists. Name a new folder")
    if options.json and not options.json.absolute().parent.is_dir():
        parser.error(f"--json is {options.json}, whose folder does not exist")
    return options


def main() -> int:
    options, console = parse_options(), Console()
    parts: dict[str, Any] = {}
    for part in options.parts:
        console.say(f"{part}, on {options.threads} threads", "bold")
        parts[part] = PARTS[part](options)
        show(part, parts[part], console)
    ratios = headline(parts)
    for name, value in ratios.items():
        console.say(f"{name}: {'not measured' if value is None else f'{value:.3f}'}", "bold")
    absent = {why: lacking(parts, why) for why in ("skipped", "failed")}
    for why, lines in absent.items():
        for line in lines:
            console.say(f"{why.capitalize()}: {line}. See docs/performance.md.", "yellow")
    if options.json:
        setting = {"threads": options.threads, "platform": platform.platform(), **versions()}
        options.json.write_text(
            json.dumps(ratios | absent | parts | {"setting": setting}, indent=1) + "\n"
        )
    return 1 if absent["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
