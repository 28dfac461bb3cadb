import sys
import textwrap

import pytest


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """Writes mine.py into a folder of the user's, which is the working directory."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(code):
        imports = "import keras, numpy as np, tensorflow as tf\nfrom keras import layers\n"
        (folder / "mine.py").write_text(imports + textwrap.dedent(code))
        return folder

    yield write
    sys.modules.pop("mine", None)
