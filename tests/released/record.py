"""Stores runs, loss curves and public names as a release makes them. See README.md beside this.

Only commands and exported names are used, so that this runs against any release.
"""

import ast
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import (
    CURVE,
    HERE,
    KILLED,
    MORE_STEPS,
    ROOT_MARK,
    RUNS,
    SWEEPS,
    TRANSFER,
    curve_overrides,
    machine,
    predicted,
)

import normscope
from normscope.commands import train, transfer

CHECKOUT = Path(normscope.__file__).parents[2]


def losses(run):
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return {row["step"]: row["losses/total"] for row in rows if "losses/total" in row}


def stop_when(path, text, number, *arguments):
    """Starts `train`, and sends it a signal once the file `path` holds `text`."""
    process = subprocess.Popen([sys.executable, "-m", "normscope", "train", *arguments])
    while not path.exists() or text not in path.read_text():
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(number)
    assert process.wait() != 0


def watched_run(folder):
    import keras

    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(64, 5))
    layers = [keras.layers.Dense(8, "relu", name="hidden"), keras.layers.Dense(1, name="head")]
    model = keras.Sequential(layers, name="watched")
    model.compile(keras.optimizers.SGD(1.0), "mse")
    watcher = normscope.watch(model, folder, every=2, logger="tensorboard")
    model.fit(x, x[:, :1], 16, 2, validation_split=0.25, verbose=0, callbacks=[watcher])


def record_runs(root, scratch):
    for name, overrides in RUNS.items():
        train.main([*overrides, f"hydra.run.dir={name}"])
    assert transfer.main([*TRANSFER, "-o", "study"]) == 0
    metrics = root / "killed" / "metrics.jsonl"
    stop_when(metrics, '"step": 48,', signal.SIGKILL, *KILLED, "hydra.run.dir=killed")
    assert train.main([*KILLED, f"hydra.run.dir={scratch}/whole"]) == 0
    for name, overrides in SWEEPS.items():
        third_job = root / name / "2" / "run.json"
        stop_when(third_job, "running", signal.SIGTERM, "-m", *overrides, f"hydra.sweep.dir={name}")
    watched_run(root / "watched")

    expected = {"killed": losses(scratch / "whole")}
    values = {}
    trained = [name for name in RUNS if name != "diverged"]
    for name in (*trained, "study/rgb2sfnorm__rgb2depth", "killed"):
        for key, value in predicted(name, normscope.load(name)).items():
            values[f"{name}:{key}"] = value
        if name != "killed":
            copy = shutil.copytree(name, scratch / name)
            assert train.main([f"resume={copy}", MORE_STEPS]) == 0
            expected[name] = losses(copy)
    np.savez_compressed(HERE / "predictions.npz", **values)
    (HERE / "resumed_losses.json").write_text(json.dumps(expected, indent=1) + "\n")


def store(root):
    """Takes out what names this machine: paths, the host's name and process ids."""
    for path in sorted(root.rglob("*")):
        if path.name in (".lock", ".stop") or path.suffix in (".log", ".diff"):
            path.unlink()
        elif path.name.startswith("events.out"):
            path.rename(path.with_name(".".join(path.name.split(".")[:5])))
        elif path.suffix in (".json", ".yaml"):
            text = path.read_text().replace(str(root), ROOT_MARK)
            path.write_text(text.replace(str(CHECKOUT), "/checkout"))
    shutil.rmtree(HERE / "runs", ignore_errors=True)
    shutil.copytree(root, HERE / "runs")


def record_curves(scratch):
    curves = {}
    for model in sorted(path.stem for path in (CHECKOUT / "conf/model").glob("*.yaml")):
        folder = scratch / "curves" / model
        assert train.main([*curve_overrides(model), *CURVE, f"hydra.run.dir={folder}"]) == 0
        curves[model] = list(losses(folder).values())
    stored = {"machine": machine(), "losses": curves, "from_other_machines": {}}
    (HERE / "curves.json").write_text(json.dumps(stored, indent=1) + "\n")


def record_default_run(scratch):
    folder = scratch / "default"
    command = [sys.executable, "-m", "normscope", "train", "model=vqa_recurrent"]
    subprocess.run([*command, "hardware.threads=2", f"hydra.run.dir={folder}"], check=True)
    accuracy = json.loads((folder / "run.json").read_text())["metrics"]["test/accuracy"]
    stored = {"machine": machine(), "accuracy": accuracy, "losses": losses(folder)}
    (HERE / "default_run.json").write_text(json.dumps(stored, indent=1) + "\n")


def record_names():
    """Each module's public classes and functions, and whatever conf/ names."""
    modules = {}
    for path in sorted((CHECKOUT / "src/normscope").rglob("*.py")):
        name = ".".join(path.relative_to(CHECKOUT / "src").with_suffix("").parts)
        kinds = (ast.ClassDef, ast.FunctionDef)
        defined = [n.name for n in ast.parse(path.read_text()).body if isinstance(n, kinds)]
        if path.stem != "__main__":
            modules[name.removesuffix(".__init__")] = " ".join(n for n in defined if n[0] != "_")
    texts = "\n".join(path.read_text() for path in (CHECKOUT / "conf").rglob("*.yaml"))
    named = sorted(set(re.findall(r"\bnormscope(?:\.\w+)+", texts)))
    names = {"exported": normscope.__all__, "conf": named, "modules": modules}
    (HERE / "names.json").write_text(json.dumps(names, indent=1) + "\n")
    shutil.copy(CHECKOUT / "docs/tutorial.md", HERE)


if __name__ == "__main__":
    parts = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        root, scratch = Path(folder, "runs"), Path(folder, "scratch")
        root.mkdir()
        os.chdir(root)
        if "names" in parts:
            record_names()
        if "curves" in parts:
            record_curves(scratch)
        if "runs" in parts:
            record_runs(root, scratch)
            store(root)
        if "default" in parts:
            record_default_run(scratch)
