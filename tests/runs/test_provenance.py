"""A run copies the code that it used and nothing else, for no more readers than it had."""

import importlib
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from normscope.config.compose import Composer
from normscope.runs.provenance import UsedCode

pytestmark = pytest.mark.plain


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def project(monkeypatch):
    """A folder that anyone can read, unlike pytest's own."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name).resolve()
        folder.chmod(0o755)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        yield folder
    os.umask(umask)
    for module in [module for module in sys.modules if module.startswith("own_")]:
        del sys.modules[module]


def recorded(project, run, options=()):
    code = UsedCode(["own_net.make"], [project], list(options))
    importlib.import_module("own_net")
    code.write_diffs(run)
    return code, run / "user.diff"


def test_the_patch_restores_what_was_imported_and_holds_no_other_file(project, tmp_path):
    write(project, {"own_net.py": "", ".env": "", "tool.py": "", ".gitignore": "keys.py\n"})
    git(project, "init", "-q"), git(project, "add", "."), git(project, "commit", "-qm", "First")
    used = {"own_net.py": "import own_parts.wide\n", "own_parts/wide.py": "WIDTH = 3\n"}
    unused = (".env", "tool.py", "keys.py", "notes.py", "own_parts/keys.py", "own_parts/keys.yaml")
    write(project, used | dict.fromkeys(unused, "TOKEN = 'secret'\n"))
    code, diff = recorded(project, tmp_path)
    assert code.user_commit == git(project, "rev-parse", "HEAD")
    assert "secret" not in diff.read_text()
    git(tmp_path, "clone", "-q", str(project), "clone")
    git(tmp_path / "clone", "apply", str(diff))
    assert {name: (tmp_path / "clone" / name).read_text() for name in used} == used


def test_only_the_options_that_were_chosen_or_included_are_copied(project, tmp_path):
    options = {
        "conf/experiment/mine.yaml": "# @package _global_\ndefaults: [base]\nname: chosen\n",
        "conf/experiment/base.yaml": "# @package _global_\ntags: [included]\n",
        "conf/experiment/other.yaml": "# @package _global_\nname: secret\n",
        "conf/keys.yaml": "token: secret\n",
    }
    write(project, options | {"own_net.py": ""})
    composer = Composer(project / "conf")
    composed = composer.compose(["experiment=mine"], with_inputs=False)
    code, diff = recorded(project, tmp_path, composer.files_used(composed.overrides))
    assert code.user_commit is None
    assert "+name: chosen" in diff.read_text()
    assert "+tags: [included]" in diff.read_text()
    assert "secret" not in diff.read_text()


@pytest.mark.parametrize(
    ("name", "mode", "wanted"),
    [("own_parts", 0o755, 0o644), ("own_parts/wide.py", 0o640, 0o600), ("own_parts", 0o750, 0o600)],
)
def test_the_patch_is_no_more_readable_than_its_sources(name, mode, wanted, project, tmp_path):
    write(project, {"own_net.py": "import own_parts.wide\n", "own_parts/wide.py": "WIDTH = 3\n"})
    (project / name).chmod(mode)
    _, diff = recorded(project, tmp_path)
    assert stat.S_IMODE(diff.stat().st_mode) == wanted


@pytest.mark.parametrize(("mode", "wanted"), [(0o644, 0o755), (0o640, 0o750), (0o600, 0o700)])
def test_a_run_is_as_private_as_its_option_files(mode, wanted, project):
    write(project, {"mine.yaml": "token: secret\n", "run/config.yaml": "token: secret\n"})
    (project / "mine.yaml").chmod(mode)
    UsedCode([], [project], [project / "mine.yaml"]).keep_options_private(project / "run")
    assert stat.S_IMODE((project / "run").stat().st_mode) == wanted
