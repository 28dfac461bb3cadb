"""Scores the built-in network over five folds of some tables, beside a linear model.

    python scripts/table_baselines.py FOLDER [NAME ...] [--runs outputs/tables]

FOLDER holds the files that `TABLES` names. The linear model is a ridge or logistic regression on
the run's own inputs and splits, with the penalty that does best on the validation split.
"""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, special

import normscope
from normscope.commands import train
from normscope.config.components import build
from normscope.interface import Array
from normscope.runs.directory import RunDirectory

Split = tuple[Array, Array]  # The inputs, and the targets: class numbers, or amounts as floats.
Model = Callable[[Array], Any]

FOLDS = 5
PENALTIES = (0.1, 1.0, 10.0, 100.0, 1000.0)  # On half the squared weights, against a summed loss.
_BIKES = ("bike_hour.csv", "data.target=cnt", "data.ignore=[casual,registered]")
TABLES = {
    "penguins": ("penguins.csv", "data.target=sex"),
    "auto_mpg": ("auto_mpg.csv", "data.target=mpg"),
    "reviews": ("reviews.tsv", "data.target=Liked"),
    "ames": ("ames_train.csv", "data.target=SalePrice"),
    "wine": ("wine_red.csv", "data.target=quality"),
    "taxis": ("taxis.csv", "data.target=fare", "data.ignore=[total,tip]"),
    "bikes": _BIKES,
    "bikes_at_random": (*_BIKES, "data.order_by=null"),
    "adult": ("adult.csv", "data.target=income"),
}


def splits_of(run: RunDirectory) -> dict[str, Split]:
    data = build("data", run.config()["data"])
    data.adopt((run.data() or {})["assets"])
    batches = {name: split.load(np.arange(len(split)), None) for name, split in data.splits.items()}
    return {
        name: (b["input"].astype(float), b["label"] if "label" in b else b["vector"].ravel())
        for name, b in batches.items()
    }


def ridge(x: Array, y: Array, penalty: float) -> Model:
    centred = x - x.mean(0)
    weights = np.linalg.solve(centred.T @ centred + penalty * np.eye(x.shape[1]), centred.T @ y)
    return lambda rows: (rows - x.mean(0)) @ weights + y.mean()


def logistic(x: Array, y: Array, penalty: float) -> Model:
    classes, ids = np.unique(y, return_inverse=True)
    truth = np.eye(len(classes))[ids]

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        bias, weights = np.split(flat.reshape(-1, len(classes)), [1])
        logs = special.log_softmax(x @ weights + bias, axis=1)
        errors = np.exp(logs) - truth
        gradient = np.vstack([errors.sum(0), x.T @ errors + penalty * weights])
        return penalty * np.square(weights).sum() / 2 - (truth * logs).sum(), gradient.ravel()

    start = np.zeros((x.shape[1] + 1) * len(classes))
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    bias, weights = np.split(found.reshape(-1, len(classes)), [1])
    return lambda rows: classes[(rows @ weights + bias).argmax(1)]


def linear_score(splits: dict[str, Split]) -> float:
    """Accuracy or R², on the test split."""
    are_amounts = splits["train"][1].dtype.kind == "f"

    def score(model: Model, split: str) -> float:
        x, y = splits[split]
        if are_amounts:
            return float(1 - np.mean((model(x) - y) ** 2) / y.var())
        return float(np.mean(model(x) == y))

    x, y = splits["train"]
    models = [(ridge if are_amounts else logistic)(x, y, penalty) for penalty in PENALTIES]
    return score(max(models, key=lambda model: score(model, "validation")), "test")


def measure(folder: Path, name: str, runs: Path) -> str:
    """A line on one table. A fold that `runs` already has is not trained again."""
    file, *settings = TABLES[name]
    settings += ["model=keras", "data=table", f"data.root={folder / file}", f"data.folds={FOLDS}"]
    paths = [runs / name / str(fold) for fold in range(FOLDS)]
    for fold, path in enumerate(paths):
        own = [f"data.fold={fold}", f"hydra.run.dir={path}", "logger=local", "hardware.threads=1"]
        if not path.exists():
            with contextlib.redirect_stdout(io.StringIO()):
                assert train.main([*settings, *own]) == 0
    results, folds = normscope.read(*paths), [RunDirectory(path) for path in paths]
    metric = "test/r2" if "test/r2" in results.runs[0] else "test/accuracy"
    return (
        f"{name}: {metric} {np.mean([run[metric] for run in results.runs]):.3f}, "
        f"linear {np.mean([linear_score(splits_of(run)) for run in folds]):.3f}, "
        f"best steps {[run.state()['best_step'] for run in folds]} of {results.runs[-1]['step']}, "
        f"{np.mean([run['seconds'] for run in results.runs]):.0f} s a fold, "
        f"findings {[finding['kind'] for finding in results.findings]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(TABLES)}")
    parser.add_argument("--runs", type=Path, help="where to keep the runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names or TABLES:
            print(measure(arguments.folder, name, arguments.runs or Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
