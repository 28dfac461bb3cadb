"""The user's own option files, as editors save them."""

import hydra
import pytest

from normscope.config import checks
from normscope.config.compose import Composer
from normscope.config.stored import resumable_keys, with_overrides
from normscope.errors import UserError

pytestmark = pytest.mark.plain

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
        CLEAN.encode("utf-16-le"),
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
        (
            f"{CLEAN}\ttags: [".encode(),
            "mine.yaml",
            "not valid YAML.*a_bad_file.*/mine.yaml.*line 4",
        ),
        (bytes(range(256)), "mine.yaml", "mine.yaml should be text in UTF-8"),
        (CLEAN.encode(), "mine.yml", "mine.yml should end in .yaml"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, name, message):
    with pytest.raises(UserError, match=message):
        composed(tmp_path, content, name)


def test_a_train_yaml_and_a_broken_file_that_is_not_chosen_do_no_harm(tmp_path):
    (tmp_path / "train.yaml").write_text("seed: 3")
    (tmp_path / "broken.yaml").write_text("\ttags: [")
    (tmp_path / "no_date.yaml").write_text("made: 2020-13-45")
    (tmp_path / "ingress.yaml").write_text("spec: {rules: [{host: a}]}")
    assert Composer(tmp_path).compose([]).config.seed == 0


def test_the_options_that_are_listed_are_those_that_compose(tmp_path):
    group, linked = tmp_path / "conf" / "hardware", tmp_path / "elsewhere"
    for folder in (group / ".ipynb_checkpoints", linked):
        folder.mkdir(parents=True)
        (folder / "mine.yaml").write_text("# @package hardware\ndevices: cpu\ncpu_replicas: 2")
    (group / "lab").symlink_to(linked)
    composer = Composer(group.parent)
    assert [name for name in composer.options("hardware") if "mine" in name] == ["lab/mine"]
    assert composer.compose(["hardware=lab/mine"]).config.hardware.cpu_replicas == 2


@pytest.mark.parametrize("section", ["data", "model", "loss", "optimizer"])
def test_resuming_names_a_section_that_the_stored_config_has_lost(section):
    stored = Composer().compose([]).config.model_dump()
    del stored[section]
    with pytest.raises(UserError, match=f"{section} is missing from the config"):
        with_overrides(stored, [], resumable_keys(stored), Composer())


def test_a_stored_run_takes_only_the_keys_that_a_new_option_sets(tmp_path):
    (tmp_path / "hardware").mkdir()
    (tmp_path / "hardware" / "mine.yaml").write_text("defaults: [cpu, _self_]\nxla: true", "utf-16")
    composer = Composer(tmp_path)
    stored = composer.compose(["hardware.threads=7"]).config.model_dump()
    hardware = with_overrides(stored, ["hardware=mine"], ["hardware"], composer).hardware
    assert (hardware.devices, hardware.xla, hardware.threads) == ("cpu", True, 7)


def test_a_program_that_uses_hydra_for_itself_can_read_a_stored_config(tmp_path):
    config = Composer().compose([]).config
    checks._built_in_defaults.cache_clear()
    (tmp_path / "own.yaml").write_text("mine: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert checks.parse_stored(config.model_dump()) == config
        assert hydra.compose("own") == {"mine": 1}
