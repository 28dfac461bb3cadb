"""Generated sweeps for the tables, the figures, the page and the tab."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from histories import HOSTILE, STEPS, ablated, healthy, write_run

RATES = (0.001, 0.01)


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """Two rates with three seeds. Job 3 is job 0 until one layer's norm triples at step 200."""
    folder, jobs = tmp_path_factory.mktemp("sweep"), []
    for number in range(7):
        rate, seed = RATES[min(number // 3, 1)], number - 3 * min(number // 3, 1)
        overrides = [f"optimizer.learning_rate={rate}", f"seed={seed}"]
        jobs.append(
            {"number": number, "directory": str(number), "name": "", "overrides": overrides}
        )
        if number == 6:
            break  # It never started.
        curves, status = healthy(seed), {4: "diverged", 5: "running"}.get(number, "finished")
        curves["eval/losses/total"] *= 1 + number / 100
        if number == 3:
            curves["norms/late"][STEPS >= 200] *= 3
            curves["norms/stem"][STEPS >= 300] *= 3
        if number == 4:
            curves["norms/middle"][-1] = curves["losses/total"][-1] = np.nan
        curves[f"norms/{HOSTILE}"] = curves["norms/head"]
        config = {"seed": seed, "optimizer": {"learning_rate": rate, "beta": 0.9}, "name": "a"}
        config["name"] = HOSTILE if number == 1 else "plain"
        run = write_run(
            folder / str(number), curves, status=status, config=config, overrides=overrides
        )
        (run / "samples").mkdir()
        Image.new("RGB", (8, 8)).save(run / "samples" / "eval-0.png")
        sample = {"picture": "eval-0.png", "fields": {"question": f"{number} {HOSTILE}"}}
        sample["wrong"] = number == 3
        (run / "samples" / "eval.json").write_text(json.dumps({"step": 500, "samples": [sample]}))
    plan = {"group": "g", "overrides": [], "config_dir": None, "working_dir": ".", "jobs": jobs}
    (folder / "sweep.json").write_text(json.dumps(plan))
    return folder


@pytest.fixture(scope="session")
def ablation(tmp_path_factory):
    """Runs 0 to 2 are the seeds of one setting, and 3 to 5 those of the other. Run 6 blows up."""
    folder = tmp_path_factory.mktemp("ablation")
    for number in range(7):
        depth, seed, rate = 1 + number // 3 % 2, number % 3, 1e6 if number == 6 else 0.001
        curves = ablated(depth, seed)
        accuracy = 0.2 if number == 6 else 0.5 + 0.1 * depth + 0.01 * seed
        curves["test/accuracy"] = np.full(len(STEPS), accuracy)
        if number == 6:
            for collection in ("losses", "losses_mean", "losses_max", "eval/losses"):
                curves[f"{collection}/total"][STEPS >= 300] *= 1e9
        trainer = {"monitor": "eval/losses/total", "monitor_mode": "min", "batch_size": 8 * depth}
        config = {"seed": seed, "model": {"num_steps": depth}, "trainer": trainer}
        write_run(
            folder / str(number),
            curves,
            config=config | {"optimizer": {"learning_rate": rate}},
            metrics={"test/accuracy": accuracy},
            overrides=[f"model.num_steps={depth}", f"optimizer.learning_rate={rate}"],
        )
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()
