"""A program that was written against the release still finds what it imports and names."""

import json
import pickle
import subprocess
import sys
from importlib import import_module
from pkgutil import resolve_name

import pytest

import harness
import normscope
from normscope.config.components import spec_of
from normscope.config.compose import Composer
from normscope.config.stored import resumable_keys
from normscope.config.trust import foreign_code
from released.cases import HERE

NAMES = json.loads((HERE / "names.json").read_text())
# It parsed W&B's private format, and nothing has taken its place.
REMOVED = {"normscope.loggers.wandb_files"}
# What a model, a loss or a data set is built from. The rest is the loop's own machinery.
BUILDING_BLOCKS = tuple(
    f"normscope.{name}"
    for name in (
        *("vqa", "siamese", "taskonomy", "depth", "rooms", "backbones", "layers", "data"),
        *("interface", "errors", "training.schedules", "training.watcher", "inference.trained"),
    )
)


@pytest.mark.parametrize("name", sorted(NAMES["modules"].keys() - REMOVED))
def test_a_released_module_imports_by_its_old_path(name):
    module = import_module(name)
    assert module is import_module(module.__name__), "a copy would have classes of its own"
    if name.startswith(BUILDING_BLOCKS) and name != "normscope.layers.interception":
        assert [n for n in NAMES["modules"][name].split() if not hasattr(module, n)] == []


def test_every_name_in_the_released_conf_imports_and_needs_no_trust():
    assert len(NAMES["conf"]) > 60
    for name in NAMES["conf"]:
        resolve_name(name)
    assert foreign_code([{"_target_": name} for name in NAMES["conf"]]) == []
    assert foreign_code({"_target_": "normscope.vqa.source.np.load"})


def test_old_paths_work_in_every_form_in_a_fresh_process():
    code = (
        "from normscope.depth import tasks; tasks.Task; "
        "import normscope.taskonomy.geometry; normscope.taskonomy.geometry.Scale; "
        "from normscope.training import interruption; "
        "import sys; assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert pickle.loads(b"cnormscope.vqa.vocabulary\nVocabulary\n.").__name__ == "Vocabulary"
    with pytest.raises(ModuleNotFoundError):
        import_module("normscope.vqa.nothing")


def test_the_reference_names_all_that_is_exported_or_named_in_conf():
    assert set(NAMES["exported"]) <= set(normscope.__all__)
    page = (harness.ROOT / "docs" / "api.md").read_text()
    from normscope.backbones.base import Backbone

    classes = (Backbone, normscope.DataSource, normscope.Split, normscope.Scorer, normscope.load)
    members = [
        n for kind in classes for n in vars(kind) if n[0] != "_" and n not in ("build", "call")
    ]
    members += ["step", "gradients", "log", "close", "path"]  # The watcher's.
    named = [name.rpartition(".")[2] for name in NAMES["conf"]]
    assert [n for n in (*normscope.__all__, *members, *named) if f"{n}" not in page] == []


def test_an_option_file_without_the_newer_spec_keys_behaves_as_it_did():
    model = {"_target_": "mine.Model", "spec": {"gives": ["logits"]}}
    assert [name.rpartition(".")[2] for name in spec_of(model).predictors] == ["VqaPredictor"]
    data = {"_target_": "mine.Data", "root": "here", "cache": True, "size": 1}
    for spec in ({}, {"resumable": ["cache"]}):  # The second is inherited from conf/shared/.
        assert {"data.root", "data.cache"} <= set(resumable_keys(data | {"spec": spec}))
    assert "data.size" not in resumable_keys(data)
    assert Composer().prepare(["data.group=1e3"]) == ["data.group='1e3'"]
    assert foreign_code({"data": {"predictors": ["age"], "spec": {"predictors": ["a.B"]}}}) == [
        "a.B"
    ]
