"""scripts/environment.py, against a stand-in for uv that notes its calls."""

import importlib.util
import os
import shutil

import pytest

from harness import ROOT

pytestmark = pytest.mark.plain

FAKE_UV = """#!/bin/sh
echo "$*" >> calls
if [ "$1" = venv ]; then mkdir -p .venv/bin && touch .venv/bin/python; exit; fi
mkdir -p .venv/lib/python3/site-packages/keras
[ ! -e broken ]
"""


@pytest.fixture
def ensure(tmp_path, monkeypatch):
    """Sets up a checkout in `tmp_path`, and returns the calls that uv got."""
    spec = importlib.util.spec_from_file_location("environment", ROOT / "scripts/environment.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    for name, text in {
        "uv": FAKE_UV,
        "nvidia-smi": "#!/bin/sh\ncat gpus",
        "sinfo": "#!/bin/sh\ncat gres",
    }.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    for name in ("pyproject.toml", "constraints.txt", "gpus", "gres"):
        (tmp_path / name).touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)

    def run(*extras):
        (tmp_path / "calls").write_text("")
        module.Environment(tmp_path).ensure(extras)
        calls = (tmp_path / "calls").read_text().splitlines()
        return ["venv" if call.startswith("venv") else call.split()[-1] for call in calls]

    return run


def test_it_installs_once_and_again_when_something_changes(ensure, tmp_path):
    assert ensure() == ["venv", ".[cpu]"]
    assert "--compile-bytecode" in (tmp_path / "calls").read_text()
    assert ensure() == []
    assert ensure("dev") == [".[cpu,dev]"]
    assert ensure() == []
    (tmp_path / "constraints.txt").write_text("keras==3")
    assert ensure() == [".[cpu,dev]"]


def test_a_half_finished_or_damaged_install_starts_afresh(ensure, tmp_path):
    (tmp_path / "broken").touch()
    with pytest.raises(SystemExit, match="set-up failed"):
        ensure()
    (tmp_path / "broken").unlink()
    assert ensure() == ["venv", ".[cpu]"]
    shutil.rmtree(tmp_path / ".venv/lib/python3/site-packages/keras")
    assert ensure() == ["venv", ".[cpu]"]


def test_a_gpu_gets_the_cuda_build(ensure, tmp_path):
    (tmp_path / "gpus").write_text("GPU 0: any")
    assert ensure() == ["venv", ".[cuda]"]


def test_a_first_call_without_a_gpu_does_not_settle_the_build(ensure, tmp_path):
    assert ensure() == ["venv", ".[cpu]"]
    (tmp_path / "gpus").write_text("GPU 0: any")
    assert ensure() == ["venv", ".[cuda]"]
    (tmp_path / "gpus").write_text("")
    assert ensure() == []


def test_a_login_node_goes_by_its_cluster_and_a_choice_by_hand_stays(ensure, tmp_path):
    (tmp_path / "gres").write_text("(null)\ngpu:v100:4")
    assert ensure() == ["venv", ".[cuda]"]
    assert ensure("cpu") == ["venv", ".[cpu]"]
    assert ensure() == []
    assert ensure("cuda", "dev") == ["venv", ".[cuda,dev]"]
