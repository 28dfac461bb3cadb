"""Runs normscope's XLA programs on JAX's first device, checks their results, and times two.

It needs only NumPy and JAX. If PyTorch is installed, that is timed too.
The exit code is 1 if a result differs, if a program or a peer fails, or if JAX finds no GPU.
To run on the CPU, set JAX_PLATFORMS=cpu.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contest import Contender, contest
from benchmarks.passes import compiled, first_device
from benchmarks.program import Expected, Program
from benchmarks.shapes import TIMED_PROGRAMS

PROGRAMS = Path(__file__).resolve().with_name("programs")
_OURS = "normscope's program"
# As shares of a result's norm. A gradient jumps where rounding moves a ReLU's input across zero.
_TOLERANCES = {"losses": 1e-4, "statistics": 1e-4, "gradients": 1e-2, "collections": 1e-2}
_ROUNDINGS = 10  # Times what other last bits of the weights did to the result on the CPU.
_NEGLIGIBLE = 1e-6  # Of the largest loss or gradient, for a term or a gradient that cancels out.


def allowed(expected: Expected, program: Program) -> float:
    kind = expected.name.partition("/")[0]
    distance = _TOLERANCES[kind] * expected.norm + _ROUNDINGS * expected.rounding
    if kind == "losses" or (kind == "gradients" and not expected.norm):
        distance += _NEGLIGIBLE * max(r.norm for r in program.results if r.name.startswith(kind))
    return distance


def check(name: str) -> dict[str, Any]:
    """`faults` names each result that differs. The errors are shares of the expected norms."""
    try:
        program = Program.load(PROGRAMS / name)
        outputs = compiled(program)()[: len(program.results)]
        pairs = zip(program.results, outputs, strict=True)
        found = [(expected, expected.distance(np.asarray(array))) for expected, array in pairs]
    except Exception as error:  # Whatever it is, the other programs should still be checked.
        return {"faults": [f"{type(error).__name__}: {error}"[:2000]]}

    def error_of(prefix: str) -> float:
        both = [(off, each.norm) for each, off in found if each.name.startswith(prefix)]
        return float(np.divide(*np.linalg.norm(both, axis=0)))

    faults = [
        f"{each.name} is off by {off:.2e}, where {limit:.2e} is allowed. "
        f"Its norm should be {each.norm:.2e}."
        for each, off in found
        if not off <= (limit := allowed(each, program))  # Also NaN.
    ]
    errors = {"loss_error": error_of("losses/total"), "gradient_error": error_of("gradients/")}
    return {"results": len(found), **errors, "faults": faults}


def show_check(name: str, found: dict[str, Any]) -> None:
    line = f"  {name:24}{'FAILED' if found['faults'] else 'ok':8}"
    if "results" in found:
        line += "{results:4} results; the loss is off by {loss_error:.0e}, ".format(**found)
        line += "the gradient by {gradient_error:.0e}".format(**found)
    print("\n    ".join([line, *found["faults"]]), flush=True)


def time_passes(name: str, platform: str, options: argparse.Namespace) -> dict[str, Any]:
    shape, here = TIMED_PROGRAMS[name], Path(sys.executable)
    torch = (
        options.torch_python,
        "passes",
        "torch",
        shape,
        {"gpu": "cuda"}.get(platform, platform),
    )
    peers = {
        "jax": Contender("JAX", here, "passes", "jax", shape),
        "torch": Contender("PyTorch eager", *torch),
        "compiled": Contender("PyTorch compiled", *torch, "compiled"),
    }
    contenders = [Contender(_OURS, here, "passes", "ours", str(PROGRAMS / name))]
    contenders += [peer for key, peer in peers.items() if key in options.peers]
    for contender in contenders:  # One at a time, since on a GPU each picks kernels by timing them.
        contender.ask(1)
        contender.listen(counts=False)
    steps = options.steps or (2 if platform == "cpu" else 50)
    found = contest(contenders, options.repeats, steps)
    ours = found[_OURS]
    for each, figures in found.items():
        if "seconds" in figures and "seconds" in ours:
            figures["ratio"] = figures["seconds"] / ours["seconds"]
            # PyTorch's stock attention has biases, which ours lacks.
            if abs(figures["parameters"] / ours["parameters"] - 1) > 1e-3:
                found[each] = {"failed": "it has another architecture than ours"}
    return found


def show_times(name: str, found: dict[str, Any]) -> None:
    print(f"{name}, forward and backward, in float32:")
    for contender, figures in found.items():
        if "seconds" in figures:
            times = (1000 * each for each in (figures["seconds"], *figures["quartiles"]))
            line = "{:.2f} ms, with quartiles of {:.2f} and {:.2f}".format(*times)
            line += f"; {figures['ratio']:.2f} of ours" if "ratio" in figures else ""
        else:
            line = "; ".join(f"{why}: {reason}" for why, reason in figures.items())
        print(f"  {contender:24}{line}", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, peers = parser.add_argument, ["jax", "torch", "compiled"]
    present = sorted(folder.name for folder in PROGRAMS.glob("*/"))
    add("--only", nargs="+", choices=present, default=present, help="these programs (all)")
    add("--no-speed", action="store_true", help="check the results, and time nothing")
    add("--peers", nargs="+", choices=peers, default=peers)
    add("--torch-python", type=Path, default=Path(sys.executable), help="(this Python)")
    add("--repeats", type=int, default=6, help="turns for each contender (6)")
    add("--steps", type=int, help="passes in a turn (2 on a CPU, or else 50)")
    add("--json", type=Path, metavar="FILE", help="write the figures here")
    options = parser.parse_args()
    if not present:
        parser.error(f"{PROGRAMS} has no programs. scripts/benchmark.py writes them with a runner.")
    if options.repeats < 2 or (options.steps is not None and options.steps < 1):
        parser.error("it takes two turns or more, of one pass or more")
    if options.json and not options.json.absolute().parent.is_dir():
        parser.error(f"--json is {options.json}, whose folder does not exist")
    return options


def main() -> int:
    options = parse_options()
    # Else the first process would take three quarters of the GPU's memory from the others.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    device = first_device()
    setting = {"jax": jax.__version__, "platform": device.platform, "device": device.device_kind}
    print("JAX {jax} on the {platform} ({device}), against TensorFlow on a CPU:".format(**setting))
    checks, times = {}, {}
    for name in options.only:
        checks[name] = check(name)
        show_check(name, checks[name])
    failed = [name for name, found in checks.items() if found["faults"]]
    for name in TIMED_PROGRAMS:
        if name in checks and not options.no_speed:
            times[name] = time_passes(name, device.platform, options)
            show_times(name, times[name])
            failed += [f"{who} at {name}" for who, each in times[name].items() if "failed" in each]
    if options.json:
        report = {"setting": setting, "checks": checks, "times": times, "failed": failed}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    print(f"FAILED: {', '.join(failed)}" if failed else "All results agree.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
