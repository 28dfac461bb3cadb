"""JAX runs the XLA programs that the benchmark writes, and the runner notices what is wrong."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from benchmarks.program import Drawn, Program, sketch_of
from benchmarks.program_writer import write_programs

import harness

JAX_PYTHON = harness.ROOT / ".peers" / "jax" / "bin" / "python"


def test_a_sketch_keeps_distances_and_a_seed_keeps_its_numbers():
    array = Drawn(0, (300, 301), 2.0, 0.5).values()
    # The first number of the Mersenne Twister with a seed of 0.
    assert array[0, 0] == pytest.approx(2 + (0.5488135 - 0.5) * 3**0.5)
    assert (array.mean(), array.std()) == pytest.approx((2, 0.5), rel=0.01)
    last_entry = array.copy()
    last_entry[-1, -1] += 1
    for other in (last_entry, array[::-1], -array, 1.01 * array):
        apart = np.linalg.norm(sketch_of(other) - sketch_of(array))
        assert apart == pytest.approx(np.linalg.norm(other - array), rel=0.3)


@pytest.mark.full
@pytest.mark.skipif(not JAX_PYTHON.exists(), reason=".ci/run installs JAX in .peers/jax")
def test_the_runner_passes_true_programs_and_names_each_fault(tmp_path):
    """The model has dropout, and weights that are drawn again from a seed."""
    write_programs(tmp_path, ["keras"], harness.THREADS)
    programs = tmp_path / "programs"

    program = Program.load(programs / "keras")
    program.text = program.text.replace("stablehlo.exponential ", "stablehlo.tanh ")
    program.save(programs / "other_op")

    program = Program.load(programs / "keras")
    gradient = next(each for each in program.results if each.name.startswith("gradients/"))
    gradient.sketch = [1.03 * value for value in gradient.sketch]
    program.save(programs / "other_gradient")

    shutil.copytree(programs / "keras", programs / "cut_short")
    (programs / "cut_short" / "program.mlir").write_text(program.text[:5000])

    def run(*arguments, lines="", platforms="cpu"):
        alone = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        alone |= {"JAX_PLATFORMS": platforms, "CUDA_VISIBLE_DEVICES": ""}
        settings = {"cwd": tmp_path, "env": alone, "input": lines}
        return subprocess.run([JAX_PYTHON, *arguments], capture_output=True, text=True, **settings)

    found = run("run.py", "--json", "report.json")
    assert found.returncode == 1, found.stderr
    assert found.stdout.endswith("FAILED: cut_short, other_gradient, other_op\n")
    checks = json.loads((tmp_path / "report.json").read_text())["checks"]
    named = {name: [f.split()[0] for f in check["faults"]] for name, check in checks.items()}
    assert named["other_gradient"] == [gradient.name]
    assert "losses/total" in named["other_op"]
    assert checks["keras"]["gradient_error"] < 1e-4

    assert run("run.py", "--only", "keras").returncode == 0
    # Timing runs a program again and again on the same inputs.
    again = run("-m", "benchmarks.passes", "ours", "programs/keras", lines="3\n")
    assert again.returncode == 0, again.stderr

    for command in (["run.py"], ["-m", "benchmarks.passes", "jax", "vqa"]):
        without_gpu = run(*command, platforms="")
        assert (without_gpu.returncode, without_gpu.stdout) == (1, "")
        assert "JAX found no GPU" in without_gpu.stderr
