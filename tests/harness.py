"""Starting runs as a user would, in this process or in new ones, and reading them back."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from safetensors.numpy import load_file

from normscope.commands import train as train_command
from normscope.config.components import build
from normscope.config.compose import Composer
from warm_python import warm_python

ROOT = Path(__file__).resolve().parents[1]
TOY_CONF = ROOT / "tests" / "toy" / "conf"
REFERENCE = ROOT / "tests" / "reference"
THREADS = 1

# Makes any model's default run take seconds.
BRIEF = ("trainer.batch_size=8", "trainer.eval_batches=1", "trainer.log_every=1")
# The shared promises are tested on these in the quick tier, and on the others in the full one.
QUICK_MODELS = ("vqa_recurrent", "siamese", "constant")
# Precisions and XLA are tested on one model of each kind, and on the others in the slow tier: a
# plain one, one with batch norm, and one with an inner loop. Siamese pairs add an in-batch loss.
MODEL_KINDS = ("vqa_recurrent", "taskonomy_feedforward", "maml")
SMALL_ROOMS = {"rooms": 10, "image_size": 32}
_CONVNET = ("model.backbone.widths=[8,16,32]", "model.backbone.depths=[1,1,1]")
_STEM = ("model.backbone.widths=[16,32]", "data.image_size=16", "data.shift=1")
FEWER_LAYERS = {
    "depth_pose": (*_CONVNET, "model.num_scales=2", "model.pose_widths=[16,32]"),
    "layered_scene": ("model.widths=[12,24]",),
    "siamese": (*_CONVNET, "model.head_layers=2"),
    "taskonomy_dense": (*_CONVNET, "model.decoder_widths=[16,8]", "model.upsampling_layers=[3]"),
    "taskonomy_feedforward": _CONVNET,
    "vqa_attention": (*_STEM, "model.max_question_length=4"),
    "vqa_combined": (*_STEM, "model.num_encoder_layers=1"),
    **dict.fromkeys(("vqa_iterative", "vqa_recurrent", "vqa_self_attention"), _STEM),
}
SHORT_UNROLLS = {
    "learned_optimizer": ("model.steps=4", "model.unroll=2", "data.problems=8"),
    "maml": ("model.eval_inner_steps=2",),
}
_SHARED_RUN = (
    *("trainer.steps=5", "trainer.checkpoint_every=2"),
    *("optimizer.ema_decay=0.5", "logger.samples=2"),
)


def config_options(group):
    return list(Composer().options(group))


def tiered(cases, quick):
    """Parameters for pytest, of which all but the `quick` ones are in the full tier."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.full) for case in cases]


every_model = pytest.mark.parametrize("model", tiered(config_options("model"), QUICK_MODELS))

EACH_KIND_OR_SLOW = [
    model if model in MODEL_KINDS else pytest.param(model, marks=pytest.mark.slow)
    for model in config_options("model")
]


def chosen(request, parameter, **others):
    """The values that a parameter has in this session's tests of the requesting file."""
    items = (item for item in request.session.items if item.path == request.path)
    given = (item.callspec.params for item in items if hasattr(item, "callspec"))
    fitting = (one for one in given if parameter in one and others.items() <= one.items())
    return list(dict.fromkeys(one[parameter] for one in fitting))


@cache
def brief(model):
    """Generated data is also cut down."""
    data = Composer().compose([f"model={model}"]).config.data
    small = [f"data.{key}={value}" for key, value in SMALL_ROOMS.items() if "rooms" in data]
    small += SHORT_UNROLLS.get(model, ())
    return (f"model={model}", *BRIEF, *small)


def shallow(model):
    """With fewer layers of each kind, since tracing them is most of a short run's time."""
    return (*brief(model), *FEWER_LAYERS.get(model, ()))


def overrides_for(*overrides):
    defaults = ("model=toy", "logger=local", f"hardware.threads={THREADS}")
    return list({o.partition("=")[0]: o for o in (*defaults, *overrides)}.values())


def compose(*overrides, **options):
    return Composer(TOY_CONF).compose(overrides_for(*overrides), **options).config


def data_for(*overrides):
    """The data alone, whether or not a model fits it."""
    return build("data", compose("model=constant", *overrides, with_inputs=False).data)


def arguments_for(folder, *overrides):
    return [f"--config-dir={TOY_CONF}", *overrides_for(*overrides), f"hydra.run.dir={folder}"]


def train(folder, *overrides, exit_code=0):
    assert train_command.main(arguments_for(folder, *overrides)) == exit_code
    return Run(folder)


def trained(model):
    """The model's run that all tests and workers of a session share. Change only a copy of it."""
    folder = Path(os.environ["SHARED_TEST_RUNS"])
    folder.mkdir(exist_ok=True)
    with FileLock(folder / f"{model}.lock"):
        if not (folder / f"{model}.done").exists():
            shutil.rmtree(folder / model, ignore_errors=True)
            train(folder / model, *shallow(model), *_SHARED_RUN)
            (folder / f"{model}.done").touch()
    return Run(folder / model)


def resume(run, *overrides):
    assert train_command.main([f"resume={run.path}", *overrides]) == 0
    return run


def job(*overrides):
    """A job that writes nothing, for stepping by hand."""
    from normscope.training.job import Job

    job = Job(compose(*overrides), None)
    job.load_state()
    return job


def exported(model, folder):
    """The `serve` of the model's SavedModel."""
    import tensorflow as tf

    loaded = tf.saved_model.load(model.export(folder / "saved"))
    return lambda **inputs: loaded.serve(**inputs)  # This keeps its variables alive.


def start(*arguments, env=None, script=ROOT / "src" / "train.py", python=None, **options):
    return subprocess.Popen(
        [python or sys.executable, script, *map(str, arguments)],
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def start_warm(*arguments, **options):
    """Spares the import of TensorFlow, also in a sweep's jobs. Not for tests of starting up."""
    return start(*arguments, python=warm_python(), **options)


def finish(process, exit_code=0, timeout=900):
    """Returns standard output and standard error."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == exit_code, f"{out}\n{err}"
    return out, err


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports


def worker_environments():
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
    return [
        {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})}
        for index in range(2)
    ]


def train_all(hardware, cases, folder):
    """A strategy gets a process of its own, or one per worker."""
    commands = [
        arguments_for(folder / name, *overrides, f"hardware={hardware}")
        for name, overrides in cases.items()
    ]
    environments = worker_environments() if hardware == "multi_worker" else [{}]
    script = ROOT / "tests" / "train_many.py"
    # These runs take a few steps, and no stored number depends on XLA's last bit here.
    unoptimized = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    # A second worker starts cold, so that the two differ in their hash seeds, as real ones do.
    processes = [
        begin(json.dumps(commands), script=script, env=env | unoptimized)
        for begin, env in zip((start_warm, start), environments, strict=False)
    ]
    try:
        outputs = [finish(process, timeout=300 + 60 * len(cases))[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(outputs[1:]), "only the chief prints"
    return {name: Run(folder / name) for name in cases}


@dataclass
class Run:
    """Reads a run with the standard library and safetensors, not with the code under test."""

    path: Path

    @property
    def state(self):
        return json.loads((self.path / "run.json").read_text())

    @property
    def rows(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not strict JSON")

        lines = (self.path / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line, parse_constant=refuse) for line in lines]

    @property
    def tags(self):
        return {tag for row in self.rows for tag in row} - {"step"}

    @property
    def checkpoints(self):
        paths = sorted((self.path / "checkpoints").glob("step-*.safetensors"))
        return {int(path.stem.removeprefix("step-")): path for path in paths}

    @property
    def examples(self):
        return table_in(self.path / "predictions" / "examples.csv")

    def curve(self, tag):
        return {row["step"]: float(row[tag]) for row in self.rows if tag in row}

    def arrays(self, prefix="", step=None):
        stored = load_file(self.checkpoints[step or max(self.checkpoints)])
        return {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}

    def rewind_to(self, step):
        """Leaves what a kill would: logs that run ahead of the last checkpoint."""
        for later in [path for saved, path in self.checkpoints.items() if saved > step]:
            later.unlink()
        state = self.state | {"status": "running", "step": step}
        (self.path / "run.json").write_text(json.dumps(state))


def table_in(path):
    """A CSV file's columns, by heading."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert len(set(header)) == len(header)
    return {name: cells for name, *cells in zip(header, *rows, strict=True)}


def numbers(cells):
    return np.array([float(cell or "nan") for cell in cells])


def assert_examples_add_up(run, loss_tolerance=1e-4):
    """The means of the columns of examples.csv are the test's scores, and its loss."""
    columns, logged = run.examples, run.state["metrics"]
    assert len(set(columns["example"])) == len(columns["example"])
    scores = [name for name in columns if f"test/{name}" in logged]
    assert scores
    for name in scores:
        mean = np.nanmean(numbers(columns[name]))
        assert mean == pytest.approx(logged[f"test/{name}"], rel=1e-5, abs=1e-7), name
    added = sum(logged.get(f"test/losses/{name}", 0) for name in ("weight_decay", "auxiliary"))
    total = np.nanmean(numbers(columns["loss"])) + added
    assert total == pytest.approx(logged["test/losses/total"], rel=loss_tolerance)


def assert_identical(run, expected):
    assert run.rows == expected.rows
    np.testing.assert_equal(run.arrays(), expected.arrays())
    keys = ("status", "step", "best_step", "metrics")
    assert [run.state[key] for key in keys] == [expected.state[key] for key in keys]


def assert_agree(run, expected, tolerance=1e-4, first_step_only=()):
    """Every logged number and every weight.

    An update ratio is about 1e-3, so it is compared by its own size: to 1%, down to the rounding
    of the float32 weights whose difference it is.
    """
    for row, expected_row in zip(run.rows, expected.rows, strict=True):
        assert row.keys() == expected_row.keys()
        for tag, value in expected_row.items():
            if tag.startswith(first_step_only) and row["step"] > 1:
                continue
            relative, absolute = tolerance, tolerance
            if tag.startswith("updates/"):
                relative, absolute = 100 * tolerance, np.finfo(np.float32).eps
            elif tag.startswith(first_step_only):
                relative = 100 * tolerance
            message = f"{tag} at step {row['step']}"
            np.testing.assert_allclose(row[tag], value, relative, absolute, err_msg=message)
    for name, weight in expected.arrays("model/").items():
        np.testing.assert_allclose(run.arrays("model/")[name], weight, 0, tolerance, err_msg=name)
