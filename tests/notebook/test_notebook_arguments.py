"""What `normscope.train` makes of values and of functions from cells, and what a run shows."""

import html
import linecache
import os
import pickle
import subprocess
import sys
import threading
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import normscope
from histories import HOSTILE, healthy, write_run
from normscope import UserError
from normscope.config.compose import Composer
from normscope.notebook.arguments import as_arguments
from normscope.notebook.cells import restored_function

pytestmark = pytest.mark.plain

CELL = """
import inspect, numpy as np
OFFSETS = np.arange(3)
class Scaled:
    def of(self, x):
        return SCALE * x
SCALE = 2
def make():
    return Scaled().of(OFFSETS).tolist(), inspect.getsource(Scaled.of).strip()
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cell(text, file="<cell of a kernel>"):
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), names := {"__name__": "__main__"})
    return names


def stored(function):
    """The dotted name, and the module's file."""
    name = as_arguments({"model.factory": function})[0].removeprefix("model.factory=")
    return name, Path("outputs/cells", f"{name.partition('.')[0]}.py")


def test_values_need_no_quoting_and_the_last_one_counts(tmp_path):
    arguments = {"text": "007", "sizes": (1, np.int64(2)), "none": None, "rate": 1e-5}
    overrides = [
        ["seed=1", {"model": "keras", "name": f"{HOSTILE} ${{seed}}, 'a'"}],
        {"model.arguments": arguments, "hydra.run.dir": tmp_path / "a, b"},
        {"seed": np.int64(4), "trainer": {"steps": 7}, "hardware.eager": True},
    ]
    composed = Composer().compose(as_arguments(overrides), with_inputs=False)
    config = composed.config
    assert (config.seed, config.trainer.steps, config.hardware.eager) == (4, 7, True)
    assert config.name == f"{HOSTILE} ${{seed}}, 'a'"
    assert config.model["arguments"] == arguments | {"sizes": [1, 2]}
    assert composed.run_dir == tmp_path / "a, b"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (3, "of type int, but takes texts"),
        ("--help", "its only flag is -m"),
        ({"data.root": np.zeros(3)}, "numpy.savez"),
        ({"model.factory": object()}, "should be a function"),
        ("model.factory=__main__.absent", "not defined"),
        ("loss._target_=__main__.Mine", "%%writefile"),
        ({"loss._target_": Path}, "%%writefile"),
        ({"model.factory": lambda lock=threading.Lock(): lock}, "cannot be stored.*%%writefile"),  # noqa: B008
    ],
)
def test_what_cannot_be_passed_on_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        normscope.train(overrides)
    assert not Path("outputs").exists()


def test_a_cell_reaches_another_process_as_it_was_at_the_call():
    cell = run_cell(CELL)
    first, file = stored(cell["make"])
    cell["SCALE"] = 5
    second, _ = stored(cell["make"])
    code = f"from pkgutil import resolve_name as of; print(of({first!r})(), of({second!r})()[0])"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=file.parent, text=True)
    assert printed == "([0, 2, 4], 'def of(self, x):\\n        return SCALE * x') [0, 5, 10]\n"


def test_a_cell_has_one_name_in_every_kernel(monkeypatch):
    """Or the seeds of one setting would count as different settings."""
    name, _ = stored(run_cell(CELL)["make"])
    again = run_cell(CELL, "<cell of another kernel>")["make"]
    monkeypatch.setattr(sys.modules["__main__"], "make", again, raising=False)
    assert as_arguments("model.factory=__main__.make")[0] == f"model.factory={name}"


def test_loading_a_cell_leaves_the_kernels_classes_alone():
    cell = run_cell(CELL)
    copy = restored_function(stored(cell["make"])[1])
    cell["SCALE"] = 3
    assert (copy()[0], cell["make"]()[0]) == ([0, 2, 4], [0, 3, 6])


def test_a_cell_of_another_python_or_without_its_file_is_refused():
    _, file = stored(run_cell(CELL)["make"])
    file.with_suffix(".pickle").write_bytes(pickle.dumps({"python": "3.2"}))
    with pytest.raises(UserError, match=r"for Python 3\.2, but this is"):
        restored_function(file)
    file.with_suffix(".pickle").unlink()
    with pytest.raises(UserError, match="does not exist"):
        restored_function(file)


def test_a_modules_function_goes_by_its_name_but_a_wrapper_of_it_does_not():
    config = Composer().compose(as_arguments(["model=keras", {"model.factory": healthy}])).config
    assert resolve_name(config.model["factory"]) is healthy
    assert Path(config.model["folder"], "histories.py").exists()
    assert restored_function(stored(wraps(healthy)(lambda: "wrapped"))[1])() == "wrapped"


def test_a_run_gives_its_status_metrics_and_findings_and_stands_for_its_path(tmp_path):
    curves = healthy()
    curves["norms/middle"][-1] = curves["losses/total"][-1] = np.nan
    path = write_run(tmp_path / "runs" / "<b>", curves, status="diverged")
    run = normscope.read(path)
    assert (run.status, run.path, os.fspath(run)) == ("diverged", path, str(path))
    assert run.final_metrics["eval/losses/total"] == pytest.approx(curves["eval/losses/total"][-1])
    assert run.findings[0]["message"].startswith("Non-finite value at step 500")
    assert "diverged at step 500" in repr(run)
    assert html.escape(repr(run)) in (shown := run._repr_html_())
    assert "<b>" not in shown

    both = normscope.read(run, write_run(tmp_path / "runs" / "fine", healthy()))
    assert repr(both).startswith("<2 runs, 1 diverged, 1 finished")
    with pytest.raises(UserError, match="status is of one run, but these are 2"):
        _ = both.status
    assert normscope.read("runs").path == tmp_path / "runs"


def test_dir_lists_the_public_names_and_imports_none():
    code = "import sys, normscope; print(*dir(normscope), 'numpy' in sys.modules)"
    *names, imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (set(names), imported) == ({*normscope.__all__, "__version__"}, "False")
    assert {"train", "watch", "load", "read", "UserError"} <= set(names)
