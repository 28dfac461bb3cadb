"""The tutorial and the examples of `watch`, as the pages have them, on a built wheel."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, Run
from warm_python import warm_python


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"(?:`(\S+)`\n\n)?```(?:{language})\n(.*?)```", text, re.DOTALL)


def tutorials():
    """The released one runs by itself only where today's lacks one of its programs or commands."""
    pages = ["docs/tutorial.md", "tests/released/tutorial.md"]
    today, released = (blocks(page, "python|yaml|bash") for page in pages)
    return pages[:1] if all(block in today for block in released) else pages


@pytest.mark.full
@pytest.mark.parametrize("page", tutorials())
def test_the_tutorial_runs_outside_the_repo_from_a_wheel(page, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)  # PYTHONPATH puts it before the checkout.
    for name, content in blocks(page, "python|yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    commands = "\n".join(commands for _, commands in blocks(page, "bash"))
    (programs := tmp_path / "bin").mkdir()
    (programs / "python").symlink_to(warm_python())
    command = shlex.join([warm_python(), str(Path(sys.executable).with_name("normscope"))])
    (programs / "normscope").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (programs / "normscope").chmod(0o755)
    path = os.pathsep.join([str(programs), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(tmp_path)}
    subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=environment, check=True)
    state = Run(tmp_path / "outputs" / "first").state
    assert state["commit"] is None  # So it was the wheel that ran.
    assert (tmp_path / "outputs/first/saved_model/saved_model.pb").exists()
    with (tmp_path / "counts" / "predictions.csv").open() as file:
        counts = [round(float(row["prediction"])) for row in csv.DictReader(file)]
    assert counts == np.load(tmp_path / "new.npy").sum(axis=(1, 2, 3)).tolist()
    assert Run(tmp_path / "outputs/cautious").state["metrics"]["test/r2"] > 0.9
    assert Run(tmp_path / "outputs/gan").state["metrics"]["test/distance"] < 0.4
    if page.startswith("docs"):
        metrics = Run(tmp_path / "outputs/tickets").state["metrics"]
        assert metrics["test/team/accuracy"] > 0.95
        assert metrics["test/urgency/r2"] > 0.9


@pytest.mark.full
def test_the_examples_of_watch_write_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code for _, code in blocks("docs/watch.md", "python")), {})
    runs = [Run(path.parent) for path in sorted(tmp_path.glob("outputs/*/*/run.json"))]
    assert [(run.state["status"], run.state["step"]) for run in runs] == [
        ("finished", 3 * 52),
        ("finished", 100),
    ]
    for run in runs:
        collections = {tag.split("/")[0] for tag in run.tags}
        assert {"norms", "gradients", "weights", "updates", "eval"} <= collections
    assert list(Run(tmp_path / "runs/sine").curve("epoch/loss")) == [64, 128, 192, 256]


@pytest.mark.full
def test_the_three_bugs_of_the_diagnosis_page_get_the_verdicts_that_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, text = {}, (ROOT / "docs/diagnosis.md").read_text()
    exec(blocks("docs/diagnosis.md", "python")[0][1], names)
    for call in re.findall(r"`(train\(x, .*?\))`", text):
        exec(call, names)
    files = sorted(tmp_path.glob("outputs/*/*/diagnosis.json"), key=lambda p: p.stat().st_mtime)
    healthy, *buggy = (json.loads(path.read_text()) for path in files)
    assert healthy == []
    for findings, (_, shown) in zip(buggy, blocks("docs/diagnosis.md", "text"), strict=True):
        assert findings[0]["advice"] in shown


def test_help_imports_nothing_heavy():
    code = (
        "import atexit, sys; from normscope.commands.main import main; "
        "atexit.register(lambda: print(*sys.modules)); main(['--help'])"
    )
    *shown, modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert "predict" in " ".join(shown)
    assert "normscope.commands.main" in modules.split(), "the last line lists the modules"
    assert not {"numpy", "hydra", "tensorflow"} & set(modules.split())
