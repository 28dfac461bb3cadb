"""The user's own option files, as editors save them."""

import pytest

from normscope.config.compose import Composer
from normscope.errors import UserError

BODY = "name: café\nseed: 7\n"
CLEAN = f"# @package _global_\n{BODY}"


def composed(folder, content, name="mine.yaml"):
    (folder / "experiment").mkdir()
    (folder / "experiment" / name).write_bytes(content)
    return Composer(folder).compose(["experiment=mine"]).config


@pytest.mark.parametrize(
    "content",
    [
        f"---\n{CLEAN}".encode(),
        f"%YAML 1.1\n---\n# My recipe\n{CLEAN}...\n".encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
    ],
)
def test_a_saved_file_reads_like_a_clean_one(tmp_path, content):
    config = composed(tmp_path, content)
    assert (config.name, config.seed) == ("café", 7)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (BODY.encode(), "mine.yaml", "mine.yaml should begin with the line `# @package _global_`"),
        (f"{CLEAN}\ttags: [".encode(), "mine.yaml", "mine.yaml should be YAML.*line 4"),
        (CLEAN.encode("utf-16-le"), "mine.yaml", "mine.yaml should be text in UTF-8"),
        (CLEAN.encode(), "mine.yml", "mine.yml should end in .yaml"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, name, message):
    with pytest.raises(UserError, match=message):
        composed(tmp_path, content, name)
