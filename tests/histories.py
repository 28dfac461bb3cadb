"""Generated run directories, written without the code under test."""

import json
import shlex

import numpy as np
import yaml

LAYERS = ("stem", "middle", "late", "head")
STEPS = np.array([1, *range(25, 501, 25)])
HOSTILE = '=1+1 | </script><img src=x onerror="document.title=1"> é $5 $ \\b_%{x}&'


def healthy(seed=0):
    """Curves by tag over `STEPS`, with the noise of a real run."""
    random = np.random.default_rng(seed)

    def noisy(level, spread=0.2):
        return level * np.exp(spread * random.normal(size=len(STEPS)))

    loss = 0.4 + 2 * np.exp(-STEPS / 80)
    curves = {
        "losses/total": noisy(loss, 0.05),
        "losses_mean/total": loss.copy(),
        "losses_max/total": noisy(1.25 * loss, 0.03),
        "losses_max_step/total": np.maximum(STEPS - 7.0, 1),
        "eval/losses/total": 1.05 * loss,
        "optimizer/learning_rate": np.full(len(STEPS), 1e-3),
        "norms/disparity/spread": noisy(0.2),
        "norms_spread/embedding": noisy(0.7, 0.05),
    }
    for index, layer in enumerate(LAYERS):
        curves[f"norms/{layer}"] = noisy(5, 0.02)
        curves[f"norms/cell/step_{index}"] = noisy(10 * (index + 1), 0.02)
        curves[f"dead_units/{layer}"] = noisy(0.1)
        for variable in (f"{layer}/kernel", f"{layer}/bias"):
            curves[f"gradients/{variable}"] = noisy(0.5)
            curves[f"weights/{variable}"] = noisy(8, 0.01)
            curves[f"updates/{variable}"] = noisy(1e-3)
    return curves


def ablated(depth, seed):
    """With a depth of 2 there is one more layer, and the norm of `late` is three times as large."""
    curves = healthy(10 * depth + seed)
    if depth == 2:
        curves["norms/late"] *= 3
        curves["norms/added"] = 2 * curves["norms/head"]
    return curves


def write_run(path, curves, *, steps=STEPS, status="finished", config=None, **state):
    path.mkdir(parents=True)
    with (path / "metrics.jsonl").open("w") as file:
        for index, step in enumerate(steps):
            numbers = {tag: float(values[index]) for tag, values in curves.items()}
            row = {tag: v if np.isfinite(v) else json.dumps(v) for tag, v in numbers.items()}
            print(json.dumps({"step": int(step)} | row), file=file)
    first = {"format": 1, "status": status, "step": int(steps[-1]), "metrics": {}}
    (path / "run.json").write_text(json.dumps(first | state))
    trainer = {"monitor": "eval/losses/total", "monitor_mode": "min"}
    (path / "config.yaml").write_text(
        yaml.safe_dump({"seed": 0, "trainer": trainer} | (config or {}))
    )
    variables = [f"{layer}/{role}" for layer in LAYERS for role in ("kernel", "bias")]
    (path / "layers.json").write_text(json.dumps({"activations": LAYERS, "variables": variables}))
    return path


def write_repair(run, suffix="-repair", **changes):
    """A finished repair of a run whose loss is not finite in `middle`, with one trial's folder."""
    folder, state = run.with_name(run.name + suffix), json.loads((run / "run.json").read_text())
    if not folder.exists():
        write_run(folder / "1", healthy())
    overrides = ["optimizer.learning_rate=0.0003", "trainer.leave_out=['row 12','private.png']"]
    trial = {"directory": "1", "purpose": "remedy", "reason": HOSTILE, "changes": overrides}
    trial |= {"step": 500, "score": 0.25, "rival": 2.5, "result": "kept"}
    failed = trial | {"directory": "2", "changes": ["optimizer=muon"], "score": None}
    failed |= {"result": "failed", "remark": f"See {folder}/logs/2.log."}
    tested = {"kind": "non_finite", "where": "middle", "outcome": "confirmed"}
    repair = {
        "run": str(run),
        "run_created": state.get("created"),
        "run_steps": state["step"],
        "is_finished": True,
        "score": "eval/losses/total",
        "changes": overrides,
        "after": 0.25,
        "trials": [trial, failed],
        "findings": [tested | {"sentence": f"It stays finite with {overrides[1]}."}],
        "ruled_out": ["Clipping does not help."],
        "command": f"normscope train data.root={run.parent}/private {shlex.join(overrides)}",
        "code": ["optimizer = private_code(0.0003)"],
    }
    (folder / "repair.json").write_text(json.dumps(repair | changes))
    return folder


def suggest_width(config, trial):
    """For `hydra.sweeper.custom_search_space`."""
    trial.suggest_int("model.hidden_dim", 4, 5)
