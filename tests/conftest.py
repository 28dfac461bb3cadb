"""Keeps every test on loopback, and out of the user's logins and caches."""

import gc
import os
from pathlib import Path

import pytest

from normscope.startup import collect_garbage_less_often, load_tensorflow

for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_", "TF_CONFIG"))]:
    del os.environ[name]
os.environ |= {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": "http://127.0.0.1:9",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONPATH": os.pathsep.join(str(Path(__file__).parent / part) for part in ("toy", ".")),
}
collect_garbage_less_often()
load_tensorflow()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402
from hypothesis import settings  # noqa: E402

import harness  # noqa: E402
from normscope.internals.tensorflow import op_origins_left_out  # noqa: E402
from normscope.layers.fast_cpu import fusion  # noqa: E402

tf.config.threading.set_intra_op_parallelism_threads(harness.THREADS)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for name in ("NORMSCOPE_CACHE", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "NETRC"):
        os.environ[name] = str(home / name.lower())


@pytest.fixture(scope="session", autouse=True)
def quick_tracing():
    """Under pytest, the Python stack that TensorFlow notes for every op is deep."""
    with op_origins_left_out():
        yield


@pytest.fixture(scope="module", autouse=True)
def survivors_frozen():
    """Keras collects garbage before each job, which takes a second if it searches all objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def process_settings_restored():
    yield
    keras.mixed_precision.set_global_policy("float32")
    fusion.set_enabled(True)


@pytest.fixture
def train(tmp_path):
    """Trains the toy model, or whichever the overrides choose, into a new folder."""
    numbers = iter(range(1000))
    return lambda *overrides, **options: harness.train(
        tmp_path / f"run{next(numbers)}", *overrides, **options
    )


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NORMSCOPE_TEST_DATA"):
        pytest.skip("needs real data and downloads: set NORMSCOPE_TEST_DATA")
    return Path(os.environ["NORMSCOPE_TEST_DATA"])
