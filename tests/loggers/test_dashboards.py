"""metrics.jsonl, TensorBoard and W&B, read back."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import harness
from normscope.loggers.tensorboard import TensorBoardLogger
from readers import jsonl_points, tensorboard_events, tensorboard_points, wandb_points
from wandb_files import items_of, read_records


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return harness.train(
        tmp_path_factory.mktemp("run"),
        *harness.shallow("vqa_recurrent"),
        "logger=all",
        "logger.samples=3",
        "collections=full",
        "trainer.steps=4",
        "trainer.eval_every=2",
        "name=<b>first</b> try",
        "tags=[a,b]",
        "logger.wandb.project=norms",
        "logger.wandb.entity=lab",
        "logger.wandb.send_samples=true",
    )


def test_all_three_logs_hold_the_same_points(run):
    points = jsonl_points(run)
    assert len(points) > 500
    assert sorted(tensorboard_points(run)) == sorted(points)
    assert wandb_points(run) == set(points)
    assert run.curve("examples_seen") == {1: 8, 2: 16, 3: 24, 4: 32}


def test_the_original_norm_names_and_each_recurrent_step_are_logged(run):
    names = ["image_feat_after_proj", "question_embedding", "encoder_output", "decoder_output"]
    names += [f"{stack}/step_{step}" for stack in ("encoder", "decoder") for step in (0, 1)]
    assert {f"{split}norms/{name}" for split in ("", "eval/") for name in names} <= run.tags


def test_tensorboard_has_histograms_graph_hparams_layout_and_pictures(run):
    events = tensorboard_events(run)

    def last(tag):
        return tf.make_ndarray(events.Tensors(tag)[-1].tensor_proto)

    buckets, weights = last("histograms/weights/head/kernel"), run.arrays("model/")["head/kernel"]
    edges = np.append(buckets[:, 0], buckets[-1, 1])
    np.testing.assert_array_equal(buckets[:, 2], np.histogram(weights, edges)[0])
    assert last("histograms/norms/decoder_output")[:, 2].sum() == 8
    assert "Conv2D" in {node.op for node in events.Graph().node}
    (content,) = events.PluginTagToContent("hparams").values()
    assert parse_session_start_info_plugin_data(content).hparams["trainer.steps"].number_value == 4
    layout = Layout.FromString(last("custom_scalars__config__").item())
    charts = {c.title: list(c.multiline.tag) for group in layout.category for c in group.chart}
    assert (charts["norms"], charts["eval/norms"]) == (["^norms/"], ["^eval/norms/"])
    assert len(events.PluginTagToContent("images")) == 2 * 3
    assert np.asarray(Image.open(io.BytesIO(last("samples/test/2")[2]))).std() > 10


def test_wandb_has_the_run_s_identity_config_histograms_and_predictions(run):
    records = list(read_records(run.path / "wandb"))
    info = next(record.run for record in records if record.HasField("run"))
    assert (info.project, info.entity, list(info.tags)) == ("norms", "lab", ["a", "b"])
    assert info.display_name == "<b>first</b> try"
    config = items_of(info.config.update)
    assert (config["choices"]["data"], config["collections"]["every"]) == ("easy_vqa", 1)
    items = {k: v for record in records for k, v in items_of(record.history.item).items()}
    assert sum(items["histograms/norms/decoder_output.values"]) == 8
    (files,) = (run.path / "wandb").glob("offline-run-*/files")
    table = json.loads((files / items["predictions/test.path"]).read_text())
    assert {"picture", "question", "answer", "prediction"} <= set(table["columns"])
    assert len(table["data"]) == 3
    assert (run.path / "samples" / "worst.json").exists()
    assert not [key for key in items if "worst" in key]
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert all(row["wrong"] == (row["answer"] != row["prediction"]) for row in rows)
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [0]


@pytest.mark.full
def test_wandb_s_own_reader_sees_the_same_losses(run):
    (launch,) = (run.path / "wandb").glob("offline-run-*")
    command = [Path(sys.executable).with_name("wandb"), "leet", "history", launch]
    out = subprocess.run([*command, "--keys", "step,losses/total"], capture_output=True)
    assert out.returncode == 0, out.stderr
    for loss in run.curve("losses/total").values():
        assert repr(loss)[:8] in out.stdout.decode()


@pytest.mark.full
@pytest.mark.parametrize("logger", ["local", "tensorboard", "wandb"])
def test_the_logger_group_chooses_the_dashboards(logger, train):
    run = train(f"logger={logger}", "trainer.steps=1")
    assert {"tensorboard", "wandb"} & {path.name for path in run.path.iterdir()} == {logger} - {
        "local"
    }


@pytest.mark.full
@pytest.mark.parametrize("method", ["__init__", "write", "write_samples", "close"])
def test_a_failing_dashboard_costs_one_warning(method, train, monkeypatch, caplog):
    monkeypatch.setattr(TensorBoardLogger, method, lambda *arguments: 1 / 0)
    run = train("logger=tensorboard", "trainer.steps=3")
    assert (run.state["status"], len(run.rows)) == ("finished", 3)
    assert caplog.text.count("tensorboard failed") == 1
