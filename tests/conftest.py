"""Keeps every test on loopback and out of the user's logins and caches, and sorts the tiers."""

import gc
import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import harness
from normscope.config.option_files import CONF_DIR
from normscope.internals import quick_hydra
from normscope.startup import collect_garbage_less_often, load_tensorflow
from warm_python import trace_without_stacks, warm_python

for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_", "TF_CONFIG"))]:
    del os.environ[name]
os.environ |= {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": "http://127.0.0.1:9",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONPATH": os.pathsep.join(
        str(Path(__file__).parent / part) for part in ("toy", ".", "../src")
    ),
}
collect_garbage_less_often()
quick_hydra.install(CONF_DIR)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

HAS_TENSORFLOW = pytest.StashKey[bool]()
PLAIN_TIER = "plain and not full and not slow"
# These files start first, so that no worker is left alone with a long one at the end.
LONGEST_FILES = (
    *("test_every_model_on_replicas.py", "test_every_model_hardware.py", "test_replicas.py"),
    *("test_every_model.py", "test_parameter_servers.py", "test_backbones.py", "test_use.py"),
    *(
        "test_released_runs.py",
        "test_same_as_fit.py",
        "test_parity.py",
        "test_docs.py",
        "test_transformers.py",
    ),
    *("test_watch.py", "test_watch_steps.py", "test_speed_paths.py", "test_resume.py"),
    *("test_wandb_online.py", "test_sweeps.py", "test_updater.py", "test_page.py"),
    *("test_vqa_models.py", "test_word_head.py", "test_taskonomy_models.py", "test_keras_model.py"),
)


def is_plain(path):
    """Goes by the file's text, since importing any other test file would load TensorFlow."""
    return bool(re.search(r"^pytestmark = .*pytest\.mark\.plain", path.read_text(), re.MULTILINE))


def pytest_configure(config):
    config.stash[HAS_TENSORFLOW] = False
    if config.option.markexpr == "plain":
        config.option.markexpr = PLAIN_TIER


def pytest_ignore_collect(collection_path, config):
    if config.option.markexpr == PLAIN_TIER and collection_path.match("test_*.py"):
        return None if is_plain(collection_path) else True
    return None


def pytest_collectstart(collector):
    """TensorFlow is loaded just before the first test file that needs it."""
    stash = collector.config.stash
    needs_it = isinstance(collector, pytest.Module) and not is_plain(collector.path)
    if needs_it and not stash[HAS_TENSORFLOW]:
        start_tensorflow()
        stash[HAS_TENSORFLOW] = True


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def start_tensorflow():
    load_tensorflow()
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(harness.THREADS)
    trace_without_stacks()


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """The workers of one session share a cache and the runs of `harness.trained`."""
    home, session = tmp_path_factory.mktemp("home"), tmp_path_factory.getbasetemp()
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "NETRC"):
        os.environ[name] = str(home / name.lower())
    if "PYTEST_XDIST_WORKER" in os.environ:
        session = session.parent
    os.environ["NORMSCOPE_CACHE"] = str(session / "cache")
    os.environ["SHARED_TEST_RUNS"] = str(session / "runs")


@pytest.fixture(scope="module", autouse=True)
def survivors_frozen():
    """Keras collects garbage before each job, which takes a second if it searches all objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def process_settings_restored(pytestconfig):
    yield
    if not pytestconfig.stash[HAS_TENSORFLOW]:
        assert "tensorflow" not in sys.modules, "a test file that is marked plain loaded TensorFlow"
        return
    import keras

    from normscope.layers.fast_cpu import fusion

    keras.mixed_precision.set_global_policy("float32")
    fusion.set_enabled(True)


@pytest.fixture
def train(tmp_path):
    """Trains the toy model, or whichever the overrides choose, into a new folder."""
    numbers = iter(range(1000))
    return lambda *overrides, **options: harness.train(
        tmp_path / f"run{next(numbers)}", *overrides, **options
    )


@pytest.fixture
def zero_weights(monkeypatch):
    """For counting the parameters of large models, whose weights take long to draw."""
    import keras

    for name in ("VarianceScaling", "TruncatedNormal", "RandomNormal", "RandomUniform"):
        kind = getattr(keras.initializers, name)
        monkeypatch.setattr(kind, "__call__", keras.initializers.Zeros.__call__)


@pytest.fixture
def warm_jobs(monkeypatch):
    """The processes that the code under test starts, such as a sweep's jobs, skip the import."""
    monkeypatch.setattr(sys, "executable", warm_python())


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NORMSCOPE_TEST_DATA"):
        pytest.skip("needs real data and downloads: set NORMSCOPE_TEST_DATA")
    return Path(os.environ["NORMSCOPE_TEST_DATA"])
