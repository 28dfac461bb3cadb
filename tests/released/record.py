"""Adds runs, and the numbers that go with them, as the installed release makes them.

See README.md beside this. Only commands and exported names are used.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import HERE, KILLED, MORE_STEPS, ROOT_MARK, RUNS_79F8F6A, SEARCH, machine, predicted

import normscope
from normscope.commands import train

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


def generate_data(folder):
    random = np.random.default_rng(0)
    lines = ["id,length,colour,target", "0,1.5,red,long"]
    for number in range(1, 80):
        length, colour = random.uniform(0, 2), random.choice(["red", "green", "blue"])
        cell = "" if number % 9 == 0 else f"{length:.2f}"
        lines.append(f"{number},{cell},{colour},{'long' if length > 1 else 'short'}")
    (folder / "table.csv").write_text("\n".join(lines) + "\n")
    x = random.normal(size=(80, 4)).astype(np.float32)
    np.savez(folder / "arrays.npz", x_train=x, y_train=100 + 20 * x[:, :2])


def watched_run(folder):
    import keras

    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(64, 5))
    layers = [keras.layers.Dense(8, "relu", name="hidden"), keras.layers.Dense(1, name="head")]
    model = keras.Sequential(layers, name="watched")
    model.compile(keras.optimizers.SGD(1.0), "mse")
    watcher = normscope.watch(model, folder, every=2, logger="tensorboard")
    model.fit(x, x[:, :1], 16, 2, validation_split=0.25, verbose=0, callbacks=[watcher])


def numbers_of(name, scratch, *more_steps):
    """What the release evaluates, predicts and continues with."""
    model = normscope.load(name)
    values = {key: np.asarray(value).tolist() for key, value in predicted(name, model).items()}
    copy = shutil.copytree(name, scratch / name)
    assert train.main([f"resume={copy}", *more_steps]) == 0
    evaluated = model.evaluate("trainer.eval_batches=1")
    return {"evaluated": evaluated, "predicted": values, "losses": losses(copy)}


def record_runs(root, scratch):
    shutil.copytree(HERE / "runs" / "own", root / "own")
    generate_data(root / "own")
    sys.path.append(str(root / "own"))
    downloads = shutil.copytree(CHECKOUT / "tests/backbones/transformers", root / "downloads")
    for name, overrides in RUNS_79F8F6A.items():
        assert train.main([*overrides, f"hydra.run.dir={name}"]) == 0
    shutil.rmtree(downloads)  # A run needs none of its encoders' files.
    numbers = {name: numbers_of(name, scratch, MORE_STEPS) for name in RUNS_79F8F6A}
    (root / "task.npz").unlink()

    metrics = root / "killed_keras" / "metrics.jsonl"
    stop_when(metrics, '"step": 120,', signal.SIGKILL, *KILLED, "hydra.run.dir=killed_keras")
    numbers["killed_keras"] = numbers_of("killed_keras", scratch)

    second_job = root / "guided_search" / "1" / "run.json"
    stop_when(second_job, "running", signal.SIGTERM, "-m", *SEARCH, "hydra.sweep.dir=guided_search")
    search = shutil.copytree("guided_search", scratch / "guided_search")
    assert train.main([f"resume={search}"]) == 0
    jobs = json.loads((search / "sweep.json").read_text())["jobs"]
    numbers["guided_search"] = {job["name"]: losses(search / job["directory"]) for job in jobs}

    watched_run(root / "watched_task")
    return numbers


def store(root):
    """Takes out what names this machine: paths, the host's name and process ids."""
    for path in sorted(root.rglob("*")):
        if path.name in (".lock", ".stop", ".alive") or path.suffix in (".log", ".diff", ".pyc"):
            path.unlink()
        elif path.name.startswith("events.out"):
            path.rename(path.with_name(".".join(path.name.split(".")[:5])))
        elif path.suffix in (".json", ".yaml"):
            text = path.read_text().replace(str(root), ROOT_MARK)
            path.write_text(text.replace(str(CHECKOUT), "/checkout"))
    shutil.copytree(root, HERE / "runs", dirs_exist_ok=True)


def write(name, numbers):
    (HERE / name).write_text(json.dumps(numbers, indent=1) + "\n")


if __name__ == "__main__":
    if sys.argv[1] == "default":
        run = Path(sys.argv[2])
        accuracy = json.loads((run / "run.json").read_text())["metrics"]["test/accuracy"]
        by_machine = json.loads((HERE / "default_run.json").read_text())
        by_machine[machine()] = {"accuracy": accuracy, "losses": losses(run)}
        write("default_run.json", by_machine)
    else:
        with tempfile.TemporaryDirectory() as folder:
            root, scratch = Path(folder, "runs"), Path(folder, "scratch")
            root.mkdir()
            os.chdir(root)
            write("numbers.json", {"machine": machine()} | record_runs(root, scratch))
            store(root)
        shutil.copy(CHECKOUT / "docs/tutorial.md", HERE)
